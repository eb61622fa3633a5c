package group

import "time"

const (
	// vacantLifetime is how long a group stays that has neither members nor offsets.
	// Kafka removes such groups every ten minutes.
	vacantLifetime = 10 * time.Minute
	// longestSweepPause is how late an offset may expire, as in Kafka.
	longestSweepPause = 10 * time.Minute

	shortestBackoff = time.Second
	longestBackoff  = time.Minute
)

// chores say when a group needs the writes that no request asks for. A zero time is never.
type chores struct {
	// booked is the time that the agenda was last given.
	booked time.Time
	// sweepAt is when to look for offsets that have expired.
	sweepAt     time.Time
	vacantSince time.Time
	// retryAt holds the chores back after a failed write.
	retryAt time.Time
	backoff time.Duration
}

func (g *group) vacant() bool { return len(g.members)+len(g.invited) == 0 && g.offsets.isEmpty() }

// plan books the next visit to a group. The caller holds the group's lock.
func (c *Coordinator) plan(g *group) {
	var due time.Time
	if g.exists {
		now := time.Now()
		g.noteContents(now, c.opts.Retention)
		due = earliest(g.due, g.choresDue(now))
	}
	if !due.Equal(g.chores.booked) {
		g.chores.booked = due
		c.agenda.book(g, due)
	}
}

// noteContents starts and stops the clocks that run while a group is vacant, and while
// it has offsets.
func (g *group) noteContents(now time.Time, retention time.Duration) {
	switch {
	case !g.vacant():
		g.chores.vacantSince = time.Time{}
	case g.chores.vacantSince.IsZero():
		g.chores.vacantSince = now
	}
	switch {
	case retention == 0 || len(g.offsets.committed) == 0:
		g.chores.sweepAt = time.Time{}
	case g.chores.sweepAt.IsZero():
		g.chores.sweepAt = now.Add(retention)
	}
}

func (g *group) choresDue(now time.Time) time.Time {
	due := g.chores.sweepAt
	if !g.chores.vacantSince.IsZero() {
		due = g.chores.vacantSince.Add(vacantLifetime)
	}
	if len(g.unsaved) > 0 {
		due = now
	}
	if due.IsZero() {
		return due
	}
	return latest(due, g.chores.retryAt)
}

// attend is the agenda's visit to a group.
func (c *Coordinator) attend(g *group) {
	// While a slow write holds the lock, heartbeats that came in time wait for it too.
	arrived := time.Now()
	g.mu.Lock()
	if g.dropped {
		g.mu.Unlock()
		return
	}
	defer c.unlock(g)
	g.chores.booked = time.Time{}
	now := time.Now()
	g.expire(arrived, now)
	if !now.Before(g.chores.retryAt) {
		c.noteOutcome(g, c.doChores(g, now))
	}
}

func (c *Coordinator) doChores(g *group, now time.Time) error {
	isOver := isDue(g.chores.vacantSince, now.Add(-vacantLifetime))
	if isDue(g.chores.sweepAt, now) {
		if err := c.sweep(g, now); err != nil {
			return err
		}
		isOver = g.vacant()
	}
	if isOver {
		return c.erase(g)
	}
	return c.save(g)
}

func isDue(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

// noteOutcome follows a write that no request answers for, and sets when a failed one
// is tried again.
func (c *Coordinator) noteOutcome(g *group, err error) {
	if err == nil {
		g.chores.backoff = 0
		return
	}
	g.chores.backoff = min(max(2*g.chores.backoff, shortestBackoff), longestBackoff)
	g.chores.retryAt = time.Now().Add(g.chores.backoff)
	c.opts.OnFailure(err)
}

// sweep removes the offsets that have expired, by the rules of KIP-211 and KIP-496.
func (c *Coordinator) sweep(g *group, now time.Time) error {
	retention := c.opts.Retention
	inUse := g.subscriptions()
	next := now.Add(retention)
	var expired []row
	for p, e := range g.offsets.committed {
		end := g.lastUse(e, now).Add(retention)
		if now.Before(end) || inUse(p.Topic) || g.offsets.isHeld(p) {
			next = earliest(next, end)
		} else {
			expired = append(expired, row{Group: g.name, Partition: p})
		}
	}
	if err := c.remove(g, expired); err != nil {
		return err
	}
	// The pause keeps offsets that expire one by one from costing a sweep each.
	pause := min(max(retention/10, expiryGrain), longestSweepPause)
	g.chores.sweepAt = latest(next, now.Add(pause))
	return nil
}

// lastUse returns the time from which an offset's retention counts. One that was stored
// with no time counts from the group's, which is set and stored if there is none.
func (g *group) lastUse(e entry, now time.Time) time.Time {
	if e.Time == 0 && g.since.IsZero() {
		g.since = now
		g.touch(headID)
	}
	committed := time.UnixMilli(e.Time)
	if e.Time == 0 || g.state == empty {
		return latest(committed, g.since)
	}
	return committed
}
