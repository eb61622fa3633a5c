package replica

import "slices"

// None is the leader of a partition that has none.
const None = -1

// A State is what the controller has decided about a partition. Its methods return the next
// state, with a greater Version, or the same one if nothing changes. They change no slice, and
// their results depend on their arguments alone, so a replicated state machine can call them.
type State struct {
	// Version rises with every change, and Epoch with each that voids what replicas have said.
	Version int64 `json:"version"`
	Epoch   int32 `json:"epoch"`
	// Leader is in sync, or else [None].
	Leader int32 `json:"leader"`
	// Replicas are in the order in which they are preferred as leaders.
	Replicas []int32 `json:"replicas"`
	// InSync are the replicas that the high watermark waits for. Each has every committed record.
	InSync []int32 `json:"in_sync,omitempty"`
	// Eligible have every committed record too. They left when too few stayed in sync for any more
	// to be committed.
	Eligible []int32 `json:"eligible,omitempty"`
	// MinInSync is how many must be in sync for a record to be committed, or all if there are fewer.
	MinInSync int `json:"min_in_sync"`
}

// A Proposal is the in-sync set that a leader asks for.
type Proposal struct {
	// Version is that of the state which it would replace.
	Version int64   `json:"version"`
	InSync  []int32 `json:"in_sync"`
}

// NewState returns the state of a partition whose logs are all new. It has no leader until
// [State.Elect]. To replicate a log that has records, name its replica alone, set Epoch to the
// greatest that the log has seen, and then use [State.Restarted] and [State.Reassigned].
func NewState(replicas []int32, minInSync int) State {
	return State{Version: 1, Leader: None, Replicas: slices.Clone(replicas), InSync: slices.Clone(replicas), MinInSync: minInSync}
}

// CanCommit reports whether enough replicas are in sync for the high watermark to move.
func (s State) CanCommit() bool { return len(s.InSync) >= max(min(s.MinInSync, len(s.Replicas)), 1) }

// Accept takes a leader's proposal, without the replicas that it would add and that are not up.
// One that was made on another version is ignored. Any other raises the version, which is how
// the leader learns that its proposal is settled.
func (s State) Accept(p Proposal, isUp func(id int32) bool) State {
	if p.Version != s.Version || !slices.Contains(p.InSync, s.Leader) {
		return s
	}
	return s.withInSync(only(s.Replicas, func(id int32) bool {
		return slices.Contains(p.InSync, id) && (slices.Contains(s.InSync, id) || isUp(id))
	}))
}

// Down takes a replica that has stopped, or cannot be reached, out of the in-sync set. If it was
// the leader, there is none until [State.Elect]. The version rises even if it was out of sync, since
// the leader may be waiting for it to catch up. So call this when it goes down, and not while it is.
func (s State) Down(id int32) State {
	if !slices.Contains(s.Replicas, id) {
		return s
	}
	if s.Leader == id {
		s = s.ledBy(None)
	}
	return s.withInSync(without(s.InSync, id))
}

// Restarted begins the epoch in which a replica takes part with a log that it has opened again.
//
// The log is intact if it has every record that it acknowledged: it was closed, or it syncs every
// append. One that is not, such as a new one, is not elected until it has caught up. A follower
// copies only from its end on, so a repaired log must first be truncated to before what it has lost.
func (s State) Restarted(id int32, intact bool) State {
	if !slices.Contains(s.Replicas, id) {
		return s
	}
	if !intact {
		s = s.Down(id)
		s.Eligible = without(s.Eligible, id)
	}
	return s.ledBy(s.Leader)
}

// Elect gives a partition with no leader the most preferred replica that is up and has every
// committed record, if there is one.
func (s State) Elect(isUp func(id int32) bool) State {
	if s.Leader != None {
		return s
	}
	for _, candidates := range [][]int32{s.InSync, s.Eligible} {
		for _, id := range s.Replicas {
			if slices.Contains(candidates, id) && isUp(id) {
				return s.withInSync(with(s.InSync, id)).ledBy(id)
			}
		}
	}
	return s
}

// ElectUnclean is [State.Elect], except that it falls back on any replica that is up. The
// committed records which that one lacks are lost, on the other replicas too.
func (s State) ElectUnclean(isUp func(id int32) bool) State {
	s = s.Elect(isUp)
	first := slices.IndexFunc(s.Replicas, isUp)
	if s.Leader != None || first < 0 {
		return s
	}
	id := s.Replicas[first]
	s.InSync = []int32{id}
	s.Eligible = nil
	return s.ledBy(id)
}

// HandOver makes a replica the leader, if it is in sync.
func (s State) HandOver(id int32) State {
	if s.Leader == id || !slices.Contains(s.InSync, id) {
		return s
	}
	return s.ledBy(id)
}

// Reassigned has other replicas. Those that are added start out of sync, with new logs. So add
// them first, and drop others once they have caught up: a change that would drop the last replica
// with every committed record is ignored. If the leader goes, there is none until [State.Elect].
func (s State) Reassigned(replicas []int32) State {
	stays := func(id int32) bool { return slices.Contains(replicas, id) }
	safe := slices.Concat(s.InSync, s.Eligible)
	if slices.Equal(replicas, s.Replicas) || len(safe) > 0 && !slices.ContainsFunc(safe, stays) {
		return s
	}
	switch {
	case s.Leader != None && !stays(s.Leader):
		s = s.ledBy(None)
	case len(only(s.Replicas, stays)) < len(s.Replicas):
		s = s.ledBy(s.Leader) // since a replica that goes may come back with a new log
	}
	s.Replicas = slices.Clone(replicas)
	s.InSync = only(s.InSync, stays)
	s.Eligible = only(s.Eligible, stays)
	return s.withInSync(s.InSync)
}

// WithMinInSync has another minimum.
func (s State) WithMinInSync(minInSync int) State {
	if minInSync == s.MinInSync {
		return s
	}
	s.MinInSync = minInSync
	return s.withInSync(s.InSync)
}

func (s State) ledBy(id int32) State {
	s.Leader = id
	s.Epoch++
	s.Version++
	return s
}

// withInSync keeps those that leave eligible for as long as nothing can be committed without them.
func (s State) withInSync(inSync []int32) State {
	safe := slices.Concat(s.InSync, s.Eligible)
	s.InSync = inSync
	s.Eligible = nil
	if !s.CanCommit() {
		s.Eligible = only(safe, func(id int32) bool { return !slices.Contains(inSync, id) })
	}
	s.Version++
	return s
}

func only(ids []int32, keep func(int32) bool) (kept []int32) {
	for _, id := range ids {
		if keep(id) {
			kept = append(kept, id)
		}
	}
	return kept
}

func without(ids []int32, unwanted int32) []int32 {
	return only(ids, func(id int32) bool { return id != unwanted })
}

func with(ids []int32, id int32) []int32 {
	if slices.Contains(ids, id) {
		return ids
	}
	return append(slices.Clip(ids), id)
}
