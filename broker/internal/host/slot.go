package host

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/stream"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

// A slot is this node's replica of a partition, through all the logs that it comes to have. The
// coordinator's has two logs at a time, and any other one.
type slot struct {
	id control.PartitionID
	// part is nil unless the replica takes part.
	part atomic.Pointer[part]
	// damage is nil unless some has been found.
	damage atomic.Pointer[damage]
	// setback has those since the roles last looked.
	setback atomic.Int32
	// renewing is set until the keeper has tried to give the replica new logs.
	renewing atomic.Bool
	// troubleAt is when an error was last logged, in Unix seconds.
	troubleAt atomic.Int64

	// The rest belongs to the goroutine that gives roles.

	// assignedAt is the index of the first image with the slot. Until the keeper is through with
	// that, the catalog may have a log which it is about to remove.
	assignedAt uint64
	logs       []*log.Log // nil unless they are open
	condition  control.Condition
	// state is the last that the part was given.
	state replica.State
	// spentEpoch is the last in which an earlier part has taken part, or -1.
	spentEpoch int32
	// hasUnsynced says that a part has acknowledged records without syncing them.
	hasUnsynced bool
	// isRepaired says that the logs may have gaps, which no scrub finds.
	isRepaired bool
	// restUntil keeps the replica offline for a while after it has failed in a role.
	restUntil time.Time
}

// A part is a replica's logs while they have a role.
type part struct {
	logs       []*log.Log
	partitions []*replica.Partition
}

type damage struct {
	log *log.Log
	err error
}

func (s *slot) key(i int) stream.Key {
	return stream.Key{TopicID: s.id.TopicID, Index: s.id.Index + int32(i)}
}

func (s *slot) lead(i int) (Led, error) {
	p := s.part.Load()
	if p == nil {
		return Led{}, log.ErrNotLeader
	}
	leader, err := p.partitions[i].Leader()
	return Led{p.logs[i], leader}, err
}

// examine brings the condition up to date with the logs that are open now, or why none are.
func (s *slot) examine(logs []*log.Log, failure error) {
	replaced := !slices.Equal(logs, s.logs)
	s.logs = logs
	if replaced {
		s.isRepaired = slices.ContainsFunc(logs, isRepaired)
	}
	found := s.damage.Load()
	if found != nil && !slices.Contains(logs, found.log) {
		s.damage.CompareAndSwap(found, nil)
		found = nil
	}
	switch {
	case isRuin(failure):
		s.condition = control.Ruined
	case failure != nil:
		s.condition = control.Offline
	case replaced && s.isRepaired:
		s.condition = control.Repaired
	case replaced && s.hasUnsynced:
		s.condition = control.Unsynced
	case replaced:
		s.condition = control.Sound
	case found != nil && s.condition == control.Sound:
		s.condition = control.Damaged
	case found == nil && s.condition == control.Damaged && !s.isRepaired:
		s.condition = control.Sound
	}
}

func isRuin(err error) bool {
	return errors.Is(err, log.ErrCorrupt) || errors.Is(err, log.ErrNotLog) || errors.Is(err, fs.ErrNotExist)
}

// isRepaired reports whether a repair has taken records out of a log, or it has come from a backup.
func isRepaired(l *log.Log) bool {
	names, _ := vfs.At(l.Dir()).List() // The scrub finds a directory that cannot be read.
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.HasSuffix(name, layout.Damaged) || name == layout.BackupFile
	})
}

// isAgreed reports whether the controller has drawn the consequences of a condition.
func (s *slot) isAgreed(p *control.Partition, self int32, c control.Condition) bool {
	if p.Epoch <= s.spentEpoch || slices.Contains(p.Offline, self) == c.IsOpen() {
		return false
	}
	// To report a doubt after an unclean election would only bring about the next.
	isForgiven := (c == control.Unsynced || c == control.Repaired) && p.IsJustElectedUnclean(self)
	return !p.IsSafe(self) || p.Trusts(self, c) || isForgiven
}

// settleDoubt is for when the controller has agreed. From then on the replica is judged like any
// other, but one that was repaired is still copied again when it can be, since it may have gaps.
func (s *slot) settleDoubt() {
	switch s.condition {
	case control.Unsynced:
		s.condition = control.Sound
		s.hasUnsynced = false
	case control.Repaired:
		s.condition = control.Damaged
		s.hasUnsynced = false
	default:
	}
}

// proposal returns the in-sync set that all of the slot's logs would have. A follower is added
// only if each counts it in already.
func (s *slot) proposal(now time.Time, maxLag time.Duration) (joint replica.Proposal, proposes bool) {
	p := s.part.Load()
	if p == nil || s.state.Leader == replica.None {
		return joint, false
	}
	var wishes [len(OwnNames)][]int32
	for i, partition := range p.partitions {
		wishes[i] = s.state.InSync
		if proposal, ok := partition.Tick(now, maxLag); ok {
			wishes[i], proposes = proposal.InSync, true
		}
	}
	if !proposes {
		return joint, false
	}
	inSync := slices.DeleteFunc(slices.Clone(wishes[0]), func(id int32) bool {
		return slices.ContainsFunc(wishes[:len(p.partitions)], func(wish []int32) bool { return !slices.Contains(wish, id) })
	})
	return replica.Proposal{Version: s.state.Version, InSync: inSync}, true
}
