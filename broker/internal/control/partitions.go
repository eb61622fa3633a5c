package control

import (
	"slices"

	"github.com/strake/strake/log/replica"
)

// Propose has the in-sync sets that leaders ask for.
type Propose []Proposal

// A Proposal is a leader's for one partition.
type Proposal struct {
	PartitionID
	replica.Proposal
}

func (e *edit) propose(proposals Propose) {
	for _, proposal := range proposals {
		e.change(proposal.PartitionID, func(p *Partition) { p.State = p.Accept(proposal.Proposal, e.canServe(p)) })
	}
}

// Report says what has become of some of a node's replicas, which take no part meanwhile.
type Report struct {
	Node     int32     `json:"node"`
	Findings []Finding `json:"findings"`
}

// A Finding begins a new epoch. It counts only in the epoch in which it was made.
type Finding struct {
	PartitionID
	Epoch     int32     `json:"epoch"`
	Condition Condition `json:"condition"`
}

// A Condition is that of a replica's log.
type Condition string

// The conditions.
const (
	// Sound is open, with every record that it has acknowledged.
	Sound Condition = "sound"
	// Unsynced has been opened again, and may have lost its last records.
	Unsynced Condition = "unsynced"
	// Repaired is open, and may lack records anywhere.
	Repaired Condition = "repaired"
	// Damaged is open, and has records that cannot be read.
	Damaged Condition = "damaged"
	// Offline is not open, for a reason that may pass.
	Offline Condition = "offline"
	// Ruined is missing, or too damaged to open.
	Ruined Condition = "ruined"
)

// IsOpen reports whether a log in this condition could serve.
func (c Condition) IsOpen() bool { return c != Offline && c != Ruined }

func (e *edit) report(r Report) {
	for _, f := range r.Findings {
		e.change(f.PartitionID, func(p *Partition) {
			if p.Epoch != f.Epoch || !slices.Contains(p.Replicas, r.Node) {
				return
			}
			p.setOffline(r.Node, !f.Condition.IsOpen())
			if !f.Condition.IsOpen() {
				p.State = p.Down(r.Node)
			}
			p.restart(r.Node, p.Trusts(r.Node, f.Condition))
		})
	}
}

// Trusts reports whether a replica that is known to have every committed record still counts so in
// a condition. Damage shows itself to whoever reads it, so the last replica in sync is kept.
func (p *Partition) Trusts(id int32, c Condition) bool {
	switch c {
	case Sound, Offline:
		return true
	case Damaged, Ruined:
		return !p.HasOtherInSync(id)
	default:
		return len(p.Replicas) == 1
	}
}

// HasOtherInSync reports whether any replica is in sync besides one.
func (p *Partition) HasOtherInSync(id int32) bool {
	return slices.ContainsFunc(p.InSync, func(other int32) bool { return other != id })
}

// IsJustElectedUnclean reports whether the present epoch began by accepting whatever a replica lacks.
func (p *Partition) IsJustElectedUnclean(id int32) bool {
	return p.Leader == id && p.UncleanEpoch == p.Epoch
}

func (p *Partition) setOffline(id int32, offline bool) {
	p.Offline = slices.DeleteFunc(slices.Clone(p.Offline), func(other int32) bool { return other == id })
	if offline {
		p.Offline = append(p.Offline, id)
	}
	p.Version++
}

// Elect hands partitions to their preferred leaders where those are in sync. With Unclean, it gives
// those with no leader any replica instead, and accepts what that loses.
type Elect struct {
	Partitions []PartitionID `json:"partitions"`
	Unclean    bool          `json:"unclean,omitempty"`
	// Fullest has, by a partition's name, the replica to be preferred with Unclean.
	Fullest map[string]int32 `json:"fullest,omitempty"`
}

func (e *edit) elect(elect Elect) {
	for _, id := range elect.Partitions {
		e.change(id, func(p *Partition) {
			if elect.Unclean {
				if fullest, isNamed := elect.Fullest[id.String()]; isNamed && p.Leader == replica.None && e.CanServe(p, fullest) {
					p.LastLeader = fullest
				}
				e.electUnclean(p)
			} else if preferred := p.Target()[0]; e.CanServe(p, preferred) {
				p.State = p.HandOver(preferred)
			}
		})
	}
}
