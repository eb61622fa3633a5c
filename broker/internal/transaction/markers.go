package transaction

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// parallelSyncs bounds how many logs of one transaction sync their own segments at once.
const parallelSyncs = 64

// decide records that a transaction commits or aborts, and carries that out.
func (c *Coordinator) decide(s *session, decision txnState) error {
	// Logs that do not sync each append could otherwise lose a part of a commit.
	if decision.Phase == committing {
		targets := c.targets(decision.Partitions)
		syncLogs(targets)
		if _, err := failures(targets); err != nil {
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
	unmarked, err := c.mark(s.Partitions, marker)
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

// A target is one of a transaction's partitions, and how work on it has gone so far.
type target struct {
	partition table.Partition
	log       *log.Log // nil if its topic has been deleted, or it is offline
	err       error
}

func (t *target) isUsable() bool { return t.log != nil && t.err == nil }

func (c *Coordinator) targets(partitions []table.Partition) []target {
	targets := make([]target, len(partitions))
	for i, p := range partitions {
		l, err := c.participants.Log(p)
		targets[i] = target{p, l, err}
	}
	return targets
}

// mark durably appends a marker to the partitions that still exist, and returns those
// that failed with the first error.
func (c *Coordinator) mark(partitions []table.Partition, marker record.Marker) (failed []table.Partition, err error) {
	targets := c.targets(partitions)
	for some := range slices.Chunk(targets, c.participants.MaxPending()) {
		appendMarkers(some, marker)
	}
	syncLogs(targets)
	return failures(targets)
}

// appendMarkers submits all before it waits for any, so that in a volume they share a sync.
func appendMarkers(targets []target, marker record.Marker) {
	pending := make([]*log.Pending, len(targets))
	for i, t := range targets {
		if t.isUsable() {
			pending[i] = t.log.SubmitEndTransaction(marker, txn.SameEpoch)
		}
	}
	for i, p := range pending {
		if p == nil {
			continue
		}
		// A log that knows a later epoch has nothing open for this marker to end.
		if _, err := p.Wait(); !errors.Is(err, txn.ErrProducerFenced) {
			targets[i].err = err
		}
	}
}

func syncLogs(targets []target) {
	var syncs errgroup.Group
	syncs.SetLimit(parallelSyncs)
	for i := range targets {
		if t := &targets[i]; t.isUsable() {
			syncs.Go(func() error {
				t.err = table.Sync(t.log)
				return nil
			})
		}
	}
	_ = syncs.Wait() // The targets have the errors.
}

// failures returns the partitions that have an error, and the first of those.
func failures(targets []target) (failed []table.Partition, err error) {
	for _, t := range targets {
		if t.err != nil {
			failed = append(failed, t.partition)
			err = cmp.Or(err, t.err)
		}
	}
	return failed, err
}
