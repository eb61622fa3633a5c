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

// positions is a handle's table. It is safe for concurrent use.
type positions struct {
	// blocks is replaced as the segment grows, under the lock of tables.
	blocks atomic.Pointer[[]atomic.Pointer[block]]
	used   atomic.Bool // since the last sweep
}

func (p *positions) block(n int64) *block {
	blocks := p.blocks.Load()
	if blocks == nil || n >= int64(len(*blocks)) {
		return nil
	}
	if !p.used.Load() {
		p.used.Store(true)
	}
	return (*blocks)[n].Load()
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
func (t *tableBudget) add(p *positions, n, count int64, b *block) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var blocks []atomic.Pointer[block]
	if known := p.blocks.Load(); known != nil {
		blocks = *known
	}
	length := int64(len(blocks))
	if n >= length {
		length = max(count, 2*length)
	} else if blocks[n].Load() != nil {
		return
	}
	size := int64(unsafe.Sizeof(*b)) + (length-int64(len(blocks)))*int64(unsafe.Sizeof(blocks[0]))
	if t.bytes+size > t.limit {
		t.sweepLocked()
		return
	}
	if length > int64(len(blocks)) {
		grown := make([]atomic.Pointer[block], length)
		for i := range blocks {
			grown[i].Store(blocks[i].Load())
		}
		blocks = grown
		p.blocks.Store(&grown)
	}
	blocks[n].Store(b)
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
	if p.blocks.Load() != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.dropLocked(p)
	}
}

func (t *tableBudget) dropLocked(p *positions) {
	t.bytes -= t.held[p]
	delete(t.held, p)
	p.blocks.Store(nil)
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
	b := c.handle.positions.block(n)
	if b == nil {
		b = c.buildBlock(n)
	}
	for i := relative % blockOffsets; b != nil && i < blockOffsets; i++ {
		if b[i] != 0 { // like an entry of the index, it is checked against the batch
			c.moveTo(int64(b[i]-1), c.summary.Base+n*blockOffsets+i, true)
			c.seeking = true
			c.touchBatch()
			return nil
		}
	}
	return c.SeekOffset(offset)
}

// touchBatch has the cache misses of a small batch overlap with that of its header.
func (c *Cursor) touchBatch() {
	const cacheLine, lines = 64, 4
	if data, err := c.at(c.position, 1); err == nil && len(data) >= lines*cacheLine {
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
	tables.add(&c.handle.positions, n, offsets/blockOffsets, b)
	return b
}
