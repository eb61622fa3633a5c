package segment

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/txn"
)

// A Tail finds the batches of a file whose end is unknown, because a crash tore
// it or another process is writing it. It changes nothing on disk, and serves
// one goroutine.
type Tail struct {
	segment *Segment
	handle  *handle
	state   tally
	scanner *scanner // of the last Read

	// last is the start of the last batch, to notice if it is rewritten.
	last         [uncheckedSize]byte
	lastPosition int64
}

// OpenTail opens a file such as "00000000000000000000.log". Its segment is
// empty until the first Read.
func (d *Dir) OpenTail(name string) (*Tail, error) {
	s, h, err := d.openGrowing(name, vfs.Read)
	if err != nil {
		return nil, err
	}
	return &Tail{segment: s, handle: h, state: s.published(), lastPosition: -1}, nil
}

// openGrowing returns a segment whose handle has one reference for the caller.
func (d *Dir) openGrowing(name string, mode vfs.Mode) (*Segment, *handle, error) {
	s, err := d.newSegment(name)
	if err != nil {
		return nil, nil, err
	}
	h := newHandle(s)
	if h.file, err = d.files().Open(name, mode); err != nil {
		return nil, nil, err
	}
	info, err := h.file.Stat()
	if err != nil {
		h.release()
		return nil, nil, err
	}
	h.references.Add(1)
	s.fileID, s.summary.ModTime, s.rules = info.ID, info.ModTime.UnixMilli(), NoRules()
	s.handle, s.indexes = h, new(d.newTally(s.base).indexes)
	s.life, s.trust, s.scan = growing, surveyed, scanned
	return s, h, nil
}

// Segment returns the segment, which shows readers what Read has found.
func (t *Tail) Segment() *Segment { return t.segment }

// Read takes in the batches that follow those already read, up to the offset
// until, and applies them to producers. It also shows each piece to visit,
// unless that is nil.
//
// It fails with [ErrRetired] if the file has lost its name, and with
// [ErrRewritten] if the last batch is no longer what it was.
func (t *Tail) Read(ctx context.Context, rules Rules, until int64, producers *txn.State, visit func(Piece)) error {
	s := t.segment
	info, err := s.dir.files().Stat(s.name(layout.Log))
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.ID != s.fileID {
		return ErrRetired
	}
	if err != nil {
		return err
	}
	if err := t.checkLast(info.Size); err != nil {
		return err
	}
	t.scanner = newScanner(ctx, s.Path(), t.handle.file, info.Size, t.state.End, rules)
	t.scanner.position = t.state.Size
	var damage []*CorruptionError
	err = t.scanner.run(until, func(p Piece) bool {
		if p.Damage != nil {
			t.state.skip(p.Damage)
			damage = append(damage, p.Damage)
		} else {
			t.state.add(p.Batch)
			t.state.apply(producers, p.Batch)
			t.last, t.lastPosition = [uncheckedSize]byte(p.Batch), p.Position
		}
		if visit != nil {
			visit(p)
		}
		return true
	})
	t.scanner.buffer, t.scanner.bytes = nil, nil
	t.state.ModTime = max(t.state.ModTime, info.ModTime.UnixMilli())
	t.publish(damage)
	return err
}

func (t *Tail) checkLast(fileSize int64) error {
	if t.lastPosition < 0 {
		return nil
	}
	var now [uncheckedSize]byte
	if _, err := t.handle.file.ReadAt(now[:], t.lastPosition); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if now != t.last || fileSize < t.state.Size {
		return ErrRewritten
	}
	return nil
}

func (t *Tail) publish(damage []*CorruptionError) {
	s := t.segment
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publishLocked(&t.state)
	s.rules = t.scanner.rules
	if t.state.largest > 0 { // later scans apply the epochs' span above Durable too
		s.rules.MinEpoch, s.rules.MaxEpoch = min(s.rules.MinEpoch, t.state.MinEpoch), max(s.rules.MaxEpoch, t.state.MaxEpoch)
	}
	s.damage = append(slices.Clip(s.damage), damage...)
}

// Rest describes what the last Read left after the intact batches. Its Length
// leaves out trailing zeros, and so is 0 for reserved space.
func (t *Tail) Rest() (*CorruptionError, error) {
	defer func() { t.scanner.buffer, t.scanner.bytes = nil, nil }()
	return t.scanner.rest()
}

// Lose declares that what Rest returned is no torn write but held the offsets
// up to end, so that reading them fails.
//
// Deprecated: log.Verify tells a torn write from damage.
func (t *Tail) Lose(rest *CorruptionError, end int64) {
	rest.EndOffset = end
	t.state.skip(rest)
	t.publish([]*CorruptionError{rest})
}

// Compare declares the segment damaged if its batches, though each is intact,
// are not those of an earlier summary.
//
// Deprecated: Give the summary to [Dir.Open], and call [Segment.Check].
func (t *Tail) Compare(earlier *Summary) {
	if !t.state.Partial && t.state.Size == earlier.Size {
		t.publish(t.segment.compare(&t.state.Summary, earlier))
	}
}

// Close ends the reading. The segment remains, as a finished one.
func (t *Tail) Close() { t.segment.finish(t.handle, &t.state) }

// finish takes back the reference to the handle of a growing segment.
func (s *Segment) finish(last *handle, final *tally) {
	defer last.release()
	_, indexed := s.vouched()
	// Keeping the indexes saves a scan until they are in files.
	if h := newHandle(s); !indexed && s.attachData(h) == nil {
		h.keepOnHeap(final.indexes.Final())
		s.adopt(h)
	}
	s.mu.Lock()
	held := s.handle == last
	if held {
		s.handle = nil
	}
	s.life, s.indexes = max(s.life, finished), nil
	s.mu.Unlock()
	if held {
		last.release()
	}
}
