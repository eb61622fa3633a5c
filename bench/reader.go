package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A reader checks that a topic has exactly the records of some traffic, byte for byte and in each
// writer's order. No writer may be at work while it does.
type reader struct {
	*traffic
	client *kgo.Client
	// read counts each writer's records that have been read or found to have failed, and total sums them.
	read  []int64
	total int64
	// ends has the highest high watermark that was seen in each partition.
	ends map[int32]int64
}

func (t *traffic) newReader() (*reader, error) {
	from := map[int32]kgo.Offset{}
	for partition, start := range t.starts {
		from[partition] = kgo.NewOffset().At(start)
	}
	client, err := kgo.NewClient(slices.Concat(eagerOptions, []kgo.Opt{
		kgo.SeedBrokers(t.addrs...), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{t.topic: from}),
	})...)
	if err != nil {
		return nil, err
	}
	return &reader{traffic: t, client: client, read: make([]int64, len(t.writers)), ends: map[int32]int64{}}, nil
}

// readBack checks all that has been written, or all that the workload's own consumer has yet to.
func (t *traffic) readBack() (err error) {
	r := t.consumer
	if r == nil {
		r, err = t.newReader()
		if err != nil {
			return err
		}
		defer r.client.Close()
	}
	if err := r.catchUp(t.ctx); err != nil {
		return err
	}
	return r.checkEnds()
}

// catchUp reads up to each writer's last record, which must have been sent or acknowledged.
func (r *reader) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, clientPatience)
	defer cancel()
	for written := r.written(); r.total < written; {
		fetches := r.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after reading %d of %d records: %w", r.total, written, err)
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) { r.ends[p.Partition] = max(r.ends[p.Partition], p.HighWatermark) })
		for record := range fetches.RecordsAll() {
			if err := r.check(record); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) check(record *kgo.Record) error {
	stamp := stampOf(record.Value)
	if i := stamp >> writerShift; i >= 0 && i < int64(len(r.writers)) {
		w := r.writers[i]
		for w.first+r.read[i] < stamp && slices.Contains(w.failed, w.first+r.read[i]) {
			r.read[i]++
			r.total++
		}
		isNext := stamp == w.first+r.read[i] && r.read[i] < w.sent && record.Partition == w.partition
		if isNext && bytes.Equal(record.Value[stampBytes:], r.value[stampBytes:]) {
			r.read[i]++
			r.total++
			return nil
		}
	}
	return fmt.Errorf("offset %d of partition %d is not the next that was written", record.Offset, record.Partition)
}

// checkEnds finds records beyond the last that was read.
func (r *reader) checkEnds() error {
	sent := map[int32]int64{}
	for _, w := range r.writers {
		sent[w.partition] += w.sent
	}
	for partition, end := range r.ends {
		if held := end - r.starts[partition]; held > sent[partition] {
			return fmt.Errorf("partition %d has %d records, and %d were written", partition, held, sent[partition])
		}
	}
	return nil
}
