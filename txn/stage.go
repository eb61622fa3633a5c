package txn

import "slices"

// undo holds what one Apply can overwrite.
type undo struct {
	entry   *entry
	id      int64
	earlier *entry // its neighbour in the open list
	status  status
	slot    written // the window's slot at status.nextSlot
	added   bool    // the producer was unknown
}

// Stage makes every later [State.Apply] revocable, until [State.Commit] or
// [State.Rollback]. Meanwhile all methods see the staged batches, and neither
// Advance nor Expire may be called. It does nothing if already staging.
func (s *State) Stage() { s.staging = true }

// Commit keeps the staged batches and ends staging. It does nothing if not
// staging.
func (s *State) Commit() {
	s.journal, s.staging = s.journal[:0], false
}

// Rollback undoes every Apply since Stage and ends staging. It does nothing if
// not staging.
func (s *State) Rollback() {
	for i := range slices.Backward(s.journal) {
		s.revert(&s.journal[i])
	}
	s.Commit()
}

// edit returns the entry of id, new if need be, for one batch to change.
func (s *State) edit(id int64) *entry {
	e := s.producers.find(id)
	added := e == nil
	if added {
		e = s.producers.add(id)
	}
	e.appendedAt = s.appendTime
	if s.staging {
		s.journal = append(s.journal, undo{})
		u := &s.journal[len(s.journal)-1]
		u.entry, u.id, u.earlier, u.added = e, id, e.earlier, added
		u.status, u.slot = e.status, e.window[e.nextSlot]
	}
	return e
}

// revert undoes the latest Apply that has not been undone.
func (s *State) revert(u *undo) {
	e := u.entry
	if s.producers.find(u.id) == nil {
		s.producers.add(u.id) // a local producer, which gets e back
	}
	switch was, is := u.status.inTxn(), e.inTxn(); {
	case is && !was:
		s.open.remove(e)
	case was && !is:
		s.open.insert(e, u.earlier)
		if e == s.open.first {
			s.finished.unpush()
		}
	}
	e.status = u.status
	e.window[e.nextSlot] = u.slot
	if u.added {
		s.producers.remove(e)
	}
}
