package transaction

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
)

const maxTimeout = 15 * time.Minute

// A Protocol is one of Kafka's two for transactions. Each request's version says which
// it follows, so clients of both kinds may take turns on a transactional id.
type Protocol int

const (
	// FirstProtocol has a producer add its partitions and groups before it writes, and
	// keep its epoch from one transaction to the next.
	FirstProtocol Protocol = iota
	// SecondProtocol (KIP-890) adds them as they are written. Every ending raises the
	// epoch, so that a delayed request cannot pass for one of the next transaction.
	SecondProtocol
)

// Init gives a transactional id a new epoch, which fences its earlier producers
// and aborts what they left open. A producer that is only recovering from an
// error says who it was; any other passes nil. If its epoch has been raised
// already, as by an Init whose answer it missed, it gets that epoch.
func (c *Coordinator) Init(id string, timeout time.Duration, was *Producer) (p Producer, err error) {
	err = c.with(id, func(s *session) error {
		if timeout <= 0 || timeout > maxTimeout {
			return kerr.InvalidTransactionTimeout
		}
		if !s.known() {
			was = nil
		}
		// A transaction that is open shows that the answer did arrive.
		if was != nil && *was != s.Producer && (!s.wasBefore(*was) || s.Phase == ongoing) {
			return kerr.ProducerFenced
		}
		if s.Phase == ongoing {
			if err := c.fence(s, was); err != nil {
				return err
			}
		}
		p, err = c.successor(s, was)
		if err != nil {
			return err
		}
		return c.save(s, txnState{Producer: p, Previous: was, Timeout: timeout, Phase: idle})
	})
	return p, err
}

// successor returns the producer that Init hands out.
func (c *Coordinator) successor(s *session, was *Producer) (Producer, error) {
	p := s.Producer
	switch {
	case was != nil && s.wasBefore(*was) && p.Epoch <= lastEpoch:
		return p, nil
	case s.known() && p.Epoch < lastEpoch:
		p.Epoch++
		return p, nil
	}
	return c.NewProducer()
}

// as runs use if p is the id's present producer.
func (c *Coordinator) as(id string, p Producer, use func(*session) error) error {
	return c.with(id, func(s *session) error {
		if err := s.check(p); err != nil {
			return err
		}
		return use(s)
	})
}

// Add puts partitions and groups in the producer's transaction, and begins one
// if none is open. It writes once, or not at all if they are there already.
func (c *Coordinator) Add(id string, p Producer, partitions []table.Partition, groups []string) error {
	return c.as(id, p, func(s *session) error { return c.add(s, partitions, groups) })
}

func (c *Coordinator) add(s *session, partitions []table.Partition, groups []string) error {
	isNew := func(group string) bool { return !slices.Contains(s.Groups, group) }
	if s.Phase == ongoing && len(s.lacking(partitions)) == 0 && !slices.ContainsFunc(groups, isNew) {
		return nil
	}
	next, err := s.extended(partitions, groups)
	if err != nil {
		return err
	}
	return c.save(s, next)
}

// Admit says whether a producer may write to partitions. An error refuses all of them.
// Otherwise the first protocol returns those that are not in the transaction, and the
// second adds them.
//
// The transaction may end before the batches are appended, so [Coordinator.Verify] or
// its like has the last word.
func (c *Coordinator) Admit(id string, p Producer, partitions []table.Partition, protocol Protocol) (absent []table.Partition, err error) {
	// Most requests need nothing added, and do not wait for the write of one that does.
	if st := c.peek(id); c.serving() == nil && st.check(p) == nil && len(st.lacking(partitions)) == 0 {
		return nil, nil
	}
	err = c.with(id, func(s *session) error {
		if s.wasBefore(p) { // whose id is another after the last epoch
			return kerr.ProducerFenced
		}
		if err := s.check(p); err != nil {
			return err
		}
		if protocol == SecondProtocol {
			return c.add(s, partitions, nil)
		}
		absent = s.lacking(partitions)
		return nil
	})
	return absent, err
}

// Verify is [log.Options.VerifyTransaction] for a partition. It refuses a batch
// that would open a transaction which the coordinator would never end.
func (c *Coordinator) Verify(partition table.Partition, p Producer) error {
	if err := c.serving(); err != nil {
		return err
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.byProducer[p.ID]
	if s != nil && p.Epoch != s.Producer.Epoch {
		return kerr.InvalidProducerEpoch
	}
	if s != nil && s.hasPartition(partition) {
		return nil
	}
	return fmt.Errorf("producer %d has not added the partition to a transaction: %w", p.ID, kerr.InvalidTxnState)
}

// Within runs write while the producer's transaction cannot end. The first protocol
// requires the group to be in it, and the second adds the group.
func (c *Coordinator) Within(id string, p Producer, group string, protocol Protocol, write func() error) error {
	return c.as(id, p, func(s *session) error {
		if protocol == FirstProtocol && !slices.Contains(s.Groups, group) {
			return fmt.Errorf("group %q has not been added to a transaction: %w", group, kerr.TransactionAbortable)
		}
		if err := c.add(s, nil, []string{group}); err != nil {
			return err
		}
		return write()
	})
}

// End commits or aborts the producer's transaction. Once every partition has its
// marker, it returns who the producer is from now on. A request that is repeated
// before the next transaction begins succeeds again.
//
// The second protocol also aborts with nothing open, since a write that would open a
// transaction may still be on its way.
func (c *Coordinator) End(id string, p Producer, commit bool, protocol Protocol) (next Producer, err error) {
	err = c.with(id, func(s *session) error {
		err := c.end(s, p, commit, protocol)
		next = s.Producer
		return err
	})
	return next, err
}

func (c *Coordinator) end(s *session, p Producer, commit bool, protocol Protocol) error {
	isRetry := protocol == SecondProtocol && s.Bumped && s.wasBefore(p)
	if !isRetry {
		if err := s.check(p); err != nil {
			return err
		}
		if s.Phase == ongoing || protocol == SecondProtocol && !commit {
			return c.decide(s, s.decision(commit, protocol, time.Now()))
		}
		isRetry = protocol == FirstProtocol
	}
	switch {
	case isRetry && s.Phase == outcome(commit):
		return nil
	case isRetry && protocol == SecondProtocol && s.Phase == aborted:
		// No client commits what it has aborted, so the timeout came first (KAFKA-20785).
		return kerr.ProducerFenced
	}
	return kerr.InvalidTxnState
}

// fence aborts the open transaction at a higher epoch, so that its partitions
// refuse whatever else the producer sends.
func (c *Coordinator) fence(s *session, mayRecover *Producer) error {
	next := s.decision(false, SecondProtocol, time.Now())
	next.Previous = mayRecover
	return c.decide(s, next)
}
