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
	return s.load(ctx)
}

// load gives a finished segment a handle, with indexes that can be trusted.
func (s *Segment) load(ctx context.Context) (err error) {
	s.mu.Lock()
	loaded, summary, indexed := s.handle != nil, s.summary, s.indexed
	// A copy was checked on its way into the store, and is not downloaded whole
	// just to place a change of epoch.
	unchecked := !s.scanned && (s.suspect || summary.gaps || !summary.regular() && s.remote == nil)
	s.mu.Unlock()
	if loaded {
		return nil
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
		err = s.rebuildIndexes(ctx, h)
	} else if unchecked {
		_, err = s.Check(ctx, nil)
	}
	if err != nil {
		return err
	}
	if err = s.attachData(h); err != nil {
		return err
	}
	intact := h.abortsErr == nil && len(s.Damage()) == 0
	s.adopt(h)
	if indexed && !vouched && intact && s.remote == nil && s.dir.Rebuilt != nil {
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

func (s *Segment) rebuildIndexes(ctx context.Context, h *handle) error {
	var producers *txn.State
	t, err := s.survey(ctx, func(t *tally, p Piece) {
		if p.Damage != nil && h.abortsErr == nil {
			h.abortsErr = p.Damage
		}
		if h.abortsErr != nil || !p.Batch.IsTransactional() {
			return
		}
		if producers == nil {
			if producers = new(txn.State); s.dir.Producers != nil {
				producers, h.abortsErr = s.dir.Producers(ctx, s.base)
			}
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
	// Only damage is there to stay.
	if h.abortsErr != nil && !errors.Is(h.abortsErr, ErrCorrupt) {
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
	s.mu.Lock()
	expected, trusted := s.summary, s.trusted
	s.mu.Unlock()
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
	s.damage, s.scanned = damage, true
	if !s.known {
		t.Next, t.ModTime = expected.Next, expected.ModTime
		s.summary, s.known = t.Summary, true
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
	summary, rules, known, trusted, damage := s.summary, s.rules, s.known, s.trusted, s.damage
	s.mu.Unlock()

	var end int64 // that the batches must reach
	switch {
	case known:
		end = summary.End
	case rules.Next > rules.GapsBelow && rules.Next != math.MaxInt64:
		end = rules.Next
	}
	if trusted {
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
