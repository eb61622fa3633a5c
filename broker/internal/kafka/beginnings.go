package kafka

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/record"
)

const (
	// A beginning is remembered for at least beginningLifetime, unless maxBeginnings come after it.
	// Only the requests that were sent before its answer arrived need it.
	beginningLifetime = time.Minute
	maxBeginnings     = 1 << 16
)

// beginnings has the producers that have lately sent a partition their batch with sequence 0.
//
// A log takes any sequence from a producer that it does not know, since it may have forgotten that
// one. So if the first batch is refused, as by a node that is about to lead, the next in the
// pipeline would be stored, and the first never (KAFKA-19880). A producer that has only just
// begun cannot have been forgotten, and its log must know it or refuse it.
//
// The zero value is empty. It is safe for concurrent use.
type beginnings struct {
	mu sync.Mutex
	// Hashes keep the size apart from the names that clients send. The newer set began at turnedAt.
	newer, older set[uint64]
	turnedAt     time.Time
}

type beginning struct {
	topic         lead.Topic
	partition     int32
	producerID    int64
	producerEpoch int16
}

var beginningSeed = maphash.MakeSeed()

// see takes a batch that has not been checked, and reports whether it follows a first one.
func (b *beginnings) see(topic lead.Topic, partition int32, batch record.Batch) bool {
	if len(batch) < record.HeaderSize || batch.Magic() < 2 || batch.ProducerID() < 0 {
		return false
	}
	key := maphash.Comparable(beginningSeed, beginning{topic, partition, batch.ProducerID(), batch.ProducerEpoch()})
	return b.seeAt(time.Now(), key, batch.BaseSequence() == 0)
}

func (b *beginnings) seeAt(now time.Time, key uint64, isFirst bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch age := now.Sub(b.turnedAt); {
	case age > 2*beginningLifetime:
		b.older, b.newer, b.turnedAt = nil, set[uint64]{}, now
	case age > beginningLifetime || len(b.newer) == maxBeginnings:
		b.older, b.newer, b.turnedAt = b.newer, set[uint64]{}, now
	}
	if isFirst {
		b.newer.add(key)
		return false
	}
	return b.newer.has(key) || b.older.has(key)
}
