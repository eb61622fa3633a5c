package room

import (
	"sync"
	"sync/atomic"

	"github.com/strake/strake/internal/vfs"
)

const (
	// pageStep is how much is appended between two rounds of paging. A log
	// that gets less never starts one.
	pageStep = 1 << 20
	// pageAhead is how far beyond the batches pages are made ready. One of many logs goes only a
	// step, since it fills them slowly, and a sync writes their zeros to the disk.
	pageAhead = 4 << 20
	// releaseStep is how many finished bytes are let go of at once.
	releaseStep = 32 << 20
)

// A Pager owns a writer's writable mapping. While appends are busy it has
// another goroutine reserve space and take the page faults ahead of them, and
// let go of the pages behind them.
type Pager struct {
	fs        vfs.FS
	space     *Space
	ahead     int64
	bytes     []byte
	nextRound int64 // the position at which to ask for a round

	position  atomic.Int64 // as of the last request
	requested atomic.Bool

	// mu keeps the mapping in place during a round: advice for addresses that
	// had gone to another owner would destroy its memory.
	mu                  sync.Mutex
	mapping             vfs.Mapping
	populated, released int64
}

// NewPager returns one that maps the file at the first Store.
func NewPager(fs vfs.FS, space *Space, isOneOfMany bool) *Pager {
	p := &Pager{fs: fs, space: space, ahead: pageAhead, nextRound: space.End() + pageStep, released: space.End()}
	if isOneOfMany {
		p.ahead = pageStep
	}
	return p
}

// IsMapped reports whether Store would make no system call.
func (p *Pager) IsMapped() bool { return p.bytes != nil }

// Store copies a batch, in two parts, into space that has been reserved.
func (p *Pager) Store(position int64, head, rest []byte) error {
	if p.bytes == nil {
		mapping, err := p.space.file.Map(p.space.capacity, true)
		if err != nil {
			return err
		}
		p.mu.Lock()
		p.mapping, p.bytes, p.populated = mapping, mapping.Bytes(), 0
		p.mu.Unlock()
	}
	err := vfs.Guard(func() error {
		if n := copy(p.bytes[position:], head); len(rest) > 0 {
			copy(p.bytes[position+int64(n):], rest)
		}
		return nil
	})
	if position >= p.nextRound {
		p.request(position)
	}
	return err
}

func (p *Pager) request(position int64) {
	p.nextRound = position + pageStep
	p.position.Store(position)
	if !p.requested.Swap(true) {
		p.fs.Go(p.round)
	}
}

func (p *Pager) round() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requested.Store(false)
	if p.mapping == nil {
		return
	}
	position := p.position.Load()
	goal := min(position+p.ahead, p.space.capacity)
	// In steps, so that an append which has caught up waits for no more than one.
	for p.populated = max(p.populated, position); p.populated < goal; {
		from, to := p.populated, min(p.populated-p.populated%pageStep+pageStep, p.space.capacity)
		if p.space.Reserve(to) != nil {
			break // the append that needs the room meets the error itself
		}
		p.mapping.Populate(from, to)
		p.populated = to
	}
	if to := position - position%releaseStep; to > p.released {
		p.mapping.Release(p.released, to)
		p.released = to
	}
}

// Rewind follows a cut of the file.
func (p *Pager) Rewind(position int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nextRound = position + pageStep
	p.position.Store(position)
	p.populated, p.released = min(p.populated, position), min(p.released, position)
}

// Close gives the mapping up, until the next Store.
func (p *Pager) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	mapping := p.mapping
	p.mapping, p.bytes = nil, nil
	if mapping == nil {
		return nil
	}
	return mapping.Unmap()
}
