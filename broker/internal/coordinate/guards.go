package coordinate

import (
	"cmp"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
)

// guardLifetime is how long a producer is remembered. No transaction lasts as long, nor does a request.
const guardLifetime = 2 * transaction.MaxTimeout

// guards keep a batch from opening a transaction that nobody would end (KIP-890). A log asks under
// its lock, where no other node can be called. So a leader posts a guard, asks the coordinator, and
// then appends. A marker voids the guard, whenever it comes in between.
type guards struct {
	mu        sync.Mutex // is taken under the locks of logs
	producers map[int64]*producer
	sweptAt   time.Time
	// coordinatorEpoch is the greatest of any marker.
	coordinatorEpoch int32
}

type producer struct {
	// marking is held while markers are submitted, so that they go in the order of their requests.
	marking sync.Mutex
	marked  serial

	// These belong to the lock of the guards.
	usedAt time.Time
	guards map[table.Partition]*guard
}

type guard struct {
	occasion
	isVerified bool
}

// An occasion is what a guard was posted for. It holds for no other, since its transaction may have
// ended with no marker here: under another leader, or while the topic was deleted.
type occasion struct {
	producerEpoch int16
	leaderEpoch   int32
	topicID       broker.ID
}

// A serial orders the requests for markers, over all coordinators.
type serial struct {
	CoordinatorEpoch int32
	Number           uint64
}

func (s serial) compare(other serial) int {
	return cmp.Or(cmp.Compare(s.CoordinatorEpoch, other.CoordinatorEpoch), cmp.Compare(s.Number, other.Number))
}

func (g *guards) producerLocked(id int64) *producer {
	now := time.Now()
	if now.Sub(g.sweptAt) > guardLifetime {
		g.sweptAt = now
		maps.DeleteFunc(g.producers, func(_ int64, p *producer) bool { return now.Sub(p.usedAt) > guardLifetime })
	}
	if g.producers == nil {
		g.producers = map[int64]*producer{}
	}
	p := g.producers[id]
	if p == nil {
		p = &producer{guards: map[table.Partition]*guard{}}
		g.producers[id] = p
	}
	p.usedAt = now
	return p
}

// post returns the guards that the coordinator has yet to be asked about.
func (g *guards) post(sender transaction.Producer, leaderEpochs map[table.Partition]int32, topicID func(name string) broker.ID) map[table.Partition]*guard {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.producerLocked(sender.ID)
	var unverified map[table.Partition]*guard
	for partition, leaderEpoch := range leaderEpochs {
		posted, now := p.guards[partition], occasion{sender.Epoch, leaderEpoch, topicID(partition.Topic)}
		if posted != nil && posted.occasion == now {
			if posted.isVerified {
				continue
			}
		} else {
			posted = &guard{occasion: now}
			p.guards[partition] = posted
		}
		if unverified == nil {
			unverified = map[table.Partition]*guard{}
		}
		unverified[partition] = posted
	}
	return unverified
}

// latestCoordinator returns an epoch that is at least that of every marker which came before the
// guards that are posted now.
func (g *guards) latestCoordinator() int32 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.coordinatorEpoch
}

// settle takes the coordinator's answer. A guard that has been voided meanwhile stays so.
func (g *guards) settle(id int64, asked map[table.Partition]*guard, isAllowed func(table.Partition) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.producerLocked(id)
	for partition, posted := range asked {
		posted.isVerified = posted.isVerified || isAllowed(partition)
		if !posted.isVerified && p.guards[partition] == posted {
			delete(p.guards, partition)
		}
	}
	// Anyone can name any producer id, so one that has got nowhere takes no memory.
	if len(p.guards) == 0 && p.marking.TryLock() {
		defer p.marking.Unlock()
		if p.marked == (serial{}) {
			delete(g.producers, id)
		}
	}
}

// errUnguarded has a code that producers retry, which asks the coordinator again.
var errUnguarded = fmt.Errorf("the transaction has changed since the coordinator was asked: %w", kerr.NotEnoughReplicas)

func (g *guards) verify(partition table.Partition, sender transaction.Producer) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if p := g.producers[sender.ID]; p != nil {
		if posted := p.guards[partition]; posted != nil && posted.isVerified && posted.producerEpoch == sender.Epoch {
			return nil
		}
	}
	return errUnguarded
}

// mark voids a producer's guards and runs submit, unless a later request has done so. The coordinator
// has then given up on this one, whose marker might end the producer's next transaction.
func (g *guards) mark(id int64, request serial, partitions []table.Partition, submit func()) {
	p := g.lockForMarking(id)
	defer p.marking.Unlock()
	if request.compare(p.marked) <= 0 {
		return
	}
	p.marked = request
	g.mu.Lock()
	g.coordinatorEpoch = max(g.coordinatorEpoch, request.CoordinatorEpoch)
	for _, partition := range partitions {
		delete(p.guards, partition)
	}
	g.mu.Unlock()
	submit()
}

func (g *guards) lockForMarking(id int64) *producer {
	for {
		g.mu.Lock()
		p := g.producerLocked(id)
		g.mu.Unlock()
		p.marking.Lock()
		g.mu.Lock()
		isCurrent := g.producers[id] == p
		g.mu.Unlock()
		if isCurrent {
			return p
		}
		p.marking.Unlock()
	}
}
