package segment

import (
	"context"
	"runtime"
	"slices"
	"sort"

	"github.com/strake/strake/index"
)

// A writer marks its tally this often, and keeps this many marks. A cut goes back to the
// last mark before it, so it reads no more than one interval however large the segment is.
const (
	markInterval = 1 << 20
	maxMarks     = 64
)

// A mark is an earlier tally. It has only the lengths of its indexes, which are the
// beginnings of the present ones.
type mark struct {
	tally
	lengths [len(indexFiles)]int
}

func (w *Writer) markIfDue() {
	if w.staged.Size < w.nextMark {
		return
	}
	m := mark{tally: w.staged}
	for i, view := range indexViews(&m.indexes.Set) {
		m.lengths[i], *view = len(*view), nil
	}
	if len(w.marks) == maxMarks {
		w.marks = slices.Delete(w.marks, 0, 1)
	}
	w.marks, w.nextMark = append(w.marks, m), w.staged.Size+markInterval
}

// markBefore returns the last mark at or before a position, if it is near.
func (w *Writer) markBefore(position int64) (mark, bool) {
	if n := sort.Search(len(w.marks), func(i int) bool { return w.marks[i].Size > position }); n > 0 {
		return w.marks[n-1], true
	}
	return mark{tally: w.segment.dir.newTally(w.staged.Base)}, position < 2*markInterval
}

// A cut is a plan to drop a writer's last batches from its file, without copying the rest.
type cut struct {
	writer *Writer
	kept   tally
	// segment is the one that the writer has once the cut is made. It cannot be read before.
	segment *Segment
}

// planCut plans to drop the batches from a position on, at which one must begin. It
// returns nil if they must stay as they are, since someone else has the file open or may
// have been sent them, or if they are over 64 MiB. Nothing may be staged.
func (w *Writer) planCut(ctx context.Context, position int64) (*cut, error) {
	w.publishExtended()
	from, near := w.markBefore(position)
	if !near || !w.mayCut(position) {
		return nil, nil
	}
	kept, err := w.tallyAt(ctx, from, position)
	if err != nil {
		return nil, err
	}
	old := w.segment
	s := &Segment{dir: old.dir, base: old.base, fileID: old.fileID, rules: NoRules(), life: growing, trust: surveyed, scan: scanned, indexes: new(index.Builder)}
	s.publishLocked(&kept) // nobody else has it yet
	return &cut{writer: w, kept: kept, segment: s}, nil
}

// mayCut reports whether the bytes from a position on are known to this writer alone, but
// for the readers that have its handle.
func (w *Writer) mayCut(position int64) bool {
	return position >= w.segment.sent.Load() && w.handle.file.Private()
}

// tallyAt reads on from a mark. It changes none of the indexes' bytes, which readers share.
func (w *Writer) tallyAt(ctx context.Context, from mark, position int64) (tally, error) {
	t, present := from.tally, w.staged.indexes.Set
	// Whether an entry follows depends on the last one of the time index.
	var lastTime index.Times
	if n := present.Times[:from.lengths[1]].Len(); n > 0 {
		lastTime = lastTime.Append(present.Times.At(n - 1))
	}
	t.indexes.Times = lastTime
	err := w.segment.Read(ctx, func(c *Cursor) error {
		for c.moveTo(t.Size, t.End, false); t.Size < position; {
			b, err := c.Next()
			if b == nil {
				return err
			}
			t.add(b)
		}
		return nil
	})
	if err != nil {
		return t, err
	}
	t.indexes.Offsets = present.Offsets[:from.lengths[0]+len(t.indexes.Offsets)]
	t.indexes.Times = present.Times[:from.lengths[1]+len(t.indexes.Times)-len(lastTime)]
	if all := present.Aborts.Len(); all > 0 {
		aborts := sort.Search(all, func(i int) bool { return present.Aborts.At(i).LastOffset >= t.End })
		t.indexes.Aborts, t.HasAborts = present.Aborts[:len(present.Aborts)/all*aborts], aborts > 0
	}
	t.ModTime = w.staged.ModTime
	return t, nil
}

// carryOut retires the writer's segment and gives it the new one, unless someone is reading
// that or has opened its file since. It changes no file: the writer's next Discard, Stage
// or Trim erases the batches. The writer must have had no other call since planCut, and
// Sync must not be running.
func (c *cut) carryOut() bool {
	w := c.writer
	if !w.mayCut(c.kept.Size) || !w.segment.retireIfUnread(w.handle, c.kept.Size) {
		return false
	}
	h := newHandle(c.segment)
	h.references.Add(1)
	h.file, h.data = w.handle.file, w.handle.data
	w.handle.positions.Drop()
	c.segment.handle = h
	c.segment.sent.Store(w.segment.sent.Load())
	w.segment, w.handle, w.staged, w.littered = c.segment, h, c.kept, true
	w.marks = slices.DeleteFunc(w.marks, func(m mark) bool { return m.Size > c.kept.Size })
	last, _ := w.markBefore(c.kept.Size)
	w.nextMark = last.Size + markInterval
	w.pager.Rewind(c.kept.Size)
	return true
}

// retireIfUnread takes the segment's handle away from it, if only the writer has that too.
func (s *Segment) retireIfUnread(h *handle, position int64) bool {
	// Most reads last a few microseconds.
	const attempts, ownReferences = 100, 2
	for range attempts {
		s.mu.Lock()
		unread := s.handle == h && s.handles.Load() == 1 && h.references.Load() == ownReferences && position >= s.sent.Load()
		if unread {
			s.handle, s.life = nil, retired
		}
		s.mu.Unlock()
		if unread {
			return true
		}
		runtime.Gosched()
	}
	return false
}

// noteSent records that the kernel may refer to the bytes below end for any length of time.
func (s *Segment) noteSent(end int64) {
	for sent := s.sent.Load(); sent < end && !s.sent.CompareAndSwap(sent, end); {
		sent = s.sent.Load()
	}
}
