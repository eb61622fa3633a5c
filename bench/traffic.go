package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// clientPatience is how long a write or a read may take before it has failed.
const clientPatience = 2 * time.Minute

// producerOptions are the same for every broker. By franz-go's defaults, writes are idempotent and
// wait for all replicas.
var producerOptions = []kgo.Opt{
	kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16 << 10),
	kgo.MaxBufferedRecords(50_000), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RecordDeliveryTimeout(clientPatience),
}

// eagerOptions keep the client's own waits, of 5 s between two looks at the metadata and up to as
// much between two tries, from being what a failover measures.
var eagerOptions = []kgo.Opt{
	kgo.MetadataMinAge(100 * time.Millisecond),
	kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
}

// traffic is the clients of one trial, and the account of what they have written to a topic.
type traffic struct {
	ctx       context.Context
	addrs     []string
	topic     string
	value     []byte
	producers []*kgo.Client
	writers   []*writer
	// starts has the offset of this trial's first record in each partition.
	starts   map[int32]int64
	consumer *reader // nil unless the workload consumes
}

// A writer is one client's records for one partition, which it numbers. One goroutine uses it at a time.
type writer struct {
	client    *kgo.Client
	partition int32
	// first is the stamp of its first record, and sent the number of them.
	first, sent int64
	// failed has the stamps of those that were not acknowledged, and so may be absent.
	failed []int64
}

func (w *writer) fill(r *kgo.Record, value []byte) {
	binary.LittleEndian.PutUint64(value, uint64(w.first+w.sent))
	w.sent++
	r.Partition, r.Value = w.partition, value
}

func (t *traffic) next(w *writer) *kgo.Record {
	var r kgo.Record
	w.fill(&r, slices.Clone(t.value))
	return &r
}

func (t *traffic) written() (records int64) {
	for _, w := range t.writers {
		records += w.sent
	}
	return records
}

// connect returns once each client has written a record to each partition, so that no connection
// is made, and no log opened, on the clock.
func (w workload) connect(ctx context.Context, addrs []string, topic string, options ...kgo.Opt) (*traffic, error) {
	t := &traffic{ctx: ctx, addrs: addrs, topic: topic, value: newValue(valueBytes), starts: map[int32]int64{}}
	if err := t.open(w, options); err != nil {
		return nil, errors.Join(fmt.Errorf("before the trial: %w", err), t.Close())
	}
	return t, nil
}

func (t *traffic) open(w workload, options []kgo.Opt) error {
	// A new topic's leader may refuse the first write, which must not cost 5 s.
	where := []kgo.Opt{kgo.SeedBrokers(t.addrs...), kgo.DefaultProduceTopic(t.topic), kgo.MetadataMinAge(time.Second)}
	for range w.clients {
		client, err := kgo.NewClient(slices.Concat(where, producerOptions, options)...)
		if err != nil {
			return err
		}
		t.producers = append(t.producers, client)
		for partition := range int32(w.partitions) {
			t.writers = append(t.writers, &writer{client: client, partition: partition, first: int64(len(t.writers)) << writerShift})
		}
	}
	records, err := t.writeOnce(t.writers)
	if err != nil {
		return err
	}
	for _, r := range records {
		if start, known := t.starts[r.Partition]; !known || r.Offset < start {
			t.starts[r.Partition] = r.Offset
		}
	}
	if !w.consumes {
		return nil
	}
	t.consumer, err = t.newReader()
	if err != nil {
		return err
	}
	return t.consumer.catchUp(t.ctx)
}

// writeOnce has some writers send a record each, all at once, and waits for them.
func (t *traffic) writeOnce(writers []*writer) (records []*kgo.Record, _ error) {
	// The client does not give up on an idempotent write that it has sent.
	ctx, cancel := context.WithTimeout(t.ctx, clientPatience)
	defer cancel()
	results := make(chan error, len(writers))
	for _, w := range writers {
		r := t.next(w)
		records = append(records, r)
		w.client.Produce(t.ctx, r, func(_ *kgo.Record, err error) { results <- err })
	}
	for done := range writers {
		select {
		case err := <-results:
			if err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("%d of %d writes were acknowledged: %w", done, len(writers), ctx.Err())
		}
	}
	return records, nil
}

func (t *traffic) Close() error {
	for _, client := range t.producers {
		client.Close()
	}
	if t.consumer != nil {
		t.consumer.client.Close()
	}
	return nil
}
