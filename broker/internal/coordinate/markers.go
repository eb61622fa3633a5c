package coordinate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

const (
	// markTimeout is how long one attempt to end a transaction waits for its partitions. Later ones
	// go on with those that are left.
	markTimeout = 6 * time.Second
	// maxMarkers bounds those of one call.
	maxMarkers = 4096
)

// markCall returns, for each place, whether its marker is committed.
const markCall = link.Method[markRequest, []bool]("mark")

type markRequest struct {
	Number uint64
	Marker record.Marker
	Style  txn.MarkerStyle
	Places []place
}

// A place is a partition in one leader epoch. A later leader knows nothing of the requests that
// came after this one, and so must not take it.
type place struct {
	control.PartitionID
	LeaderEpoch int32
}

func (p place) partition() table.Partition { return table.Partition{Topic: p.Topic, Index: p.Index} }

func (p place) topicPartition() broker.TopicPartition {
	return broker.TopicPartition{Topic: p.Topic, Partition: p.Index}
}

// Sync implements [transaction.Participants]. A transaction's batch is synced by every replica in
// sync before it is acknowledged, so there is nothing to do.
func (*term) Sync([]table.Partition) error { return nil }

// Mark implements [transaction.Participants].
func (t *term) Mark(partitions []table.Partition, marker record.Marker, style txn.MarkerStyle) (failed []table.Partition, err error) {
	ctx, cancel := context.WithTimeout(t.ctx, markTimeout)
	defer cancel()
	left := slices.Clone(partitions)
	for {
		marked := t.markOnce(ctx, left, markRequest{Marker: marker, Style: style})
		left = slices.DeleteFunc(left, func(p table.Partition) bool { return marked[p] })
		if len(left) == 0 {
			return nil, nil
		}
		if pause.For(ctx, retryDelay) != nil {
			return left, fmt.Errorf("%s-%d has not taken its marker: %w", left[0].Topic, left[0].Index, kerr.CoordinatorNotAvailable)
		}
	}
}

// markOnce asks each leader once, and returns the partitions that need no marker any more.
func (t *term) markOnce(ctx context.Context, partitions []table.Partition, req markRequest) map[table.Partition]bool {
	byLeader, marked := t.findLeaders(ctx, partitions)
	var leaders sync.WaitGroup
	var mu sync.Mutex
	for leader, places := range byLeader {
		leaders.Go(func() {
			req := req
			for req.Places = range slices.Chunk(places, maxMarkers) {
				req.Number = t.office.serial.Add(1)
				// The next term may have the same epoch. A number that was taken before this one ended
				// is below all of that one's, and a later number would pass for news.
				if t.ctx.Err() != nil {
					return
				}
				committed, _ := t.office.callLeader(ctx, leader, req) // The next round asks again.
				mu.Lock()
				for i, isCommitted := range committed {
					marked[req.Places[i].partition()] = isCommitted
				}
				mu.Unlock()
			}
		})
	}
	leaders.Wait()
	return marked
}

// callLeader gives up on a node as soon as that is down, since it may never answer.
func (o *Office) callLeader(ctx context.Context, leader int32, req markRequest) ([]bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		_, _ = o.Member.Quorum().Await(ctx, func(image *control.Image) bool { return !image.IsUp(leader) })
	}()
	return markCall.Call(ctx, o.Member.Link(), leader, req)
}

// findLeaders takes a partition for deleted only by an image that has every topic made so far.
func (t *term) findLeaders(ctx context.Context, partitions []table.Partition) (byLeader map[int32][]place, deleted map[table.Partition]bool) {
	image, isLatest := t.office.Member.Image(), false
	if slices.ContainsFunc(partitions, func(p table.Partition) bool {
		_, _, err := cluster.Partition(image, p.Topic, p.Index)
		return err != nil
	}) {
		if latest, err := t.office.Member.Quorum().Sync(ctx); err == nil {
			image, isLatest = latest, true
		}
	}
	byLeader, deleted = map[int32][]place{}, map[table.Partition]bool{}
	for _, partition := range partitions {
		id, p, err := cluster.Partition(image, partition.Topic, partition.Index)
		if err != nil {
			deleted[partition] = isLatest
		} else if p.Leader != replica.None {
			byLeader[p.Leader] = append(byLeader[p.Leader], place{id, p.Epoch})
		}
	}
	return byLeader, deleted
}

// markHere submits all before it waits for any, so that they share a sync.
func (o *Office) markHere(ctx context.Context, _ link.Identity, req markRequest) ([]bool, error) {
	partitions := make([]table.Partition, len(req.Places))
	for i, p := range req.Places {
		partitions[i] = p.partition()
	}
	pending, leaders := make([]*replica.Pending, len(req.Places)), make([]host.Led, len(req.Places))
	o.guards.mark(req.Marker.ProducerID, serial{req.Marker.CoordinatorEpoch, req.Number}, partitions, func() {
		for i, p := range req.Places {
			led, topicID, err := o.Member.Lead(p.topicPartition())
			if err == nil && topicID == p.TopicID && led.Epoch() == p.LeaderEpoch {
				leaders[i] = led
				pending[i] = led.SubmitEndTransaction(req.Marker, req.Style)
			}
		}
	})
	committed := make([]bool, len(pending))
	for i, p := range pending {
		if p != nil {
			committed[i] = o.awaitMarker(ctx, p, req.Places[i].topicPartition(), leaders[i]) == nil
		}
	}
	return committed, nil
}

func (o *Office) awaitMarker(ctx context.Context, pending *replica.Pending, at broker.TopicPartition, led host.Led) error {
	_, err := pending.Wait(ctx)
	if !errors.Is(err, txn.ErrProducerFenced) {
		o.Member.Trouble(led.Log, err)
		return err
	}
	// A log that knows a later epoch has nothing open for this marker to end, once what told it so
	// is committed.
	if err := led.Flush(ctx); err != nil {
		return err
	}
	// A log that has followed another meanwhile may have dropped that.
	if now, _, err := o.Member.Lead(at); err != nil || now != led {
		return errDeposed
	}
	return nil
}
