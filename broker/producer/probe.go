package producer

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A probe is a record that is never sent. franz-go loads a topic into its
// producer's cache only for a record, and shows that record to the partitioner
// once the metadata is there. A probe is given no partition, which fails it.
type probe struct{ partitions int }

type probeKey struct{}

func probeOf(r *kgo.Record) *probe {
	p, _ := r.Context.Value(probeKey{}).(*probe)
	return p
}

func (p *Producer) countPartitions(ctx context.Context, topic string) (int, error) {
	found, failed := new(probe), make(chan error, 1)
	r := &kgo.Record{Topic: topic, Context: context.WithValue(ctx, probeKey{}, found)}
	p.client.Produce(ctx, r, func(_ *kgo.Record, err error) { failed <- err })
	if err := <-failed; found.partitions == 0 {
		return 0, err
	}
	return found.partitions, nil
}

// A lookup is the wait for one topic's metadata. Callers share it, and it
// outlives them: the client would fail them all when the first gave up.
type lookup struct {
	done chan struct{}
	err  error
}

func (p *Producer) awaitMetadata(ctx context.Context, topic string) (err error) {
	l := p.lookUp(topic)
	select {
	case <-l.done:
		err = l.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("waiting for the metadata of topic %q: %w", topic, err)
	}
	return nil
}

func (p *Producer) lookUp(topic string) *lookup {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.lookups[topic]; l != nil {
		return l
	}
	l := &lookup{done: make(chan struct{})}
	p.lookups[topic] = l
	go func() {
		defer close(l.done)
		if _, l.err = p.countPartitions(context.Background(), topic); l.err != nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.lookups, topic)
		}
	}()
	return l
}

// A probeCatcher is a partitioner that fails probes and abandoned records, and
// leaves the rest to another.
type probeCatcher struct{ kgo.Partitioner }

func (c probeCatcher) ForTopic(topic string) kgo.TopicPartitioner {
	inner := c.Partitioner.ForTopic(topic)
	// The client partitions a record twice for a partitioner that has this method.
	if onNewBatch, ok := inner.(kgo.TopicPartitionerOnNewBatch); ok {
		return struct {
			topicCatcher
			kgo.TopicPartitionerOnNewBatch
		}{topicCatcher{inner}, onNewBatch}
	}
	return topicCatcher{inner}
}

type topicCatcher struct{ kgo.TopicPartitioner }

// RequiresConsistency has a probe shown the partitions without a leader too.
func (c topicCatcher) RequiresConsistency(r *kgo.Record) bool {
	return probeOf(r) != nil || c.TopicPartitioner.RequiresConsistency(r)
}

// PartitionByBackup is what the client calls, instead of Partition.
func (c topicCatcher) PartitionByBackup(r *kgo.Record, n int, backups kgo.TopicBackupIter) int {
	if p := probeOf(r); p != nil {
		p.partitions = n
		return -1
	}
	if !admit(r) {
		return -1
	}
	if inner, ok := c.TopicPartitioner.(kgo.TopicBackupPartitioner); ok {
		return inner.PartitionByBackup(r, n, backups)
	}
	return c.Partition(r, n)
}
