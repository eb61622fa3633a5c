// Package transaction hands out producer ids, and coordinates transactions
// across partitions by both of Kafka's protocols. It reaches the partitions and the
// groups only through [Participants].
//
// A transaction ends in three steps, each durable before the next: the decision
// goes to the coordinator's log, a marker to every partition, and then a note
// that all is done. The decision is the commit point. Whoever finds one without
// its note writes the markers again, which does no harm.
//
// Nothing is shown or acted on before its write has succeeded. A write that failed
// may still be found by a successor, so every state is one that is safe to reach
// without its client being told.
//
// What a client should be told is a *kerr.Error.
package transaction

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

const maxIDBytes = 1024

// Options say what a coordinator works with.
type Options struct {
	// Log is for the coordinator's own log, which is always synced.
	Log          log.Options
	Participants Participants
	// Epoch goes into the markers, so that partitions refuse those of a coordinator
	// which has been replaced by one with a higher epoch.
	Epoch int32
	// IDs, unless nil, supplies the producer ids. Otherwise the coordinator reserves
	// them in its own log, and must be the only one.
	IDs *IDs
}

// A session is one transactional id. Its lock orders the id's requests, and is
// held across their I/O.
type session struct {
	mu      sync.Mutex
	id      string
	dropped bool

	// These two are written under both this lock and the coordinator's.
	txnState
	due time.Time

	position int // in the schedule, under the coordinator's lock
}

// A Coordinator is safe for concurrent use.
type Coordinator struct {
	table.Storage
	table        *table.Table[string, txnState]
	participants Participants
	epoch        int32
	ids          *IDs
	reserved     reservation
	closed       atomic.Bool

	// A partition's writer takes mu to verify a batch, so it is never held
	// during I/O or while waiting for a session.
	mu       sync.RWMutex
	sessions map[string]*session
	// byProducer and schedule have exactly the sessions that are known.
	byProducer map[int64]*session
	schedule   schedule
}

// Open loads the coordinator's log, which it creates if need be.
// [Coordinator.Expire] finishes what a predecessor left undone. If the table stays
// offline, every request fails until it has been reopened.
func Open(home table.Home, opts Options) (*Coordinator, error) {
	c := &Coordinator{
		participants: opts.Participants, epoch: opts.Epoch, ids: opts.IDs,
		sessions: map[string]*session{}, byProducer: map[int64]*session{},
	}
	if c.ids == nil {
		c.ids = NewIDs(c.reserve)
	}
	opts.Log.Sync = log.SyncAlways
	t, err := table.OpenOrOffline(home, opts.Log, tableOwner{Coordinator: c})
	if err != nil {
		return nil, err
	}
	c.Storage = t
	c.table = t
	return c, nil
}

// Close leaves open transactions open, for a successor. Requests may be under way, and
// later ones get NOT_COORDINATOR.
func (c *Coordinator) Close() error {
	c.closed.Store(true)
	return c.table.Close()
}

// serving returns an error unless the states in memory are the current ones.
func (c *Coordinator) serving() error {
	if c.closed.Load() {
		return kerr.NotCoordinator
	}
	return c.table.Loaded()
}

// peek returns an id's state without waiting for its session.
func (c *Coordinator) peek(id string) txnState {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.sessions[id]; s != nil {
		return s.txnState
	}
	return txnState{}
}

func (c *Coordinator) find(id string) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[id]
	if s == nil {
		s = &session{id: id}
		c.sessions[id] = s
	}
	return s
}

// lock returns a session with its lock held. A session that was dropped during the
// wait is no longer in the map, so it is looked up again.
func (c *Coordinator) lock(id string) *session {
	for {
		s := c.find(id)
		s.mu.Lock()
		if !s.dropped {
			return s
		}
		s.mu.Unlock()
	}
}

// with runs use under the session's lock, once any decision has been carried out.
func (c *Coordinator) with(id string, use func(*session) error) error {
	if id == "" || len(id) > maxIDBytes || !utf8.ValidString(id) {
		return fmt.Errorf("a transactional id is 1 to %d bytes of UTF-8: %w", maxIDBytes, kerr.InvalidRequest)
	}
	if err := c.serving(); err != nil {
		return err
	}
	s := c.lock(id)
	defer s.mu.Unlock()
	if err := c.finish(s); err != nil {
		return err
	}
	err := use(s)
	if !s.known() {
		c.mu.Lock()
		defer c.mu.Unlock()
		s.dropped = true
		delete(c.sessions, id)
	}
	return err
}

// save makes next the session's state, durably.
func (c *Coordinator) save(s *session, next txnState) error {
	if next.Phase != s.Phase || next.Producer != s.Producer {
		next.Since = time.Now()
	}
	if err := c.table.Write(map[string]*txnState{s.id: &next}); err != nil {
		return err
	}
	c.publish(s, next)
	return nil
}

func (c *Coordinator) publish(s *session, next txnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.known() {
		delete(c.byProducer, s.Producer.ID)
		c.schedule.remove(s)
	}
	s.txnState = next
	if s.known() {
		c.byProducer[s.Producer.ID] = s
		c.schedule.add(s)
	}
}
