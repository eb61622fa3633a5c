package segment

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// The offset index leaves a seek to walk the headers of 4 KiB of batches, one cache miss
// after another. A table of positions has every batch instead. It is built a block at a
// time, as offsets are asked for, and only where batches are small enough to gain by it.
const (
	blockOffsets = 128
	// A segment has a table if its offsets take between these many bytes on average.
	minOffsetBytes, maxOffsetBytes = 16, 1 << 10
	// maxBlockSpan is the most bytes of batches that building one block may walk.
	maxBlockSpan = 2 * blockOffsets * maxOffsetBytes

	// positionsLimit bounds the tables of a process. Beyond it seeks use the index, until
	// a table has gone unused from one sweep to the next.
	positionsLimit = 64 << 20
	sweepInterval  = 10 * time.Second
)

// A block has, for each of its offsets that is the last of a batch, one more than that
// batch's position. It never changes.
type block [blockOffsets]uint32

// A slot has a block once that is built, and the positions between which its batches lie.
type slot struct {
	block atomic.Pointer[block]
	span  atomic.Uint64 // the first position in its upper half
}

// positions is a handle's table. It is safe for concurrent use.
type positions struct {
	// slots is replaced as the segment grows, under the lock of tables.
	slots atomic.Pointer[[]slot]
	used  atomic.Bool // since the last sweep
}

func (p *positions) block(n int64) (b *block, from, to int64) {
	slots := p.slots.Load()
	if slots == nil || n >= int64(len(*slots)) {
		return nil, 0, 0
	}
	if !p.used.Load() {
		p.used.Store(true)
	}
	b, span := (*slots)[n].block.Load(), (*slots)[n].span.Load()
	return b, int64(span >> 32), int64(uint32(span))
}

// A tableBudget accounts for the tables of a process.
type tableBudget struct {
	limit int64
	// fullUntil spares a seek the lock while there is no room. It is a time since processStart.
	fullUntil atomic.Int64

	mu    sync.Mutex // guards the rest; nothing is taken under it
	bytes int64
	held  map[*positions]int64
}

var processStart = time.Now()

var tables = tableBudget{limit: positionsLimit, held: make(map[*positions]int64)}

func (t *tableBudget) mayHaveRoom() bool {
	until := t.fullUntil.Load()
	return until == 0 || int64(time.Since(processStart)) >= until
}

// add gives a table its block n of count, if there is room.
func (t *tableBudget) add(p *positions, n, count int64, b *block, from, to int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var slots []slot
	if known := p.slots.Load(); known != nil {
		slots = *known
	}
	length := int64(len(slots))
	if n >= length {
		length = max(count, 2*length)
	} else if slots[n].block.Load() != nil {
		return
	}
	size := int64(unsafe.Sizeof(*b)) + (length-int64(len(slots)))*int64(unsafe.Sizeof(slot{}))
	if t.bytes+size > t.limit {
		t.sweepLocked()
		return
	}
	if length > int64(len(slots)) {
		grown := make([]slot, length)
		for i := range slots {
			grown[i].block.Store(slots[i].block.Load())
			grown[i].span.Store(slots[i].span.Load())
		}
		slots = grown
		p.slots.Store(&grown)
	}
	slots[n].span.Store(uint64(from)<<32 | uint64(to))
	slots[n].block.Store(b)
	p.used.Store(true)
	t.bytes += size
	t.held[p] += size
}

func (t *tableBudget) sweepLocked() {
	if !t.mayHaveRoom() { // another has just swept
		return
	}
	t.fullUntil.Store(int64(time.Since(processStart) + sweepInterval))
	for p := range t.held {
		if !p.used.Swap(false) {
			t.dropLocked(p)
		}
	}
}

func (t *tableBudget) drop(p *positions) {
	if p.slots.Load() != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.dropLocked(p)
	}
}

func (t *tableBudget) dropLocked(p *positions) {
	t.bytes -= t.held[p]
	delete(t.held, p)
	p.slots.Store(nil)
	if t.bytes <= t.limit/2 {
		t.fullUntil.Store(0)
	}
}

// Find is [Cursor.SeekOffset] for a reader that wants one batch, and others of the segment
// later. It goes by a table of positions, which it builds within a budget of 64 MiB that
// the process shares.
func (c *Cursor) Find(offset int64) error {
	relative := offset - c.summary.Base
	if relative < 0 || len(c.damage) > 0 {
		return c.SeekOffset(offset)
	}
	n := relative / blockOffsets
	b, from, to := c.handle.positions.block(n)
	if b == nil {
		b = c.buildBlock(n)
	} else {
		c.touchBatch(from + (to-from)*(relative%blockOffsets)/blockOffsets)
	}
	for i := relative % blockOffsets; b != nil && i < blockOffsets; i++ {
		if b[i] != 0 { // like an entry of the index, it is checked against the batch
			c.moveTo(int64(b[i]-1), c.summary.Base+n*blockOffsets+i, true)
			c.seeking = true
			return nil
		}
	}
	return c.SeekOffset(offset)
}

// touchBatch reads where a batch is if its block's are all alike, so that those cache misses
// overlap with each other and with that of the block.
func (c *Cursor) touchBatch(position int64) {
	const cacheLine, lines = 64, 4
	if data, err := c.at(position, 1); err == nil && len(data) >= lines*cacheLine {
		c.touched = data[0] + data[cacheLine] + data[2*cacheLine] + data[3*cacheLine]
	}
}

// buildBlock returns nil if the block is not worth it, or cannot be had. A seek then
// reports whatever is wrong.
func (c *Cursor) buildBlock(n int64) *block {
	s := &c.summary
	first, offsets := s.Base+n*blockOffsets, s.End-s.Base
	if c.mapped == nil || s.End-first < blockOffsets || s.Overflows() || s.gaps ||
		s.Size < offsets*minOffsetBytes || s.Size > offsets*maxOffsetBytes || !tables.mayHaveRoom() || c.SeekOffset(first) != nil {
		return nil
	}
	b, start := new(block), c.position
	for last := first - 1; last < first+blockOffsets-1; {
		header, err := c.Peek()
		if header == nil || err != nil || c.position-start > maxBlockSpan {
			return nil
		}
		last = header.LastOffset()
		if last < first {
			return nil
		}
		if last < first+blockOffsets {
			b[last-first] = uint32(c.position) + 1
		}
		c.Skip(header)
	}
	// Each header confirms the offsets of the one before.
	if _, err := c.Peek(); err != nil {
		return nil
	}
	tables.add(&c.handle.positions, n, offsets/blockOffsets, b, start, c.position)
	return b
}
