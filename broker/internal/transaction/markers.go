package transaction

import (
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// parallelLogs bounds how many logs one transaction has syncing at once.
const parallelLogs = 64

// decide records that a transaction commits or aborts, and carries that out.
func (c *Coordinator) decide(s *session, decision txnState) error {
	// Logs that do not sync each append could otherwise lose a part of a commit.
	if decision.Phase == committing {
		if _, err := c.eachLog(decision.Partitions, table.Sync); err != nil {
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
	if s.Phase != committing && s.Phase != aborting {
		return nil
	}
	marker := record.Marker{ProducerID: s.Producer.ID, ProducerEpoch: s.Producer.Epoch, Commit: s.Phase == committing}
	unmarked, err := c.eachLog(s.Partitions, func(l *log.Log) error {
		// A log that knows a later epoch has nothing open for this marker to end.
		if _, err := l.EndTransaction(marker, txn.SameEpoch); err != nil && !errors.Is(err, txn.ErrProducerFenced) {
			return err
		}
		return table.Sync(l)
	})
	// Only the partitions that still lack a marker are kept, so that a retry adds no
	// second marker to the others.
	left := s.txnState
	left.Partitions = unmarked
	c.publish(s, left)
	for _, group := range s.Groups {
		err = errors.Join(err, c.participants.EndOffsets(group, s.id, marker.Commit))
	}
	if err != nil {
		return err
	}
	done := txnState{Producer: s.Producer, Previous: s.Previous, Timeout: s.Timeout, Phase: aborted}
	if marker.Commit {
		done.Phase = committed
	}
	return c.save(s, done)
}

// eachLog visits all the partitions that still exist, and returns those that
// failed with the first error.
func (c *Coordinator) eachLog(partitions []table.Partition, visit func(*log.Log) error) (failed []table.Partition, err error) {
	var visits errgroup.Group
	visits.SetLimit(parallelLogs)
	errs := make([]error, len(partitions))
	for i, p := range partitions {
		visits.Go(func() error {
			var l *log.Log
			l, errs[i] = c.participants.Log(p)
			if l != nil {
				errs[i] = visit(l)
			}
			return errs[i]
		})
	}
	err = visits.Wait()
	for i, p := range partitions {
		if errs[i] != nil {
			failed = append(failed, p)
		}
	}
	return failed, err
}
