// Package positions keeps tables of where a segment's batches lie, within a budget that the
// process shares.
package positions

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	// BlockOffsets is how many offsets are added at a time.
	BlockOffsets = 128

	// sharedLimit bounds the tables of a process. Beyond it none grows, until
	// one has gone unused from one sweep to the next.
	sharedLimit   = 64 << 20
	sweepInterval = 10 * time.Second
)

// A Block has, for each of its offsets that is the last of a batch, one more than that
// batch's position. It never changes.
type Block [BlockOffsets]uint32

// A slot has a block once that is built, and the positions between which its batches lie.
type slot struct {
	block atomic.Pointer[Block]
	span  atomic.Uint64 // the first position in its upper half
}

// A Table belongs to one open segment. It is safe for concurrent use.
type Table struct {
	// slots is replaced as the segment grows, under the lock of tables.
	slots atomic.Pointer[[]slot]
	used  atomic.Bool // since the last sweep
}

// Block returns block n, if that has been added, and the positions between which its batches lie.
func (p *Table) Block(n int64) (b *Block, from, to int64) {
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

// MayGrow reports whether a block is worth building.
func MayGrow() bool { return tables.mayHaveRoom() }

// Add gives the table its block n of count, if there is room.
func (p *Table) Add(n, count int64, b *Block, from, to int64) { tables.add(p, n, count, b, from, to) }

// Drop empties the table.
func (p *Table) Drop() { tables.drop(p) }

// A tableBudget accounts for the tables of a process.
type tableBudget struct {
	limit int64
	// fullUntil spares a seek the lock while there is no room. It is a time since processStart.
	fullUntil atomic.Int64

	mu    sync.Mutex // guards the rest; nothing is taken under it
	bytes int64
	held  map[*Table]int64
}

var processStart = time.Now()

var tables = tableBudget{limit: sharedLimit, held: make(map[*Table]int64)}

func (t *tableBudget) mayHaveRoom() bool {
	until := t.fullUntil.Load()
	return until == 0 || int64(time.Since(processStart)) >= until
}

// add gives a table its block n of count, if there is room.
func (t *tableBudget) add(p *Table, n, count int64, b *Block, from, to int64) {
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

func (t *tableBudget) drop(p *Table) {
	if p.slots.Load() != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.dropLocked(p)
	}
}

func (t *tableBudget) dropLocked(p *Table) {
	t.bytes -= t.held[p]
	delete(t.held, p)
	p.slots.Store(nil)
	if t.bytes <= t.limit/2 {
		t.fullUntil.Store(0)
	}
}
