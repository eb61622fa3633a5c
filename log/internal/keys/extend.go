package keys

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/keyfile"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
)

const (
	// A step reads about so many records or bytes before it takes the chain's lock.
	stepRecords, stepBytes = 4096, 4 << 20
	// maxUnflushed bounds what is read again after a crash, if keys are few or records large.
	maxUnflushed = 256 << 20
)

// A note is what a step has learnt from one record.
type note struct {
	kind     noteKind
	hash     uint64
	offset   int64
	producer int64
}

type noteKind uint8

const (
	plain noteKind = iota
	transactional
	commit
	abort
)

// A step is the notes on some batches, which the chain takes all at once or not at all.
type step struct {
	notes   []note
	bytes   int64
	decoder record.Decoder
}

var steps = sync.Pool{New: func() any { return new(step) }}

// follow forgets what truncations and trims have dropped. The caller extends the chain.
func (c *chain) follow(now *view.Snapshot) {
	var left []*run
	c.mu.Lock()
	end := max(c.next, c.covered)
	_, err := c.truncation.CatchUp(end)
	intact := min(end, now.HighWatermark)
	if cut, truncated := errors.AsType[view.TruncatedError](err); truncated {
		intact = min(intact, int64(cut))
	}
	if intact < end {
		left = c.keepBelowLocked(intact, now.LogStart)
	}
	if c.truncation != now.Truncation {
		c.reached = -1
	}
	restamps := c.stamp != now.Cuts.Stamp
	c.truncation, c.stamp = now.Truncation, now.Cuts.Stamp
	for len(c.runs) > 0 && c.runs[0].To <= now.LogStart {
		left, c.runs = append(left, c.runs[0]), c.runs[1:]
	}
	if c.next <= now.LogStart { // the markers of those that are open may have gone too, or after a reset never come
		c.open, c.undecided, c.next = nil, nil, now.LogStart
	}
	c.mu.Unlock()
	c.discard(left)
	if restamps {
		c.restamp()
	}
}

// restamp keeps the files from growing older than the truncations that the log remembers.
func (c *chain) restamp() {
	runs, stamp := c.borrow()
	defer release(runs)
	for _, r := range runs {
		if !c.readOnly && r.name != "" && r.Truncations != stamp.Truncations {
			_ = r.restamp(stamp.Truncations) // at worst it is built again
		}
	}
}

// extend reads some batches below an offset, and reports whether there may be more. The
// caller has had the chain follow the snapshot.
func (c *chain) extend(ctx context.Context, now *view.Snapshot, until, readLimit int64) (more bool, err error) {
	s := steps.Get().(*step)
	defer s.recycle()
	s.decoder.MaxDecompressedBytes = readLimit
	r := view.Reader{Next: c.next, Until: until, Markers: true, Truncation: now.Truncation}
	var undecodable error
	var offset int64
	more, err = r.Step(ctx, *now, func(b record.Batch) bool {
		offset = b.BaseOffset()
		undecodable = s.read(c, b)
		return undecodable == nil && len(s.notes) < stepRecords && s.bytes < stepBytes
	})
	if undecodable != nil {
		return false, now.Undecodable(ctx, offset, undecodable)
	}
	if err != nil {
		return false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range s.notes {
		c.applyLocked(&s.notes[i])
	}
	c.next, c.unflushed = r.Next, c.unflushed+s.bytes
	if !more {
		c.reached = max(c.reached, until)
	}
	return more, nil
}

func (s *step) recycle() {
	if cap(s.notes) <= 4*stepRecords {
		s.notes, s.bytes = s.notes[:0], 0
		steps.Put(s)
	}
}

func (s *step) read(c *chain, b record.Batch) error {
	s.bytes += int64(len(b))
	n := note{producer: b.ProducerID()}
	switch {
	case b.IsControl():
		marker, ok, _ := b.Marker() // one that does not parse ends nothing
		n.kind, n.offset = abort, b.BaseOffset()
		if marker.Commit {
			n.kind = commit
		}
		if ok {
			s.notes = append(s.notes, n)
		}
		return nil
	case b.IsTransactional():
		n.kind = transactional
	case b.LastOffset() < c.covered: // it is only read for the transactions around it
		return nil
	}
	_ = s.decoder.Reset(b) // Err has it
	for v := s.decoder.Next(); v != nil; v = s.decoder.Next() {
		if v.Key != nil {
			n.hash, n.offset = keyfile.Hash(c.log, xxhash.Sum64(v.Key)), v.Offset
			s.notes = append(s.notes, n)
		}
	}
	return s.decoder.Err()
}

func (c *chain) applyLocked(n *note) {
	switch n.kind {
	case plain:
		c.recent.add(n.hash, n.offset)
	case transactional:
		c.addUndecidedLocked(n)
	case commit, abort:
		c.decideLocked(n)
	}
}

func (c *chain) addUndecidedLocked(n *note) {
	if c.open == nil {
		c.open, c.undecided = make(map[int64]*transaction), make(map[uint64]int)
	}
	t := c.open[n.producer]
	if t == nil {
		t = &transaction{first: n.offset, offsets: make(map[uint64]int64)}
		c.open[n.producer] = t
	}
	if _, written := t.offsets[n.hash]; !written {
		c.undecided[n.hash]++
	}
	t.offsets[n.hash] = n.offset
}

func (c *chain) decideLocked(marker *note) {
	t := c.open[marker.producer]
	if t == nil {
		return
	}
	for hash, offset := range t.offsets {
		if marker.kind == commit && marker.offset >= c.covered {
			c.recent.add(hash, offset)
		}
		c.undecided[hash]--
		if c.undecided[hash] == 0 {
			delete(c.undecided, hash)
		}
	}
	delete(c.open, marker.producer)
	if len(c.open) == 0 { // a map keeps the memory of its largest size
		c.open, c.undecided = nil, nil
	}
}

func (c *chain) isFlushDue() bool {
	return c.next > c.covered && (c.recent.isFull() || c.unflushed >= maxUnflushed && !c.readOnly)
}

// flush makes a run of the recent entries. The caller extends the chain.
func (c *chain) flush() {
	if c.next <= c.covered {
		return
	}
	h := keyfile.Header{Log: c.log, Truncations: c.stamp.Truncations, From: c.covered, To: c.next, Resume: c.next}
	for _, t := range c.open {
		h.Resume = min(h.Resume, t.first)
	}
	fill := func(w *keyfile.Writer) error {
		c.recent.writeTo(w)
		return nil
	}
	var r *run
	var err error
	if !c.readOnly {
		r, err = writeRun(c.dir, h, int64(c.recent.count), fill)
	}
	if err != nil {
		c.events.Warn("cannot write the key index, which stays in memory for now", err)
	}
	if r == nil {
		r, _ = heapRun(c.dir, h, int64(c.recent.count), fill) // it cannot fail
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs = append(slices.Clip(c.runs), r)
	c.covered, c.unflushed = h.To, 0
	c.recent.empty()
}
