package raftstore

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/log"
)

// maxIndex leaves room for the log's end.
const maxIndex = math.MaxInt64 - 1

// bounds returns the first and the last index, or zeros.
func (s *Store) bounds() (first, last uint64) {
	o := s.entries.Offsets()
	if o.LogStart == o.LogEnd {
		return 0, 0
	}
	return uint64(o.LogStart), uint64(o.LogEnd - 1)
}

// FirstIndex returns the index of the first entry, or 0 if there is none.
func (s *Store) FirstIndex() (uint64, error) {
	first, _ := s.bounds()
	return first, nil
}

// LastIndex returns the index of the last entry, or 0 if there is none.
func (s *Store) LastIndex() (uint64, error) {
	_, last := s.bounds()
	return last, nil
}

// IsMonotonic reports whether the store refuses entries that skip ahead. That
// holds only for a new store, until a node records its term in it. Raft empties
// a monotonic store whenever it installs a snapshot, and so would lose the entries
// that it has acknowledged beyond a snapshot that arrives late.
func (s *Store) IsMonotonic() bool { return !s.resumed && s.stable.isEmpty() }

// GetLog overwrites entry with the one at index, or returns
// [raft.ErrLogNotFound]. A damaged one is [log.ErrCorrupt]. It never reuses the
// slices that entry had, and waits for no write.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	if index > maxIndex {
		return raft.ErrLogNotFound
	}
	r, err := s.entries.Get(context.Background(), int64(index), log.ReadReplica)
	switch {
	case err == nil:
		return decode(&r, entry)
	case errors.Is(err, log.ErrOffsetOutOfRange):
		return raft.ErrLogNotFound // never wrapped, since Raft compares with ==
	case errors.Is(err, log.ErrNoRecord):
		return fmt.Errorf("%w: entry %d is missing: %w", log.ErrCorrupt, index, err)
	}
	return err
}

// StoreLog is [Store.StoreLogs] for one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs appends entries with one sync. Their indexes must count up from the
// last one, or in an empty store from any above 0. Unless the store
// [Store.IsMonotonic], they may also skip ahead: Raft does that only over what a
// snapshot holds, so they replace all earlier entries. Anything else is
// [log.ErrUnexpectedOffset]. A crash during the call may leave a prefix of them.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	if len(entries) == 0 {
		return nil
	}
	from := int64(entries[0].Index)
	if from != s.entries.Offsets().LogEnd {
		// The log may start anew, which must not happen while its head is being deleted.
		s.deleting.Lock()
		defer s.deleting.Unlock()
	}
	s.appending.Lock()
	defer s.appending.Unlock()
	batches, err := s.encoder.encode(entries)
	if err != nil {
		return err
	}
	if err := s.moveEnd(from); err != nil {
		return err
	}
	_, err = s.entries.AppendReplica(batches)
	switch {
	case err == nil:
		s.deletedEnd = 0
	case s.entries.Offsets().LogEnd > from:
		// They spanned segments and only some went in. Raft will offer them all again.
		err = errors.Join(err, s.entries.TruncateTo(from))
	}
	return err
}

// moveEnd makes an index the next one, if it may be. The caller holds appending.
func (s *Store) moveEnd(next int64) error {
	o := s.entries.Offsets()
	if next == o.LogEnd {
		return nil
	}
	empty := o.LogStart == o.LogEnd
	followsSnapshot := next > o.LogEnd && next != s.deletedEnd && !s.IsMonotonic()
	if !empty && !followsSnapshot {
		return notNext(uint64(next), uint64(o.LogEnd-1))
	}
	return s.entries.ResetAt(next)
}

func notNext(index, previous uint64) error {
	return fmt.Errorf("%w: entry %d cannot follow entry %d", log.ErrUnexpectedOffset, index, previous)
}

// DeleteRange deletes the entries with indexes from one to another, both
// included. The range may exceed the store, but one in its middle is
// [log.ErrOffsetOutOfRange]. A crash during the call keeps every entry outside
// the range, and leaves no gap.
func (s *Store) DeleteRange(from, to uint64) error {
	s.deleting.Lock()
	defer s.deleting.Unlock()
	// Appends can only add to the entries that lie after the range.
	if first, last := s.bounds(); from <= first && first <= to && to < last {
		return s.deleteHead(to)
	}
	s.appending.Lock()
	defer s.appending.Unlock()
	first, last := s.bounds()
	switch from, to = max(from, first), min(to, last); {
	case last == 0 || from > to:
		return nil
	case from == first && to == last:
		return s.entries.ResetAt(int64(min(last+1, maxIndex)))
	case from == first:
		return s.deleteHead(to)
	case to == last:
		s.deletedEnd = max(s.deletedEnd, int64(last+1))
		return s.entries.TruncateTo(int64(from))
	}
	return fmt.Errorf("%w: deleting entries %d to %d would leave a gap between %d and %d",
		log.ErrOffsetOutOfRange, from, to, first, last)
}

func (s *Store) deleteHead(to uint64) error {
	// Raft tells a store nothing of its commit index, but deletes only below it.
	keep := int64(to + 1)
	if err := s.entries.SetHighWatermark(keep); err != nil {
		return err
	}
	return s.entries.DeleteBefore(keep)
}
