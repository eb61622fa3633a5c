// Package producer is a thin producer over franz-go, for any Kafka cluster,
// whose sends block for a limited time and whose first send can be prepared.
//
// A first send to a topic has to wait for its metadata, so a limit that is right
// for every other send is too low for that one (KAFKA-14768). Either call
// [Producer.Cluster] ahead, or set [Options.SeparateMetadataWait].
package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrTimeout means that a wait has reached its limit. The message says which.
var ErrTimeout = errors.New("timed out")

// Options configure a producer. The zero value has the Java producer's limits.
type Options struct {
	// SendLimit is how long [Producer.Send] may block, for metadata and for room in
	// the buffer together: 60 seconds by default. It is Kafka's max.block.ms.
	SendLimit time.Duration
	// SeparateMetadataWait takes the wait for metadata out of SendLimit, and gives
	// it MetadataLimit instead: 60 seconds by default.
	SeparateMetadataWait bool
	MetadataLimit        time.Duration
	// Partitioner defaults to franz-go's. It replaces a [kgo.RecordPartitioner].
	Partitioner kgo.Partitioner
}

// A Producer is safe for concurrent use.
type Producer struct {
	client *kgo.Client
	opts   Options

	mu      sync.Mutex
	lookups map[string]*lookup // under way, or successful
}

// New returns a producer whose client has the given options, such as
// [kgo.SeedBrokers]. It connects on first use.
func New(opts Options, client ...kgo.Opt) (*Producer, error) {
	if opts.SendLimit < 0 || opts.MetadataLimit < 0 {
		return nil, errors.New("SendLimit and MetadataLimit cannot be negative")
	}
	opts.SendLimit, opts.MetadataLimit = cmp.Or(opts.SendLimit, time.Minute), cmp.Or(opts.MetadataLimit, time.Minute)
	if opts.Partitioner == nil {
		opts.Partitioner = kgo.UniformBytesPartitioner(64<<10, true, true, nil)
	}
	c, err := kgo.NewClient(append(slices.Clip(client), kgo.RecordPartitioner(probeCatcher{opts.Partitioner}))...)
	if err != nil {
		return nil, err
	}
	return &Producer{client: c, opts: opts, lookups: map[string]*lookup{}}, nil
}

// A Partition is one of a topic's.
type Partition struct {
	ID int32
	// Leader is a broker's id, or -1 if the partition has none.
	Leader int32
}

// Cluster returns a topic's partitions, and readies the first send to it: the
// metadata is cached where a send looks for it, the leaders are connected, and
// the producer has its id. No record is sent.
func (p *Producer) Cluster(topic string, maxWait time.Duration) ([]Partition, error) {
	ctx, cancel := limit(context.Background(), "maxWait", maxWait)
	defer cancel()
	partitions, err := p.warmUp(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("warming up topic %q: %w", topic, cmp.Or(context.Cause(ctx), err))
	}
	return partitions, nil
}

func (p *Producer) warmUp(ctx context.Context, topic string) ([]Partition, error) {
	if err := p.awaitMetadata(ctx, topic); err != nil {
		return nil, err
	}
	count, err := p.countPartitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	partitions := make([]Partition, count)
	var leaders []int32
	for id := range int32(count) {
		leader, _, err := p.client.PartitionLeader(topic, id)
		if err != nil {
			leader = -1
		}
		if partitions[id] = (Partition{id, leader}); leader >= 0 && !slices.Contains(leaders, leader) {
			leaders = append(leaders, leader)
		}
	}
	if _, _, err := p.client.ProducerID(ctx); err != nil {
		return nil, err
	}
	return partitions, p.client.EnsureProduceConnectionIsOpen(ctx, leaders...)
}

// Send buffers a record, and blocks no longer than the [Options] allow. Unless
// done is nil it is called once with the outcome, perhaps before Send returns,
// and must not block. A record that fails with [ErrTimeout] has not been stored.
func (p *Producer) Send(ctx context.Context, r *kgo.Record, done func(*kgo.Record, error)) {
	if done == nil {
		done = func(*kgo.Record, error) {}
	}
	if r.Context == nil {
		r.Context = ctx
	}
	if r.Topic == "" {
		r.Topic, _ = p.client.OptValue(kgo.DefaultProduceTopic).(string)
	}
	if p.opts.SeparateMetadataWait {
		waiting, cancel := limit(ctx, "MetadataLimit", p.opts.MetadataLimit)
		defer cancel()
		if err := p.awaitMetadata(waiting, r.Topic); err != nil {
			done(r, err)
			return
		}
	}
	sending, cancel := limit(ctx, "SendLimit", p.opts.SendLimit)
	defer cancel()
	if err := p.awaitMetadata(sending, r.Topic); err != nil {
		done(r, err)
		return
	}
	// The client keeps the context with the record, so the limit may reach it
	// only while Produce blocks.
	blocked, giveUp := context.WithCancelCause(context.Background())
	defer context.AfterFunc(sending, func() { giveUp(context.Cause(sending)) })()
	p.client.Produce(blocked, r, func(r *kgo.Record, err error) {
		if errors.Is(err, context.Canceled) && blocked.Err() != nil {
			err = fmt.Errorf("waiting for room in the buffer: %w", context.Cause(blocked))
		}
		done(r, err)
	})
}

// Flush waits for the outcome of every record that has been sent.
func (p *Producer) Flush(ctx context.Context) error { return p.client.Flush(ctx) }

// Close fails the records that are still buffered, so [Producer.Flush] first.
func (p *Producer) Close() { p.client.Close() }

func limit(ctx context.Context, name string, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d, timeoutError{name, d})
}

type timeoutError struct {
	name  string
	limit time.Duration
}

func (e timeoutError) Error() string {
	return fmt.Sprintf("%v after %v (%s)", ErrTimeout, e.limit, e.name)
}

func (timeoutError) Unwrap() error { return ErrTimeout }
