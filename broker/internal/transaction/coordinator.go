// Package transaction hands out producer ids, and coordinates transactions
// across partitions by the first version of Kafka's protocol.
//
// A transaction ends in three steps, each durable before the next: the decision
// goes to the coordinator's log, a marker to every partition, and then a note
// that all is done. The decision is the commit point. Whoever finds one without
// its note writes the markers again, which does no harm.
//
// What a client should be told is a *kerr.Error.
package transaction

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

const (
	maxIDBytes = 1024
	maxTimeout = 15 * time.Minute
	// maxPartitions and maxGroups keep a txnState small enough that its decision can
	// always be stored.
	maxPartitions = 50_000
	maxGroups     = 100
	// idleExpiry is how long an unused transactional id is remembered.
	idleExpiry = 7 * 24 * time.Hour
)

// A Producer is a producer id at one of its epochs.
type Producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// Participants are what transactions write to.
type Participants interface {
	// Log returns a partition's log, or nil if its topic has been deleted.
	Log(p table.Partition) (*log.Log, error)
	// MaxPending returns how many logs may have a marker under way at once.
	MaxPending() int
	// EndOffsets durably applies or drops the offsets that a transaction has
	// committed for a group. It may be called again.
	EndOffsets(group, transactionalID string, commit bool) error
}

type phase string

const (
	idle       phase = "idle"
	ongoing    phase = "ongoing"
	committing phase = "committing"
	aborting   phase = "aborting"
	committed  phase = "committed"
	aborted    phase = "aborted"
)

// A txnState is all that is stored about a transactional id. It is replaced
// whole, and its slices are never changed.
type txnState struct {
	Producer Producer `json:"producer"`
	// Previous, unless nil, is an earlier producer that Init still accepts. No other
	// producer fenced it: its transaction timed out, or it missed the answer to its own
	// Init.
	Previous   *Producer         `json:"previous,omitempty"`
	Timeout    time.Duration     `json:"timeout_ns,omitempty"`
	Phase      phase             `json:"phase,omitempty"`
	Since      time.Time         `json:"since,omitzero"`       // when the phase began
	Partitions []table.Partition `json:"partitions,omitempty"` // sorted
	Groups     []string          `json:"groups,omitempty"`     // sorted
}

// A session is one transactional id. Its lock orders the id's requests, and is
// held across their I/O.
type session struct {
	mu       sync.Mutex
	id       string
	dropped  bool
	txnState // written under both this lock and the coordinator's
}

func (s *session) known() bool { return s.Phase != "" }

// A Coordinator is safe for concurrent use.
type Coordinator struct {
	table.Storage
	table        *table.Table[string, txnState]
	participants Participants
	ids          idSource

	// A partition's writer takes mu to verify a batch, so it is never held
	// during I/O or while waiting for a session.
	mu         sync.RWMutex
	sessions   map[string]*session
	byProducer map[int64]*session
}

// Open loads the coordinator's log, which it creates if need be. That
// log is always synced. [Coordinator.Expire] finishes what a crash interrupted, and
// closing leaves open transactions open. If the table stays offline, every request
// fails until it has been reopened.
func Open(opener table.Opener, opts log.Options, participants Participants) (*Coordinator, error) {
	opts.Sync = log.SyncAlways
	c := &Coordinator{participants: participants, sessions: map[string]*session{}, byProducer: map[int64]*session{}}
	t, err := table.OpenOrOffline(opener, opts, tableOwner{Coordinator: c})
	if err != nil {
		return nil, err
	}
	c.Storage = t
	c.table = t
	return c, nil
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
	if err := c.table.Loaded(); err != nil {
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
	}
	s.txnState = next
	if s.known() {
		c.byProducer[s.Producer.ID] = s
	}
}

// Verify is [log.Options.VerifyTransaction] for a partition. It refuses a batch
// that would open a transaction which the coordinator would never end.
func (c *Coordinator) Verify(partition table.Partition, p Producer) error {
	if err := c.table.Loaded(); err != nil {
		return err
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.byProducer[p.ID]
	if s != nil && p.Epoch != s.Producer.Epoch {
		return kerr.InvalidProducerEpoch
	}
	if s != nil && s.Phase == ongoing {
		if _, added := slices.BinarySearchFunc(s.Partitions, partition, table.Partition.Compare); added {
			return nil
		}
	}
	return fmt.Errorf("producer %d has not added the partition to a transaction: %w", p.ID, kerr.InvalidTxnState)
}

// Expire carries out the decisions that a crash or an error interrupted, aborts
// the transactions whose time has run out, and forgets idle ids. Call it often.
func (c *Coordinator) Expire(now time.Time) error {
	var due []string
	c.mu.RLock()
	for id, s := range c.sessions {
		if s.due(now) {
			due = append(due, id)
		}
	}
	c.mu.RUnlock()
	var errs []error
	for _, id := range due {
		if err := c.with(id, func(s *session) error { return c.expire(s, now) }); err != nil {
			errs = append(errs, fmt.Errorf("transaction %q: %w", id, err))
		}
	}
	return errors.Join(errs...)
}

func (st *txnState) due(now time.Time) bool {
	switch st.Phase {
	case ongoing:
		return now.Sub(st.Since) > st.Timeout
	case committing, aborting:
		return true
	case idle, committed, aborted:
		return now.Sub(st.Since) > idleExpiry
	}
	return false
}

func (c *Coordinator) expire(s *session, now time.Time) error {
	switch {
	case !s.due(now):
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
