// Package fetch answers Fetch requests, at a cost that follows what has changed and not
// what is watched.
//
// Every fetch runs in a session (KIP-227), which for a client that wants none lasts for
// the one request. Each partition of a session is due, and is read by the next fetch, or
// else is armed, and becomes due at the next change of its log. That change disarms it, so
// a session that nobody uses costs each log one step in all.
//
// Locks are taken in this order: watches.mu, a log's own, watch.mu, session.mu.
// Sessions.mu is held around none of them.
package fetch

import (
	"container/list"
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/wire"
)

// Limits bound the sessions together, and each response.
type Limits struct {
	Sessions int
	// Memory is an estimate of what the sessions hold, in bytes.
	Memory int64
	// Evictable is how long a session must lie unused before another may take its place,
	// so that too many clients do not keep pushing each other out. Expiry is how long
	// it may at most.
	Evictable, Expiry time.Duration

	// Bytes is Kafka's fetch.max.bytes.
	Bytes int64
	// Parts bounds the partitions that one response has batches of, since each keeps a
	// segment mapped until it is sent, and a process has only so many mappings.
	Parts int
	// Wait bounds how long a client that has gone keeps its connection.
	Wait time.Duration
}

// DefaultLimits are the broker's.
func DefaultLimits() Limits {
	return Limits{
		Sessions: 4096, Memory: 128 << 20, Evictable: 30 * time.Second, Expiry: 10 * time.Minute,
		Bytes: 55 << 20, Parts: 4096, Wait: time.Minute,
	}
}

// The session epochs that ask for a full fetch.
const (
	openingEpoch = 0
	finalEpoch   = -1
)

// Sessions are a broker's fetch sessions. They are safe for concurrent use.
type Sessions struct {
	find    lead.Finder
	code    func(error) int16
	limits  Limits
	watches watches

	mu     sync.Mutex // guards all below, and each session's slot
	byID   map[int32]*session
	idle   list.List // of the sessions that no fetch has, the longest unused first
	memory int64
}

// A slot is a session's place among the others. Its id is 0 if it has none.
type slot struct {
	id, epoch int32
	memory    int64
	idle      *list.Element // nil while a fetch has the session
	lastUsed  time.Time
}

// NewSessions returns sessions that read the logs which find gives them. A client is told
// of an error by its code.
func NewSessions(find lead.Finder, code func(error) int16, limits Limits) *Sessions {
	return &Sessions{find: find, code: code, limits: limits, byID: map[int32]*session{}}
}

// A Reserve waits for room for the records that a fetch is about to read from an object
// store into memory. A fetch calls it at most once, and does not wait for records afterwards.
type Reserve func(ctx context.Context, bytes int64) error

// Fetch waits until there are enough bytes, the time is up or ctx is done. The caller
// closes the response.
//
// A client that claims to be a replica is a consumer like any other, and reads no further
// than the high watermark.
func (ss *Sessions) Fetch(ctx context.Context, req *kmsg.FetchRequest, reserve Reserve) *wire.FetchResponse {
	s, id, refusal := ss.begin(req)
	if refusal != nil {
		return &wire.FetchResponse{FetchResponse: &kmsg.FetchResponse{ErrorCode: refusal.Code}}
	}
	defer ss.release(s)
	x := exchange{sessions: ss, session: s, req: req, reserve: reserve, kept: id != 0}
	resp := x.run(ctx)
	resp.SessionID = id
	return resp
}

// Recheck has the fetches find the leaders of these partitions again, or of all if none is
// named. Call it once the finder gives its new answer. A log that closes needs no call.
func (ss *Sessions) Recheck(partitions ...broker.TopicPartition) { ss.watches.fire(partitions) }

// Expire ends the sessions that have lain unused for too long.
func (ss *Sessions) Expire(now time.Time) {
	ss.mu.Lock()
	ended := ss.evictLocked(now.Add(-ss.limits.Expiry), func() bool { return true })
	ss.mu.Unlock()
	closeAll(ended)
}

func isIncremental(req *kmsg.FetchRequest) bool {
	return req.Version >= 7 && req.SessionEpoch != openingEpoch && req.SessionEpoch != finalEpoch
}

// begin returns the request's session, brought up to date, for the caller alone until it
// is released. The id is 0 if the session ends with this request.
func (ss *Sessions) begin(req *kmsg.FetchRequest) (s *session, id int32, refusal *kerr.Error) {
	if !isIncremental(req) {
		ss.end(req.SessionID)
		s = newSession(&ss.watches, req)
		if req.Version >= 7 && req.SessionEpoch == openingEpoch {
			id = ss.keep(s)
		}
		return s, id, nil
	}
	s, refusal = ss.resume(req)
	if refusal != nil {
		return nil, 0, refusal
	}
	s.update(req)
	s.forget(req)
	if len(s.entries) == 0 {
		ss.end(req.SessionID)
		return s, 0, nil
	}
	if !ss.grow(s) {
		// The client starts again with a full fetch, which gets no session.
		ss.end(req.SessionID)
		ss.release(s)
		return nil, 0, kerr.FetchSessionIDNotFound
	}
	return s, req.SessionID, nil
}

// keep gives a new session an id, or returns 0 if there is no room for it.
func (ss *Sessions) keep(s *session) (id int32) {
	ss.mu.Lock()
	evicted, fits := ss.chargeLocked(s, 1)
	if fits {
		for id == 0 || ss.byID[id] != nil {
			id = rand.Int32()
		}
		s.slot.id, s.slot.epoch = id, 1
		ss.byID[id] = s
	}
	ss.mu.Unlock()
	closeAll(evicted)
	return id
}

// grow reports whether there is room for what a session has become.
func (ss *Sessions) grow(s *session) bool {
	ss.mu.Lock()
	evicted, fits := ss.chargeLocked(s, 0)
	ss.mu.Unlock()
	closeAll(evicted)
	return fits
}

// chargeLocked finds room for a session's memory, and for so many more sessions. A session
// is charged for the most that it ever held, since its maps do not shrink.
func (ss *Sessions) chargeLocked(s *session, newcomers int) (evicted []*session, fits bool) {
	if s.unfit || s.memory > ss.limits.Memory {
		return nil, false
	}
	more := max(s.memory-s.slot.memory, 0)
	crowded := func() bool {
		return len(ss.byID)+newcomers > ss.limits.Sessions || ss.memory+more > ss.limits.Memory
	}
	if crowded() {
		evicted = ss.evictLocked(time.Now().Add(-ss.limits.Evictable), crowded)
	}
	if crowded() {
		return evicted, false
	}
	ss.memory += more
	s.slot.memory += more
	return evicted, true
}

// evictLocked removes sessions that were last used by a time, while that is needed. The
// caller closes them.
func (ss *Sessions) evictLocked(usedBy time.Time, needed func() bool) (evicted []*session) {
	for ss.idle.Len() > 0 && needed() {
		s := ss.idle.Front().Value.(*session)
		if s.slot.lastUsed.After(usedBy) {
			break
		}
		ss.removeLocked(s)
		evicted = append(evicted, s)
	}
	return evicted
}

// removeLocked takes away a session's id. One that a fetch has is charged until it is released.
func (ss *Sessions) removeLocked(s *session) {
	delete(ss.byID, s.slot.id)
	s.slot.id = 0
	if s.slot.idle != nil {
		ss.idle.Remove(s.slot.idle)
		ss.memory -= s.slot.memory
	}
}

// resume takes the session of an incremental fetch.
func (ss *Sessions) resume(req *kmsg.FetchRequest) (*session, *kerr.Error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.byID[req.SessionID]
	switch {
	case s == nil:
		return nil, kerr.FetchSessionIDNotFound
	case s.slot.epoch != req.SessionEpoch || s.slot.idle == nil: // nobody knows an epoch before its answer
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != hasTopicIDs(req):
		return nil, kerr.FetchSessionTopicIDError
	}
	ss.idle.Remove(s.slot.idle)
	s.slot.idle = nil
	s.slot.epoch = s.slot.epoch%math.MaxInt32 + 1
	return s, nil
}

// end ends the session with an id, if there is one. A fetch that has it runs its course.
func (ss *Sessions) end(id int32) {
	ss.mu.Lock()
	s := ss.byID[id]
	idle := s != nil && s.slot.idle != nil
	if s != nil {
		ss.removeLocked(s)
	}
	ss.mu.Unlock()
	if idle {
		s.close()
	}
}

// release puts a session by for its next fetch, or closes it if it has no id.
func (ss *Sessions) release(s *session) {
	ss.mu.Lock()
	kept := s.slot.id != 0
	if kept {
		s.slot.idle, s.slot.lastUsed = ss.idle.PushBack(s), time.Now()
	} else {
		ss.memory -= s.slot.memory
	}
	ss.mu.Unlock()
	if !kept {
		s.close()
	}
}

func closeAll(sessions []*session) {
	for _, s := range sessions {
		s.close()
	}
}
