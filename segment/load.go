package segment

import (
	"context"
	"errors"
	"io"
	"math"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// loadOrWait loads the segment, or waits for another reader's attempt to end.
func (s *Segment) loadOrWait(ctx context.Context) error {
	s.mu.Lock()
	underWay := s.loading
	if underWay == nil {
		s.loading = make(chan struct{})
	}
	s.mu.Unlock()
	if underWay != nil {
		select {
		case <-underWay:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.loading)
		s.loading = nil
	}()
	return s.load(ctx, nil)
}

// Reindex rebuilds a finished segment's indexes in memory, given the producer state
// at its base, which it changes. It is the answer to [ErrNoSnapshot].
func (s *Segment) Reindex(ctx context.Context, producers *txn.State) error {
	return s.load(ctx, producers)
}

// load gives a finished segment a handle, with indexes that can be trusted. Given
// producers, it replaces the handle that the segment has.
func (s *Segment) load(ctx context.Context, producers *txn.State) (err error) {
	s.mu.Lock()
	loaded := s.handle != nil && (producers == nil || s.life == growing)
	summary, indexed := s.summary, s.trust >= vouching
	// A copy was checked on its way into the store, and is not downloaded whole
	// just to place a change of epoch.
	unchecked := s.scan == suspected || s.scan == unscanned && (summary.gaps || !summary.regular() && s.remote == nil)
	life := s.life
	s.mu.Unlock()
	if loaded {
		return nil
	}
	if life == parked {
		return s.loadParked(summary.Size)
	}

	h := newHandle(s)
	defer func() {
		if err != nil {
			h.release()
		}
	}()
	vouched := false
	if indexed {
		if vouched, err = s.loadIndexes(ctx, h, &summary); err != nil {
			return err
		}
	}
	if !vouched {
		err = s.rebuildIndexes(ctx, h, producers)
	} else if unchecked {
		_, err = s.Check(ctx, nil)
	}
	if err != nil {
		return err
	}
	if err := s.attachData(h); err != nil {
		return err
	}
	intact := h.abortsErr == nil && len(s.Damage()) == 0
	s.adopt(h)
	if !indexed || vouched || !intact || s.remote != nil {
		return nil
	}
	s.mu.Lock()
	s.trust = misindexed
	s.mu.Unlock()
	if s.dir.Rebuilt != nil {
		s.dir.Rebuilt(s)
	}
	return nil
}

// attachData gives h its way to the batches.
func (s *Segment) attachData(h *handle) error {
	summary, _ := s.Summary()
	if s.fileID == 0 || summary.Size == 0 {
		return nil
	}
	file, _, err := s.openData(vfs.Read)
	if err != nil {
		return err
	}
	if s.dir.Unmapped {
		h.file = file
		return nil
	}
	defer file.Close()
	h.data, err = mapData(file, summary.Size)
	return err
}

// producersAtBase returns the state from which the aborted transactions are rebuilt.
func (s *Segment) producersAtBase(ctx context.Context) (*txn.State, error) {
	switch {
	case s.dir.Producers != nil:
		return s.dir.Producers(ctx, s.base)
	case !s.dir.Snapshots || s.base == 0:
		return new(txn.State), nil
	}
	data, err := s.dir.files().ReadFile(layout.Name(s.base, layout.Snapshot))
	if vfs.IgnoreMissing(err) != nil {
		return nil, err
	}
	if producers, err := txn.ParseSnapshot(data); err == nil {
		return producers, nil
	}
	return nil, ErrNoSnapshot
}

func (s *Segment) rebuildIndexes(ctx context.Context, h *handle, producers *txn.State) error {
	t, err := s.survey(ctx, func(t *tally, p Piece) {
		if p.Damage != nil && h.abortsErr == nil {
			h.abortsErr = p.Damage
		}
		if h.abortsErr != nil || !p.Batch.IsTransactional() {
			return
		}
		if producers == nil {
			producers, h.abortsErr = s.producersAtBase(ctx)
		}
		if h.abortsErr != nil {
			t.HasAborts, t.Stable = true, -1
		} else {
			t.apply(producers, p.Batch)
		}
	})
	if err != nil {
		return err
	}
	// Any other error may pass, and so must not be kept.
	if h.abortsErr != nil && !errors.Is(h.abortsErr, ErrCorrupt) && !errors.Is(h.abortsErr, ErrNoSnapshot) {
		return h.abortsErr
	}
	h.keepOnHeap(t.indexes.Final())
	return nil
}

// apply notes what the batch just added means for transactions.
func (t *tally) apply(producers *txn.State, b record.Batch) {
	if aborted, ok := producers.Apply(b); ok {
		t.abort(aborted)
	}
	if !t.Partial {
		t.Stable = stableOffset(producers, t.End)
	}
}

func stableOffset(producers *txn.State, end int64) int64 {
	if first, open := producers.FirstOpen(); open {
		return first
	}
	return end
}

// Check reads every byte of the batches and returns the damage, which later
// reads go around, and which the caller must not change. It also shows each
// piece to visit, unless that is nil.
func (s *Segment) Check(ctx context.Context, visit func(Piece)) ([]*CorruptionError, error) {
	_, err := s.survey(ctx, func(t *tally, p Piece) {
		t.HasAborts = t.HasAborts || p.Batch != nil && p.Batch.IsControl()
		if visit != nil {
			visit(p)
		}
	})
	return s.Damage(), err
}

// survey scans the segment, and keeps what it learns.
func (s *Segment) survey(ctx context.Context, visit func(*tally, Piece)) (tally, error) {
	expected, trusted := s.vouched()
	t := s.dir.newTally(s.base)
	var damage []*CorruptionError
	err := s.Scan(ctx, func(p Piece) bool {
		if p.Damage != nil {
			t.skip(p.Damage)
			damage = append(damage, p.Damage)
		} else {
			t.add(p.Batch)
		}
		visit(&t, p)
		return true
	})
	if err != nil {
		return t, err
	}
	if trusted && damage == nil {
		damage = s.compare(&t.Summary, &expected)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.damage = damage
	s.noteScanLocked()
	if s.trust == unread {
		t.Next, t.ModTime = expected.Next, expected.ModTime
		s.summary, s.trust = t.Summary, surveyed
	}
	return t, nil
}

// compare finds what a scan alone cannot: a change to an offset or an epoch
// that leaves it plausible. The hash does not tell which batch has it.
func (s *Segment) compare(found, expected *Summary) []*CorruptionError {
	if found.headerHash == expected.headerHash {
		return nil
	}
	return []*CorruptionError{{
		Path: s.Path(), Length: found.Size, Offset: s.base, EndOffset: expected.End,
		Reason: "the offset or leader epoch of one of its batches has changed",
	}}
}

// Scan is the package's [Scan] for this segment, checked against all that is
// known of it. It uses neither indexes nor mappings.
func (s *Segment) Scan(ctx context.Context, visit func(Piece) bool) error {
	s.mu.Lock()
	summary, rules, trust, damage := *s.summaryLocked(), s.rules, s.trust, s.damage
	s.mu.Unlock()

	var end int64 // that the batches must reach
	switch {
	case trust != unread:
		end = summary.End
	case rules.Next > rules.GapsBelow && rules.Next != math.MaxInt64:
		end = rules.Next
	}
	if trust >= vouching {
		rules = summary.Rules()
	}
	rules.Durable = math.MaxInt64

	var source io.ReaderAt = remoteFile{ctx, s.remote, layout.Log}
	size := summary.Size
	if s.remote == nil {
		if s.fileID == 0 {
			for _, missing := range damage {
				visit(Piece{Damage: missing})
			}
			return nil
		}
		file, info, err := s.openData(vfs.Read)
		if err != nil {
			return err
		}
		defer file.Close()
		source, size = file, min(size, info.Size)
	}
	return newScanner(ctx, s.Path(), source, size, s.base, rules).whole(end, visit)
}

// remoteFile is one of a Remote's files, for the length of one call.
type remoteFile struct {
	ctx       context.Context
	remote    Remote
	extension string
}

func (f remoteFile) ReadAt(p []byte, position int64) (int, error) {
	if err := f.remote.ReadAt(f.ctx, f.extension, p, position); err != nil {
		return 0, err
	}
	return len(p), nil
}
