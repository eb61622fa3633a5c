package fetch

import (
	"cmp"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/log"
)

// What a session is charged, in bytes: a little more than the structures take with their
// places in maps and lists. The watches are not charged, since a log has only one.
const (
	sessionMemory = 1024
	topicMemory   = 192 // and its name
	entryMemory   = 192
)

// maxTopicName is the longest name that a topic can have.
const maxTopicName = 249

// A session is the partitions that a client fetches. It belongs to one fetch at a time,
// but for its slot and what mu guards.
type session struct {
	slot    slot
	watches *watches
	byID    bool // it never changes

	isolation log.Isolation
	topics    map[lead.Topic]*topic
	entries   map[key]*entry
	due       []*entry
	turns     uint64
	memory    int64
	// unfit says that it has an impossibly long name, which responses would repeat.
	unfit bool

	// wake has a value whenever fired has any, and perhaps when it has none.
	wake  chan struct{}
	mu    sync.Mutex
	fired []*entry
}

// A topic is shared by its entries, so that its name is kept and hashed once.
type topic struct {
	lead.Topic
	entries int
}

type key struct {
	topic     *topic
	partition int32
}

// An entry is a partition of a session.
type entry struct {
	key
	session *session

	// What the client last asked for.
	offset                           int64
	maxBytes, leaderEpoch, lastEpoch int32
	// What it was last told. The high watermark is -1 at first and after an error.
	highWatermark, logStart int64

	// turn orders the entries in a response. One that gets records goes to the back.
	turn uint64
	due  bool
	// starved says that it is due only because the last response had no room for its records.
	starved   bool
	forgotten bool

	watch *watch
	// armedAt is its index in watch.armed, or -1. The watch's lock guards it.
	armedAt int
}

func hasTopicIDs(req *kmsg.FetchRequest) bool { return req.Version >= 13 }

// Isolation returns the level that a request's number stands for. None reads past the high
// watermark.
func Isolation(level int8) log.Isolation {
	if level == 1 {
		return log.ReadCommitted
	}
	return log.ReadUncommitted
}

func newSession(w *watches, req *kmsg.FetchRequest) *session {
	partitions := 0
	for _, t := range req.Topics {
		partitions += len(t.Partitions)
	}
	s := &session{
		watches: w, byID: hasTopicIDs(req), memory: sessionMemory, wake: make(chan struct{}, 1),
		topics: map[lead.Topic]*topic{}, entries: make(map[key]*entry, partitions), due: make([]*entry, 0, partitions),
	}
	s.update(req)
	if len(s.entries) < partitions {
		// The room that was made for the repeated ones stays.
		s.memory += int64(partitions-len(s.entries)) * entryMemory
	}
	return s
}

// update takes in the partitions that a request lists. Of two listings of one the later holds.
func (s *session) update(req *kmsg.FetchRequest) {
	if isolation := Isolation(req.IsolationLevel); isolation != s.isolation {
		s.isolation = isolation
		for _, e := range s.entries {
			s.makeDue(e)
		}
	}
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic := s.topic(lead.Topic{Name: t.Topic, ID: t.TopicID, ByID: s.byID})
		for i := range t.Partitions {
			p := &t.Partitions[i]
			e := s.entry(key{topic, p.Partition})
			e.offset, e.maxBytes = p.FetchOffset, p.PartitionMaxBytes
			e.leaderEpoch, e.lastEpoch = max(p.CurrentLeaderEpoch, lead.NoEpoch), max(p.LastFetchedEpoch, lead.NoEpoch)
			s.makeDue(e)
		}
	}
}

// topic finds or adds one.
func (s *session) topic(name lead.Topic) *topic {
	t := s.topics[name]
	if t == nil {
		t = &topic{Topic: name}
		s.topics[name] = t
		s.memory += t.memory()
		s.unfit = s.unfit || len(name.Name) > maxTopicName
	}
	return t
}

func (t *topic) memory() int64 { return topicMemory + int64(len(t.Name)) }

// entry finds or adds one.
func (s *session) entry(k key) *entry {
	e := s.entries[k]
	if e == nil {
		e = &entry{key: k, session: s, highWatermark: -1, turn: s.nextTurn(), armedAt: -1}
		s.entries[k] = e
		k.topic.entries++
		s.memory += entryMemory
	}
	return e
}

func (s *session) nextTurn() uint64 {
	s.turns++
	return s.turns
}

// forget drops the partitions that a request wants no more of.
func (s *session) forget(req *kmsg.FetchRequest) {
	for _, t := range req.ForgottenTopics {
		topic := s.topics[lead.Topic{Name: t.Topic, ID: t.TopicID, ByID: s.byID}]
		if topic == nil {
			continue
		}
		for _, p := range t.Partitions {
			if e := s.entries[key{topic, p}]; e != nil {
				s.drop(e)
			}
		}
	}
}

func (s *session) drop(e *entry) {
	s.watches.leave(e)
	e.forgotten = true
	delete(s.entries, e.key)
	s.memory -= entryMemory
	e.topic.entries--
	if e.topic.entries == 0 {
		delete(s.topics, e.topic.Topic)
		s.memory -= e.topic.memory()
	}
}

func (s *session) close() {
	for _, e := range s.entries {
		s.watches.leave(e)
	}
}

func (s *session) makeDue(e *entry) {
	e.starved = false
	if !e.due {
		e.due = true
		s.due = append(s.due, e)
	}
}

// fire notes that an entry's partition may have changed. Any goroutine may call it.
func (s *session) fire(e *entry) {
	s.mu.Lock()
	s.fired = append(s.fired, e)
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// takeFired makes the entries due that have fired since the last call, and returns them.
func (s *session) takeFired() []*entry {
	s.mu.Lock()
	fired := s.fired
	s.fired = nil
	s.mu.Unlock()
	fired = slices.DeleteFunc(fired, isForgotten)
	for _, e := range fired {
		s.makeDue(e)
	}
	return fired
}

// dueInTurn returns the entries that a fetch must read, in order.
func (s *session) dueInTurn() []*entry {
	s.takeFired()
	s.due = slices.DeleteFunc(s.due, isForgotten)
	slices.SortFunc(s.due, func(a, b *entry) int { return cmp.Compare(a.turn, b.turn) })
	return s.due
}

// dropSettled shortens the list to the entries that are still due.
func (s *session) dropSettled() {
	s.due = slices.DeleteFunc(s.due, func(e *entry) bool { return !e.due })
}

func isForgotten(e *entry) bool { return e.forgotten }
