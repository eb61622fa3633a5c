package kafka

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/broker/internal/coordinate"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// parallelSyncs bounds how many logs of one transaction sync their own segments at once.
const parallelSyncs = 64

// participants implements [transaction.Participants] for this node's logs and groups.
type participants struct {
	*Node
	*coordinate.Coordinators
}

func (n participants) Sync(partitions []table.Partition) error {
	targets := n.targets(partitions)
	syncTargets(targets)
	_, err := failedTargets(targets)
	return err
}

func (n participants) Mark(partitions []table.Partition, marker record.Marker, style txn.MarkerStyle) (failed []table.Partition, err error) {
	targets := n.targets(partitions)
	for some := range slices.Chunk(targets, n.maxPending()) {
		appendMarkers(some, marker, style)
	}
	syncTargets(targets)
	return failedTargets(targets)
}

// A target is one of a transaction's partitions, and how work on it has gone so far.
type target struct {
	partition table.Partition
	log       *log.Log // nil if its topic has been deleted, or it is offline
	err       error
}

func (t *target) isUsable() bool { return t.log != nil && t.err == nil }

func (n participants) targets(partitions []table.Partition) []target {
	targets := make([]target, len(partitions))
	for i, p := range partitions {
		l, err := n.catalog.Log(p.Topic, p.Index)
		if isGone(err) {
			err = nil
		}
		targets[i] = target{p, l, err}
	}
	return targets
}

// appendMarkers submits all before it waits for any, so that in a volume they share a sync.
func appendMarkers(targets []target, marker record.Marker, style txn.MarkerStyle) {
	pending := make([]*log.Pending, len(targets))
	for i, t := range targets {
		if t.isUsable() {
			pending[i] = t.log.SubmitEndTransaction(marker, style)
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

func syncTargets(targets []target) {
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

// failedTargets returns the partitions that have an error, and the first of those.
func failedTargets(targets []target) (failed []table.Partition, err error) {
	for _, t := range targets {
		if t.err != nil {
			failed = append(failed, t.partition)
			err = cmp.Or(err, t.err)
		}
	}
	return failed, err
}
