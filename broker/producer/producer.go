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
	ledger *ledger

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
	opts.SendTimeout = cmp.Or(opts.SendTimeout, time.Minute)
	opts.MetadataTimeout = cmp.Or(opts.MetadataTimeout, time.Minute)
	if opts.Partitioner == nil {
		opts.Partitioner = kgo.UniformBytesPartitioner(64<<10, true, true, nil)
	}
	c, err := kgo.NewClient(append(slices.Clip(client), kgo.RecordPartitioner(probeCatcher{opts.Partitioner}))...)
	if err != nil {
		return nil, err
	}
	return &Producer{client: c, opts: opts, ledger: newLedger(), lookups: map[string]*lookup{}}, nil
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
		partitions[id] = Partition{id, leader}
		if leader >= 0 && !slices.Contains(leaders, leader) {
			leaders = append(leaders, leader)
		}
	}
	if _, _, err := p.client.ProducerID(ctx); err != nil {
		return nil, err
	}
	return partitions, p.client.EnsureProduceConnectionIsOpen(ctx, leaders...)
}

// Send buffers a record, and blocks no longer than ctx and the [Options] allow.
// Once it has returned, neither ctx nor the record's own Context can cancel the
// record. Unless done is nil it is called once with the outcome, perhaps before
// Send returns, and must not block. A record that fails with [ErrTimeout], or with
// the error of ctx, has not been stored.
//
// The record and its bytes are the producer's until done is called, which may be
// on another goroutine, or else until [Producer.Flush] returns before its context
// has ended.
func (p *Producer) Send(ctx context.Context, r *kgo.Record, done func(*kgo.Record, error)) {
	if r.Context == nil {
		r.Context = ctx
	}
	if r.Topic == "" {
		r.Topic, _ = p.client.OptValue(kgo.DefaultProduceTopic).(string)
	}
	if ctx.Err() != nil {
		p.turnAway(r, context.Cause(ctx), done)
		return
	}
	if p.opts.SeparateMetadataWait {
		waiting, cancel := limit(ctx, "MetadataTimeout", p.opts.MetadataTimeout)
		defer cancel()
		if err := p.awaitMetadata(waiting, r.Topic); err != nil {
			p.turnAway(r, err, done)
			return
		}
	}
	sending, cancel := limit(ctx, "SendTimeout", p.opts.SendTimeout)
	defer cancel()
	if err := p.awaitMetadata(sending, r.Topic); err != nil {
		p.turnAway(r, err, done)
		return
	}
	p.produce(sending, r, done)
}

// turnAway fails a record that Send has given up on. That is a loss for Flush to
// report only if the caller has no other way to learn of it.
func (p *Producer) turnAway(r *kgo.Record, err error, done func(*kgo.Record, error)) {
	if done == nil {
		p.ledger.lose(err)
		return
	}
	done(r, err)
}

// produce hands a record to the client. The end of ctx stops only the wait for room.
func (p *Producer) produce(ctx context.Context, r *kgo.Record, done func(*kgo.Record, error)) {
	d := new(delivery)
	blocked, giveUp := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() {
		if d.settle(abandoned) {
			giveUp()
		}
	})
	defer stop()

	own := r.Context
	r.Context = d.attach(own)
	p.ledger.track(d)
	p.client.Produce(blocked, r, func(r *kgo.Record, err error) {
		defer p.ledger.release(d)
		r.Context = own
		if err != nil && d.is(abandoned) {
			p.turnAway(r, fmt.Errorf("waiting for room in the buffer: %w", context.Cause(ctx)), done)
			return
		}
		if err != nil {
			p.ledger.lose(err)
		}
		if done != nil {
			done(r, err)
		}
	})
	if d.is(admitted) {
		p.ledger.release(d)
	}
}

// Flush waits for the outcome of every record that has been sent, and returns an
// error if any has failed, whoever sent it. A failure is reported by the next Flush
// to end and by those that overlap it, and by no later one.
//
// It leaves out a record that [Producer.Send] gave up on while it waited for
// metadata or room, if that record's done has been told.
func (p *Producer) Flush(ctx context.Context) error {
	known := p.ledger.reportedCount()
	if err := p.ledger.awaitUnbuffered(ctx); err != nil {
		return err
	}
	if err := p.client.Flush(ctx); err != nil {
		return err
	}
	return p.ledger.report(known)
}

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
