// Package park keeps the logs of a volume that hold descriptors and mappings within a
// budget, by parking those that have gone unused for longest.
package park

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// A Sleeper is a log that can be parked.
type Sleeper interface {
	// Park waits a little for the change under way, and then frees the log's slot if it can.
	Park()
}

// A Budget counts the logs that are awake. It is safe for concurrent use.
type Budget struct {
	limit int

	mu sync.Mutex // guards all below, and is never held while a log parks
	// taken counts the slots of the logs that are awake, waking or being parked.
	taken int
	// offered has the slots whose logs may be parked, those unused for longest first.
	offered list.List
	changed sync.Cond
	parked  int64
}

// New returns a budget for limit logs, which is at least one.
func New(limit int) *Budget {
	b := &Budget{limit: limit}
	b.changed.L = &b.mu
	return b
}

// Stats returns how many logs are awake, and how often one has been parked.
func (b *Budget) Stats() (awake int, parked int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.taken, b.parked
}

// A Slot is one log's claim on the budget. The log calls its methods one at a time.
type Slot struct {
	budget *Budget
	used   atomic.Bool // since the budget last looked

	// The budget's lock guards these.
	taken   bool
	sleeper Sleeper // nil until the log is awake
	place   *list.Element
}

// NewSlot returns a slot that is not taken.
func (b *Budget) NewSlot() *Slot { return &Slot{budget: b} }

// maxRefusals is how many logs may refuse to be parked, as one does that stays
// busy, is being compacted or is short of room, before the budget is exceeded instead.
const maxRefusals = 16

// Take parks other logs until this one may open its files. It must be followed by
// Offer or Free. It cannot deadlock, because it waits only for logs that are awake,
// and those never wait for a slot.
func (s *Slot) Take() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for refusals := 0; b.taken >= b.limit && refusals < maxRefusals; {
		if b.offered.Len() == 0 {
			b.changed.Wait()
		} else if !b.parkOne() {
			refusals++
		}
	}
	b.taken++
	s.taken = true
}

// parkOne chooses by second chance. It needs the lock, which it lets go of meanwhile.
func (b *Budget) parkOne() (parked bool) {
	victim := b.offered.Front().Value.(*Slot)
	for chances := b.offered.Len(); chances > 0 && victim.used.Swap(false); chances-- {
		b.offered.MoveToBack(victim.place)
		victim = b.offered.Front().Value.(*Slot)
	}
	victim.withdrawLocked()
	sleeper := victim.sleeper
	b.mu.Unlock()
	sleeper.Park()
	b.mu.Lock()
	if victim.sleeper != nil && victim.place == nil {
		victim.offerLocked(sleeper)
		return false
	}
	b.parked++
	return true
}

// Offer says that the log is awake, and may be parked from now on.
func (s *Slot) Offer(sleeper Sleeper) {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.offerLocked(sleeper)
}

func (s *Slot) offerLocked(sleeper Sleeper) {
	s.sleeper = sleeper
	s.place = s.budget.offered.PushBack(s)
	s.budget.changed.Broadcast()
}

func (s *Slot) withdrawLocked() {
	if s.place != nil {
		s.budget.offered.Remove(s.place)
		s.place = nil
	}
}

// Touch notes a use of the log.
func (s *Slot) Touch() {
	if !s.used.Load() {
		s.used.Store(true)
	}
}

// Free says that the log has closed its files. It may be called again.
func (s *Slot) Free() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.withdrawLocked()
	if s.taken {
		b.taken--
	}
	s.taken, s.sleeper = false, nil
	b.changed.Broadcast()
}
