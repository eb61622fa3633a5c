package transaction

import (
	"errors"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// Participants are what transactions write to, wherever that is. Each call may be
// repeated, and passes over a partition whose topic has been deleted. Calls for
// different transactions come at once.
type Participants interface {
	// Sync makes durable all that the partitions hold.
	Sync(partitions []table.Partition) error
	// Mark durably appends a marker to the partitions. It returns those that failed,
	// in their order, and an error if there are any.
	Mark(partitions []table.Partition, marker record.Marker, style txn.MarkerStyle) (failed []table.Partition, err error)
	// EndOffsets durably applies or drops, as the marker says, the offsets that a
	// transaction has committed for a group.
	EndOffsets(group, transactionalID string, marker record.Marker) error
}

// decide records that a transaction commits or aborts, and carries that out.
func (c *Coordinator) decide(s *session, decision txnState) error {
	if len(decision.Partitions) == 0 && len(decision.Groups) == 0 {
		return c.complete(s, decision)
	}
	// Logs that do not sync each append could otherwise lose a part of a commit.
	if decision.Phase == committing {
		if err := c.participants.Sync(decision.Partitions); err != nil {
			return err
		}
	}
	if err := c.save(s, decision); err != nil {
		return err
	}
	return c.finish(s)
}

// finish carries out the session's decision, if it has one.
func (c *Coordinator) finish(s *session) error {
	if !s.isDecided() {
		return nil
	}
	marker := record.Marker{ProducerID: s.Producer.ID, ProducerEpoch: s.Producer.Epoch, CoordinatorEpoch: c.epoch, Commit: s.Phase == committing}
	style := txn.SameEpoch
	if s.Bumped {
		style = txn.BumpedEpoch
	}
	unmarked, err := c.participants.Mark(s.Partitions, marker, style)
	// Only the partitions that still lack a marker are kept, so that a retry adds no
	// second marker to the others.
	left := s.txnState
	left.Partitions = unmarked
	c.publish(s, left)
	for _, group := range s.Groups {
		err = errors.Join(err, c.participants.EndOffsets(group, s.id, marker))
	}
	if err != nil {
		return err
	}
	return c.complete(s, left)
}

// complete notes that a decision has been carried out. If its markers have taken the
// producer id's highest epoch, the transactional id goes on with a new producer id.
func (c *Coordinator) complete(s *session, decision txnState) error {
	done := decision.completed()
	if done.Producer.Epoch > lastEpoch {
		p, err := c.NewProducer()
		if err != nil {
			return err
		}
		done.Producer = p
	}
	return c.save(s, done)
}
