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
	// SendTimeout is how long [Producer.Send] may block, for metadata and for room in
	// the buffer together: 60 seconds by default. It is Kafka's max.block.ms.
	SendTimeout time.Duration
	// SeparateMetadataWait takes the wait for metadata out of SendTimeout, and gives
	// it MetadataTimeout instead: 60 seconds by default.
	SeparateMetadataWait bool
	MetadataTimeout      time.Duration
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

// New returns a producer, which connects on first use. The client's options are
// [kgo.SeedBrokers] and any others of franz-go's.
func New(client []kgo.Opt, opts Options) (*Producer, error) {
	if len(client) == 0 { // franz-go would fall back on an address of its own
		return nil, errors.New("a producer needs kgo.SeedBrokers")
	}
	if opts.SendTimeout < 0 || opts.MetadataTimeout < 0 {
		return nil, errors.New("SendTimeout and MetadataTimeout cannot be negative")
	}
	opts.SendTimeout, opts.MetadataTimeout = cmp.Or(opts.SendTimeout, time.Minute), cmp.Or(opts.MetadataTimeout, time.Minute)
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
// the producer has its id. No record is sent. The slice is the caller's to keep.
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
//
// The record and its bytes are the producer's until done is called, which may be
// on another goroutine, or else until [Producer.Flush] returns nil.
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
		waiting, cancel := limit(ctx, "MetadataTimeout", p.opts.MetadataTimeout)
		defer cancel()
		if err := p.awaitMetadata(waiting, r.Topic); err != nil {
			done(r, err)
			return
		}
	}
	sending, cancel := limit(ctx, "SendTimeout", p.opts.SendTimeout)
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
