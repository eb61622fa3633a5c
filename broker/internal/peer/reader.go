package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/log"
)

const (
	partitionFetchBytes = 1 << 20
	// lastFetchBytes is for a partition that has one offset left to read.
	lastFetchBytes  = 64 << 10
	fetchBytes      = 16 << 20
	fetchWaitMillis = 500
)

// NoEnd is the end of a partition that is to be followed.
const NoEnd = math.MaxInt64

// A Reader reads a range of committed records from each partition of a topic.
//
// It sends its own Fetch requests, because franz-go's consumer does not tell how far
// it has read, and a range may end in aborted records or a gap, which yield nothing.
type Reader struct {
	client       *kgo.Client
	topic        Topic
	next, end    []int64
	idle         bool
	interrupted  bool
	decompressor kgo.Decompressor
}

// NewReader reads each partition from one offset up to another. It keeps both slices.
func NewReader(client *kgo.Client, t Topic, from, to []int64) *Reader {
	return &Reader{client: client, topic: t, next: from, end: to, decompressor: kgo.DefaultDecompressor()}
}

// Done reports whether every partition has been read to its end.
func (r *Reader) Done() bool {
	for p, next := range r.next {
		if next < r.end[p] {
			return false
		}
	}
	return true
}

// Poll returns the next records, in order within each partition, and the last
// of them may lie past its end. It returns none if it has only passed a gap, or
// if it follows a partition and has waited a short while.
func (r *Reader) Poll(ctx context.Context) ([]*kgo.Record, error) {
	batches, err := r.PollBatches(ctx)
	var records []*kgo.Record
	for _, b := range batches {
		records = append(records, b.Records...)
	}
	return records, err
}

// PollBatches is [Reader.Poll] with the records in their batches.
func (r *Reader) PollBatches(ctx context.Context) ([]Batch, error) {
	following := slices.Contains(r.end, NoEnd)
	r.interrupted = false
	for {
		batches, err := r.poll(ctx)
		if err != nil || following || !r.idle || r.Done() {
			return batches, err
		}
	}
}

// Interrupted reports whether the last poll had to try again, as it does when a
// broker restarts or a leader changes. Either can take records off a log's end.
func (r *Reader) Interrupted() bool { return r.interrupted }

func (r *Reader) poll(ctx context.Context) (batches []Batch, err error) {
	err = r.topic.Retry(ctx, r.client, func() error {
		responses, err := r.fetch(ctx)
		if err == nil {
			batches, err = r.decode(responses)
		}
		r.interrupted = r.interrupted || err != nil
		return err
	})
	return batches, err
}

func (r *Reader) fetch(ctx context.Context) ([]*kmsg.FetchResponse, error) {
	byLeader := make(map[int32][]kmsg.FetchRequestTopicPartition)
	// In random order, since those that come last may find the response full.
	for _, partition := range rand.Perm(len(r.next)) {
		if r.next[partition] >= r.end[partition] {
			continue
		}
		leader := r.topic.Leaders[partition]
		if leader < 0 {
			return nil, r.topic.checkPartition(int32(partition), kerr.LeaderNotAvailable.Code)
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition = int32(partition)
		p.FetchOffset = r.next[partition]
		p.PartitionMaxBytes = partitionFetchBytes
		if r.end[partition]-r.next[partition] == 1 {
			p.PartitionMaxBytes = lastFetchBytes
		}
		byLeader[leader] = append(byLeader[leader], p)
	}
	responses, failures := make([]*kmsg.FetchResponse, len(byLeader)), make([]error, len(byLeader))
	var fetches sync.WaitGroup
	started := 0
	for leader, partitions := range byLeader {
		i := started
		started++
		fetches.Go(func() {
			responses[i], failures[i] = r.request(partitions).RequestWith(ctx, r.client.Broker(int(leader)))
		})
	}
	fetches.Wait()
	return responses, cmp.Or(failures...)
}

func (r *Reader) request(partitions []kmsg.FetchRequestTopicPartition) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.MinBytes = 1
	req.MaxBytes = fetchBytes
	req.IsolationLevel = int8(log.ReadCommitted)
	if r.idle { // otherwise a leader with nothing new would hold up the others
		req.MaxWaitMillis = fetchWaitMillis
	}
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic.Name, TopicID: r.topic.ID, Partitions: partitions}}
	return req
}

// decode moves the reader on only if every partition has been read.
func (r *Reader) decode(responses []*kmsg.FetchResponse) ([]Batch, error) {
	var batches []Batch
	moved := make(map[int32]int64)
	for _, resp := range responses {
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return nil, err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				fetched, next, err := r.decodePartition(&p)
				if err != nil {
					return nil, err
				}
				batches = append(batches, fetched...)
				if next > r.next[p.Partition] {
					moved[p.Partition] = next
				}
			}
		}
	}
	for partition, next := range moved {
		r.next[partition] = next
	}
	r.idle = len(moved) == 0
	return batches, nil
}

func (r *Reader) decodePartition(p *kmsg.FetchResponseTopicPartition) (_ []Batch, next int64, _ error) {
	if err := r.topic.checkPartition(p.Partition, p.ErrorCode); errors.Is(err, kerr.OffsetOutOfRange) {
		return nil, 0, fmt.Errorf("read from offset %d of %w", r.next[p.Partition], err)
	} else if err != nil {
		return nil, 0, err
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Topic: r.topic.Name, Partition: p.Partition, Offset: r.next[p.Partition], IsolationLevel: kgo.ReadCommitted(),
	}, p, r.decompressor, nil)
	batches, err := intoBatches(p.RecordBatches, fetched.Records)
	if err := cmp.Or(fetched.Err, err); err != nil {
		return nil, 0, fmt.Errorf("%s-%d, from offset %d: %w", r.topic.Name, p.Partition, r.next[p.Partition], err)
	}
	return batches, next, nil
}
