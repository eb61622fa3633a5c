package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/record"
)

const (
	// A round of requests takes no further batch once it has roundBytes, and a batch
	// of mostBatchBytes still fits the largest request that brokers take by default.
	roundBytes, mostBatchBytes = 16 << 20, 99 << 20
	// replicationWaitMillis is how long a leader may wait for its followers.
	replicationWaitMillis = 10_000
)

// A writer appends to one topic of the destination. It serves one goroutine.
//
// It sends its own Produce requests, because franz-go's producer goes on to the
// records behind one that it or the broker has refused, and measures a record before
// compressing it. Here a partition has one batch in flight, so the destination always
// holds a prefix of its records.
type writer struct {
	cluster []kgo.Opt
	timeout time.Duration
	topic   peer.Topic
	// limit is the size of the largest batch that the topic takes.
	limit int

	// client is nil until it is needed, and again after a failure: a batch whose
	// fate is unknown may have used up its sequence numbers.
	client *kgo.Client
	// producers has the next sequence number of each partition.
	producers []record.Producer
}

// A writeError is about the first record of a partition that is not known to be stored.
type writeError struct {
	record *kgo.Record
	cause  error
}

func (e *writeError) Error() string { return e.cause.Error() }
func (e *writeError) Unwrap() error { return e.cause }

// refused reports whether a write has failed on a record that the destination does not take.
func refused(err error) bool {
	failed, ok := errors.AsType[*writeError](err)
	return ok && aboutContent(failed.cause)
}

// aboutContent reports whether a broker has turned a batch down for what is in it.
// Older ones call a record without a key corrupt.
func aboutContent(err error) bool {
	reasons := []error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.CorruptMessage}
	return slices.ContainsFunc(reasons, func(reason error) bool { return errors.Is(err, reason) })
}

func (w *writer) close() {
	if w.client != nil {
		w.client.Close()
	}
	w.client = nil
	w.producers = nil
}

// write calls stored for each record that is acknowledged, in order within its
// partition, whatever becomes of the other partitions. When ctx ends it still waits
// for what is in flight, so that an interrupted mirror knows what it has copied.
func (w *writer) write(ctx context.Context, batches []peer.Batch, stored func(r *kgo.Record, offset int64) error) error {
	for queues := newQueues(batches); len(queues) > 0; queues = slices.DeleteFunc(queues, (*queue).empty) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := w.round(context.WithoutCancel(ctx), queues, stored); err != nil {
			w.close()
			return err
		}
	}
	return nil
}

func (w *writer) round(ctx context.Context, queues []*queue, stored func(r *kgo.Record, offset int64) error) error {
	if err := w.connect(ctx); err != nil {
		return err
	}
	shipments := w.pack(queues)
	unsettled := slices.DeleteFunc(slices.Clone(shipments), func(s *shipment) bool { return s.err != nil })
	stalled := peer.Within(ctx, w.client, w.timeout, func(ctx context.Context) (err error) {
		unsettled, err = w.deliver(ctx, unsettled)
		return err
	})
	for _, s := range unsettled {
		s.err = stalled
	}
	var failure error
	for _, s := range shipments {
		failure = cmp.Or(failure, w.settle(s, stored))
	}
	if failure == nil && stalled != nil { // the last answer came just as the time ran out
		w.close()
	}
	return failure
}

func (w *writer) connect(ctx context.Context) (err error) {
	if w.client != nil {
		return nil
	}
	w.client, err = peer.Dial(w.cluster)
	if err != nil {
		return err
	}
	return peer.Within(ctx, w.client, w.timeout, func(ctx context.Context) error {
		return peer.Retry(ctx, func() error {
			id, epoch, err := w.client.ProducerID(ctx)
			first := record.Producer{ID: id, Epoch: epoch}
			if id == record.NoProducer { // the caller's options have turned idempotence off
				first.Sequence = -1
			}
			w.producers = slices.Repeat([]record.Producer{first}, len(w.topic.Leaders))
			return err
		})
	})
}

// pack makes the next batch of as many queues as a round has room for.
func (w *writer) pack(queues []*queue) []*shipment {
	usual, _ := w.client.OptValue(kgo.WithCompressor).(kgo.Compressor)
	var shipments []*shipment
	size := 0
	for _, q := range queues {
		s := q.next(usual, min(w.limit, mostBatchBytes))
		size += len(s.batch)
		if size > roundBytes && len(shipments) > 0 {
			break
		}
		s.batch.SetProducer(w.producers[q.partition])
		if len(s.batch) > mostBatchBytes { // a broker would hang up, without saying why
			s.err = fmt.Errorf("%w (%d bytes, and no request takes more than %d)", kerr.MessageTooLarge, len(s.batch), mostBatchBytes)
		}
		shipments = append(shipments, s)
	}
	return shipments
}

// deliver sends shipments until each is stored or has failed for good. If it cannot
// go on, it returns those that are neither, and why.
func (w *writer) deliver(ctx context.Context, shipments []*shipment) ([]*shipment, error) {
	err := w.topic.Retry(ctx, w.client, func() error {
		w.send(ctx, shipments)
		shipments = slices.DeleteFunc(shipments, func(s *shipment) bool {
			return s.err == nil || aboutContent(s.err) || !peer.Transient(s.err) && ctx.Err() == nil
		})
		if len(shipments) > 0 {
			return shipments[0].err
		}
		return nil
	})
	return shipments, err
}

// send makes one request to each leader, and sets the outcome of every shipment.
func (w *writer) send(ctx context.Context, shipments []*shipment) {
	byLeader := make(map[int32][]*shipment)
	for _, s := range shipments {
		leader := w.topic.Leaders[s.partition]
		if leader < 0 {
			s.err = kerr.LeaderNotAvailable
		} else {
			byLeader[leader] = append(byLeader[leader], s)
		}
	}
	var requests sync.WaitGroup
	for leader, toLeader := range byLeader {
		requests.Go(func() { w.request(ctx, leader, toLeader) })
	}
	requests.Wait()
}

func (w *writer) request(ctx context.Context, leader int32, shipments []*shipment) {
	topic := kmsg.ProduceRequestTopic{Topic: w.topic.Name, TopicID: w.topic.ID}
	for _, s := range shipments {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: s.partition, Records: s.batch})
	}
	// The client sets the request's acks, to all by default.
	req := kmsg.NewPtrProduceRequest()
	req.TimeoutMillis = replicationWaitMillis
	req.Topics = []kmsg.ProduceRequestTopic{topic}
	resp, err := req.RequestWith(ctx, w.client.Broker(int(leader)))

	answers := make(map[int32]kmsg.ProduceResponseTopicPartition)
	if err == nil {
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				answers[p.Partition] = p
			}
		}
	}
	for _, s := range shipments {
		if answer, found := answers[s.partition]; found {
			s.offset = answer.BaseOffset
			s.err = answerError(answer)
		} else {
			s.err = cmp.Or(err, peer.ErrLeftOut)
		}
	}
}

func answerError(answer kmsg.ProduceResponseTopicPartition) error {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return withReason(err, *cmp.Or(answer.ErrorMessage, new("")))
	}
	if answer.BaseOffset < 0 {
		return errors.New("the acknowledgement has no offset")
	}
	return nil
}

// settle moves a shipment's queue on, or has it try with half as many records.
func (w *writer) settle(s *shipment, stored func(r *kgo.Record, offset int64) error) error {
	count := len(s.records)
	if aboutContent(s.err) && count > 1 {
		s.most = count / 2
		return nil
	}
	if s.err != nil {
		return &writeError{s.records[0], s.err}
	}
	if p := &w.producers[s.partition]; p.ID != record.NoProducer {
		p.Sequence = (p.Sequence + int32(count)) & math.MaxInt32
	}
	s.drop(count)
	for i, r := range s.records {
		if err := stored(r, s.offset+int64(i)); err != nil {
			return err
		}
	}
	return nil
}

// append writes records of the mirror's own, even when ctx has ended.
func (w *writer) append(ctx context.Context, records ...*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	err := w.write(context.WithoutCancel(ctx), []peer.Batch{{Records: records}}, func(*kgo.Record, int64) error { return nil })
	if err != nil {
		return fmt.Errorf("write to %s: %w", w.topic.Name, err)
	}
	return nil
}
