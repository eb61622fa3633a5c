package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/log"
)

const (
	// maxFetchBytes is Kafka's fetch.max.bytes.
	maxFetchBytes = 55 << 20
	// maxFetchParts bounds the partitions that one response has batches of, since each
	// keeps a segment mapped until it is sent, and a process has only so many mappings.
	maxFetchParts = 4096
	// maxFetchWait bounds how long a client that has gone keeps its connection.
	maxFetchWait = time.Minute
)

// fetch waits until there are enough bytes or the time is up. It offers no
// sessions, so every request names all its partitions.
func (n *Node) fetch(ctx context.Context, req *kmsg.FetchRequest) kmsg.Response {
	if req.SessionID != 0 {
		return &wire.FetchResponse{FetchResponse: &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}}
	}
	changed := make(chan struct{}, 1)
	watched := set[*log.Log]{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			l, err := n.catalog.Log(t.Topic, p.Partition)
			if err == nil && watched.add(l) {
				defer l.Notify(changed)()
			}
		}
	}
	waiting, cancel := context.WithTimeout(ctx, min(millis(req.MaxWaitMillis), maxFetchWait))
	defer cancel()
	for {
		resp, ready := n.fetchNow(context.WithoutCancel(ctx), req, maxFetchParts)
		if ready || waiting.Err() != nil {
			return resp
		}
		// The response was only read from, so an error in closing it loses nothing.
		_ = resp.Close()
		select {
		case <-changed:
		case <-waiting.Done():
		}
	}
}

// fetchNow takes the batches of at most maxParts partitions. It also reports whether the
// response is worth sending before the time is up.
func (n *Node) fetchNow(ctx context.Context, req *kmsg.FetchRequest, maxParts int) (resp *wire.FetchResponse, ready bool) {
	resp = &wire.FetchResponse{FetchResponse: kmsg.NewPtrFetchResponse()}
	budget, taken := int64(min(req.MaxBytes, maxFetchBytes)), int64(0)
	parts := 0
	seen := set[broker.TopicPartition]{}
	for _, t := range req.Topics {
		topic := kmsg.FetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			if !seen.add(broker.TopicPartition{Topic: t.Topic, Partition: p.Partition}) {
				continue
			}
			ask := log.FetchRequest{
				Offset:    p.FetchOffset,
				Isolation: isolation(req.IsolationLevel),
				MaxBytes:  max(min(int64(p.PartitionMaxBytes), budget-taken), 1),
				Strict:    taken > 0, // only the response's first batch may exceed a limit
			}
			partition := kmsg.NewFetchResponseTopicPartition()
			partition.Partition = p.Partition
			var batches wire.Part
			fetched, err := n.fetchPartition(ctx, t.Topic, p, ask)
			if err != nil {
				partition.ErrorCode = n.code(err)
				partition.HighWatermark = -1
				ready = true
			} else {
				describeFetched(&partition, fetched)
				batches = fetched
				taken += fetched.Size()
				if fetched.Size() > 0 {
					parts++
				}
				if parts == maxParts {
					budget = taken
				}
				// Waiting adds nothing to a fetch that a limit or a segment's end cut short.
				ready = ready || fetched.NextOffset < bound(fetched.Offsets, ask.Isolation)
			}
			topic.Partitions = append(topic.Partitions, partition)
			resp.Batches = append(resp.Batches, batches)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, ready || taken >= int64(req.MinBytes)
}

func (n *Node) fetchPartition(ctx context.Context, topic string, p kmsg.FetchRequestTopicPartition, ask log.FetchRequest) (*log.Fetched, error) {
	l, err := n.leaderLog(topic, p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return nil, err
	}
	if ask.Offset < 0 {
		// The log would take a negative offset for Earliest or Latest.
		return nil, kerr.OffsetOutOfRange
	}
	return l.Fetch(ctx, ask)
}

func describeFetched(p *kmsg.FetchResponseTopicPartition, f *log.Fetched) {
	p.HighWatermark = f.Offsets.HighWatermark
	p.LastStableOffset = f.Offsets.LastStable
	p.LogStartOffset = f.Offsets.LogStart
	for _, a := range f.Aborted {
		p.AbortedTransactions = append(p.AbortedTransactions,
			kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
	}
}

// leaderLog returns a partition's log, unless the client has named a leader epoch that
// this broker has not reached.
func (n *Node) leaderLog(topic string, partition, believedEpoch int32) (*log.Log, error) {
	if believedEpoch > leaderEpoch {
		return nil, kerr.UnknownLeaderEpoch
	}
	return n.catalog.Log(topic, partition)
}

func isolation(level int8) log.Isolation {
	if level == 1 {
		return log.ReadCommitted
	}
	return log.ReadUncommitted
}

func bound(o log.Offsets, isolation log.Isolation) int64 {
	if isolation == log.ReadCommitted {
		return o.LastStable
	}
	return o.HighWatermark
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
