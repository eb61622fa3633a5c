package transaction

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
)

// lastEpoch is the highest that a producer gets, which leaves one to fence it with.
const lastEpoch = math.MaxInt16 - 1

// Init gives a transactional id a new epoch, which fences its earlier producers
// and aborts what they left open. A producer that is only recovering from an
// error says who it was; any other passes nil.
func (c *Coordinator) Init(id string, timeout time.Duration, was *Producer) (p Producer, err error) {
	if timeout <= 0 || timeout > maxTimeout {
		return p, kerr.InvalidTransactionTimeout
	}
	err = c.with(id, func(s *session) error {
		if was != nil && s.known() && *was != s.Producer && (s.Previous == nil || *was != *s.Previous) {
			return kerr.ProducerFenced
		}
		if s.Phase == ongoing {
			if err := c.fence(s, was); err != nil {
				return err
			}
		}
		p = s.Producer
		if s.known() && p.Epoch < lastEpoch {
			p.Epoch++
		} else {
			p, err = c.NewProducer()
			if err != nil {
				return err
			}
		}
		return c.save(s, txnState{Producer: p, Previous: was, Timeout: timeout, Phase: idle})
	})
	return p, err
}

// as runs use if p is the id's present producer.
func (c *Coordinator) as(id string, p Producer, use func(*session) error) error {
	return c.with(id, func(s *session) error {
		switch {
		case !s.known() || p.ID != s.Producer.ID:
			return kerr.InvalidProducerIDMapping
		case s.Previous != nil && p == *s.Previous:
			// The producer can recover from this error by calling Init.
			return kerr.InvalidProducerEpoch
		case p.Epoch != s.Producer.Epoch || p.Epoch > lastEpoch:
			return kerr.ProducerFenced
		}
		return use(s)
	})
}

// Add puts partitions and groups in the producer's transaction, and begins one
// if none is open.
func (c *Coordinator) Add(id string, p Producer, partitions []table.Partition, groups []string) error {
	return c.as(id, p, func(s *session) error {
		next := s.txnState
		next.Phase = ongoing
		next.Previous = nil
		next.Partitions = union(s.Partitions, partitions, table.Partition.Compare)
		next.Groups = union(s.Groups, groups, cmp.Compare)
		if len(next.Partitions) > maxPartitions || len(next.Groups) > maxGroups {
			return fmt.Errorf("a transaction has at most %d partitions and %d groups: %w", maxPartitions, maxGroups, kerr.InvalidRequest)
		}
		return c.save(s, next)
	})
}

// Within runs write while the producer's transaction, which must have the group
// in it, cannot end.
func (c *Coordinator) Within(id string, p Producer, group string, write func() error) error {
	return c.as(id, p, func(s *session) error {
		if !slices.Contains(s.Groups, group) {
			return fmt.Errorf("group %q has not been added to a transaction: %w", group, kerr.InvalidTxnState)
		}
		return write()
	})
}

// End commits or aborts the producer's transaction, and returns once every
// partition has its marker. A request that is repeated succeeds again.
func (c *Coordinator) End(id string, p Producer, commit bool) error {
	decision, outcome := aborting, aborted
	if commit {
		decision = committing
		outcome = committed
	}
	return c.as(id, p, func(s *session) error {
		switch s.Phase {
		case outcome:
			return nil
		case ongoing:
			next := s.txnState
			next.Phase = decision
			return c.decide(s, next)
		default:
			return kerr.InvalidTxnState
		}
	})
}

// fence aborts the open transaction at a higher epoch, so that its partitions
// refuse whatever else the producer sends.
func (c *Coordinator) fence(s *session, mayRecover *Producer) error {
	next := s.txnState
	next.Phase = aborting
	next.Previous = mayRecover
	next.Producer.Epoch++
	return c.decide(s, next)
}

func union[T comparable](a, b []T, compare func(T, T) int) []T {
	all := slices.Concat(a, b)
	slices.SortFunc(all, compare)
	return slices.Compact(all)
}
