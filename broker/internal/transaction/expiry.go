package transaction

import (
	"container/heap"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// parallelExpiries bounds how many ids Expire works on at once. Their writes share syncs.
const parallelExpiries = 64

// Expire carries out the decisions that a crash or an error interrupted, aborts
// the transactions whose time has run out, and forgets idle ids. Call it often: it
// does not look at an id that is not due.
func (c *Coordinator) Expire(now time.Time) error {
	c.mu.RLock()
	due := c.schedule.appendDue(nil, 0, now)
	c.mu.RUnlock()
	errs := make([]error, len(due))
	var workers errgroup.Group
	workers.SetLimit(parallelExpiries)
	for i, id := range due {
		workers.Go(func() error {
			if err := c.with(id, func(s *session) error { return c.expire(s, now) }); err != nil {
				errs[i] = fmt.Errorf("transaction %q: %w", id, err)
			}
			return nil
		})
	}
	_ = workers.Wait() // The errors are in errs.
	return errors.Join(errs...)
}

func (c *Coordinator) expire(s *session, now time.Time) error {
	switch {
	case !s.known() || !now.After(s.due):
		return nil
	case s.Phase == ongoing:
		return c.fence(s, new(s.Producer))
	}
	if err := c.table.Write(map[string]*txnState{s.id: nil}); err != nil {
		return err
	}
	c.publish(s, txnState{})
	return nil
}

// A schedule is a heap of the known sessions, with the one that is due first on top.
type schedule []*session

func (q *schedule) add(s *session) {
	// A time that was loaded has no reading of the monotonic clock. Giving it one keeps
	// the order when the wall clock is set.
	now := time.Now()
	s.due = now.Add(s.deadline().Sub(now))
	heap.Push(q, s)
}

func (q *schedule) remove(s *session) { heap.Remove(q, s.position) }

// appendDue appends the ids that are due, of those at a position and below it.
func (q *schedule) appendDue(ids []string, position int, now time.Time) []string {
	if position >= len(*q) || !now.After((*q)[position].due) {
		return ids
	}
	ids = append(ids, (*q)[position].id)
	ids = q.appendDue(ids, 2*position+1, now)
	return q.appendDue(ids, 2*position+2, now)
}

func (q *schedule) Len() int { return len(*q) }

func (q *schedule) Less(i, j int) bool { return (*q)[i].due.Before((*q)[j].due) }

func (q *schedule) Swap(i, j int) {
	all := *q
	all[i], all[j] = all[j], all[i]
	all[i].position = i
	all[j].position = j
}

func (q *schedule) Push(x any) {
	s := x.(*session)
	s.position = len(*q)
	*q = append(*q, s)
}

func (q *schedule) Pop() any {
	last := len(*q) - 1
	s := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return s
}
