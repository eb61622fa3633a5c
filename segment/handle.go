package segment

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment/internal/positions"
)

// A handle holds the descriptor and mappings through which a segment is read.
// The segment and each reader count as one reference, and the last frees them.
type handle struct {
	segment    *Segment
	references atomic.Int32
	used       atomic.Bool // since the budget last looked

	file vfs.File    // nil if remote, or finished and mapped
	data *mappedData // nil if remote, unmapped or empty

	indexes       index.Set // unused while the segment grows
	indexMappings []vfs.Mapping
	heapBytes     int
	// abortsErr says why indexes.Aborts may be incomplete.
	abortsErr error
	positions positions.Table

	place *list.Element // in the budget, under its lock
}

func newHandle(s *Segment) *handle {
	h := &handle{segment: s}
	h.references.Store(1)
	s.handles.Add(1)
	return h
}

func (h *handle) release() {
	if h.references.Add(-1) > 0 {
		return
	}
	defer h.segment.handles.Add(-1)
	// Nothing was written through these, so a failure loses nothing.
	h.unmapIndexes()
	h.positions.Drop()
	if h.data != nil {
		_ = h.data.mapping.Unmap()
	}
	if h.file != nil {
		_ = h.file.Close()
	}
}

func (h *handle) unmapIndexes() {
	for _, mapping := range h.indexMappings {
		_ = mapping.Unmap()
	}
	h.indexes, h.indexMappings, h.heapBytes = index.Set{}, nil, 0
}

// Maps reports whether an address lies in one of the handle's mappings.
func (h *handle) Maps(address uintptr) bool {
	within := func(m vfs.Mapping) bool { return vfs.Within(m, address) }
	return h.data != nil && within(h.data.mapping) || slices.ContainsFunc(h.indexMappings, within)
}

func (h *handle) keepOnHeap(indexes index.Set) {
	h.indexes, h.heapBytes = indexes, len(indexes.Offsets)+len(indexes.Times)+len(indexes.Aborts)
}

// pin gives c a reference to the handle, and the state that goes with it.
func (s *Segment) pin(ctx context.Context, c *Cursor) error {
	for {
		s.mu.Lock()
		h, life := s.handle, s.life
		if h != nil && life != retired {
			h.references.Add(1)
			c.handle, c.summary, c.damage, c.indexes = h, *s.summaryLocked(), s.damage, h.indexes
			if c.growing = life < finished; c.growing {
				c.indexes = s.indexes.Set
			}
			s.mu.Unlock()
			if !h.used.Load() {
				h.used.Store(true)
			}
			return nil
		}
		s.mu.Unlock()
		if life == retired {
			return ErrRetired
		}
		if err := s.loadOrWait(ctx); err != nil {
			return err
		}
	}
}

// adopt makes h the handle of a finished segment, within the budget.
func (s *Segment) adopt(h *handle) {
	s.mu.Lock()
	if s.life == retired {
		s.mu.Unlock()
		h.release()
		return
	}
	s.life = finished
	s.adoptAndUnlock(h)
}

// adoptAndUnlock needs the lock.
func (s *Segment) adoptAndUnlock(h *handle) {
	old := s.handle
	s.handle = h
	// Entering the budget under the segment's lock keeps drop from coming first.
	evicted := budget.admit(h)
	s.mu.Unlock()
	if old != nil {
		budget.forget(old)
		old.release()
	}
	for _, victim := range evicted {
		victim.segment.drop(victim)
	}
}

// drop gives up the segment's reference to h, if it still has one.
func (s *Segment) drop(h *handle) {
	s.mu.Lock()
	held := h != nil && s.handle == h
	if held {
		s.handle = nil
	}
	s.mu.Unlock()
	if held {
		budget.forget(h)
		h.release()
	}
}

// The budget is counted in mappings, of which Linux allows a process 65,530 by
// default. Other resources are priced so that it also stands for at most 768
// descriptors, or 192 MiB of indexes on the heap.
const (
	budgetLimit      = 24 << 10
	heapBytesPerUnit = 8 << 10
)

// descriptorWeight leaves half its descriptors to a process that may have fewer than the usual.
var descriptorWeight = sync.OnceValue(func() int {
	const usual, usualWeight = 1024, 32
	if limit, _ := vfs.ProcessLimits(); limit < usual {
		return 2 * budgetLimit / max(int(limit), 8)
	}
	return usualWeight
})

// A ledger tracks the handles of finished segments, and evicts by second chance.
type ledger struct {
	mu      sync.Mutex
	handles list.List
	weight  int
}

var budget ledger

func (h *handle) weight() int {
	weight := 1 + len(h.indexMappings) + h.heapBytes/heapBytesPerUnit
	if h.file != nil {
		weight += descriptorWeight()
	}
	return weight
}

// admit returns the handles that must go to make room for h.
func (l *ledger) admit(h *handle) (evicted []*handle) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.weight += h.weight()
	for chances := l.handles.Len(); l.weight > budgetLimit && l.handles.Len() > 0; chances-- {
		oldest := l.handles.Front().Value.(*handle)
		if oldest.used.Swap(false) && chances > 0 {
			l.handles.MoveToBack(oldest.place)
		} else {
			l.remove(oldest)
			evicted = append(evicted, oldest)
		}
	}
	h.place = l.handles.PushBack(h)
	return evicted
}

func (l *ledger) forget(h *handle) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.place != nil {
		l.remove(h)
	}
}

func (l *ledger) remove(h *handle) {
	l.handles.Remove(h.place)
	l.weight -= h.weight()
	h.place = nil
}
