package keys

import (
	"slices"
	"sync"

	"github.com/strake/strake/internal/keyfile"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
)

// A chain indexes a log up to an offset: runs that follow on from each other, and then the
// recent entries. Any number of goroutines may probe it, beside one that extends it and one
// that merges its runs.
type chain struct {
	dir      vfs.Dir
	readOnly bool
	events   Events
	// log is the id that the hashes depend on.
	log int64

	// mu guards all below, and is never held over I/O but that of a probe. Whoever extends the
	// chain is alone in changing all but runs, and so may read those without it.
	mu   sync.RWMutex
	runs []*run // oldest first; replaced, never changed
	// covered is where the runs end.
	covered   int64
	recent    recent
	open      map[int64]*transaction // by producer
	undecided map[uint64]int         // by hash, how many of those have written it
	// next is the first offset that has not been read. It is below covered while the transactions
	// that are open there are read again. reached is the highest bound below which a read has
	// found no further whole batch, or -1. It is above next only if a batch or a gap straddles it.
	next, reached int64
	// truncation and stamp date all that.
	truncation *view.Truncation
	stamp      state.Stamp
	// unflushed counts the bytes that have been read since the last run.
	unflushed int64
}

// A transaction is one that is open at the chain's end.
type transaction struct {
	first   int64
	offsets map[uint64]int64 // by hash
}

// A hit is what a chain knows of a hash.
type hit struct {
	// offset is the newest that is committed, or -1.
	offset int64
	// undecided is the newest that an open transaction has, or -1.
	undecided int64
	// next and truncation are the chain's.
	next       int64
	truncation *view.Truncation
	// touched keeps the compiler from dropping the loads that fetch the runs' slots.
	touched byte
}

// probe fills in h, unless the chain has not reached an offset since the last truncation.
func (c *chain) probe(sum uint64, truncation *view.Truncation, until int64, h *hit) (current bool, err error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.truncation != truncation || c.reached < max(until, c.covered) {
		return false, nil
	}
	hash := keyfile.Hash(c.log, sum)
	*h = hit{offset: -1, undecided: -1, next: max(c.next, c.covered), truncation: truncation}
	if c.undecided[hash] > 0 {
		for _, t := range c.open {
			if offset, written := t.offsets[hash]; written {
				h.undecided = max(h.undecided, offset)
			}
		}
	}
	var last *run
	err = vfs.Guard(func() error {
		for _, last = range c.runs {
			if last.data != nil {
				h.touched += last.Touch(last.data, hash)
			}
		}
		h.offset = c.recent.find(hash)
		// A transaction that commits in a run may have begun before it, so a later run can have
		// an older offset.
		for i := len(c.runs) - 1; i >= 0 && h.offset < c.runs[i].To; i-- {
			last = c.runs[i]
			offset, err := last.find(hash)
			if err != nil {
				return err
			}
			h.offset = max(h.offset, offset)
		}
		return nil
	})
	if err != nil {
		return true, last.blame(err)
	}
	return true, nil
}

// find needs a guard.
func (r *run) find(hash uint64) (offset int64, err error) {
	if r.data != nil {
		return r.Find(r.data, hash)
	}
	err = r.use(func(data []byte) (err error) {
		offset, err = r.Find(data, hash)
		return err
	})
	return offset, err
}

// restartLocked has the chain go on from some runs, or from an offset if there are none, and
// returns those that it no longer has.
func (c *chain) restartLocked(runs []*run, start int64) (left []*run) {
	left = slices.DeleteFunc(slices.Clone(c.runs), func(r *run) bool { return slices.Contains(runs, r) })
	c.runs, c.covered, c.next = runs, start, start
	if n := len(runs); n > 0 {
		c.covered, c.next = runs[n-1].To, runs[n-1].Resume
	}
	c.recent.release()
	c.open, c.undecided = nil, nil
	c.reached, c.unflushed = -1, 0
	return left
}

// keepBelowLocked forgets all that the log has had from an offset on.
func (c *chain) keepBelowLocked(offset, logStart int64) (left []*run) {
	n := len(c.runs)
	for n > 0 && c.runs[n-1].To > offset {
		n--
	}
	return c.restartLocked(c.runs[:n:n], logStart)
}

// replace puts runs in the place of others, if the chain still has those. It disposes of
// whichever it does not keep.
func (c *chain) replace(old, replacements []*run) {
	c.mu.Lock()
	first := slices.Index(c.runs, old[0])
	has := first >= 0 && len(c.runs)-first >= len(old) && slices.Equal(c.runs[first:][:len(old)], old)
	if has {
		c.runs = slices.Concat(c.runs[:first], replacements, c.runs[first+len(old):])
	}
	c.mu.Unlock()
	if has {
		c.discard(old)
	} else {
		c.discard(replacements)
	}
}

// discard disposes of runs that the chain no longer has.
func (c *chain) discard(runs []*run) {
	for _, r := range runs {
		if !c.readOnly && r.name != "" {
			_ = c.dir.Remove(r.name) // its stamp or its range tells the next load that it is of no use
		}
		r.release()
	}
}

// borrow returns the runs, which the caller releases, and their stamp.
func (c *chain) borrow() ([]*run, state.Stamp) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, r := range c.runs {
		r.users.Add(1)
	}
	return c.runs, c.stamp
}

func release(runs []*run) {
	for _, r := range runs {
		r.release()
	}
}

// take empties the chain, and returns its runs.
func (c *chain) take() []*run {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.truncation = nil
	return c.restartLocked(nil, 0)
}
