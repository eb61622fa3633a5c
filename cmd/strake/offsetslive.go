package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/log"
)

const (
	// partitionsPerRequest keeps a request within a broker's 1 MiB, whatever the topics' names.
	partitionsPerRequest = 3000
	// A partition that is between leaders gets so many tries, so far apart.
	leaderTries, leaderPause = 6, 100 * time.Millisecond
	// debuggingReplica is the replica id for which a broker looks past its high watermark.
	debuggingReplica = -2
)

// firstVersions has the version of ListOffsets that brought each of Kafka's later names for
// an offset. A broker that is older would take the name's number for a time.
var firstVersions = map[int64]int16{log.MaxTimestamp: 7, log.EarliestLocal: 8, log.LatestTiered: 9, log.EarliestPendingUpload: 11}

// A livePartition is one of a running cluster's, and what has been found out about it.
type livePartition struct {
	partitionDir // with no path
	offset       int64
	err          error
}

// An offsetQuery asks a running cluster what [log.Log.ListOffset] asks a log.
type offsetQuery struct {
	*offsetsCommand
	client *kgo.Client
}

// lookUp returns the partitions that the flags choose, in Kafka's order.
func (q offsetQuery) lookUp(ctx context.Context) ([]*livePartition, error) {
	leaders, err := q.findLeaders(ctx)
	if err != nil {
		return nil, err
	}
	var partitions []*livePartition
	for p := range leaders {
		partitions = append(partitions, &livePartition{partitionDir: p})
	}
	slices.SortFunc(partitions, func(a, b *livePartition) int { return inKafkasOrder(a.partitionDir, b.partitionDir) })

	unanswered := slices.Clone(partitions)
	for try := 1; ; try++ {
		q.askLeaders(ctx, leaders, unanswered)
		unanswered = slices.DeleteFunc(unanswered, func(p *livePartition) bool { return !kerr.IsRetriable(p.err) })
		if len(unanswered) == 0 || try == leaderTries {
			return partitions, ctx.Err()
		}
		time.Sleep(leaderPause)
		if leaders, err = q.findLeaders(ctx); err != nil {
			return partitions, ctx.Err() // each still has the error of its last try
		}
	}
}

// findLeaders asks for all topics, which creates none.
func (q offsetQuery) findLeaders(ctx context.Context) (map[partitionDir]int32, error) {
	answer, err := q.request(ctx, q.client, kmsg.NewPtrMetadataRequest())
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	leaders := make(map[partitionDir]int32)
	for _, t := range answer.(*kmsg.MetadataResponse).Topics {
		for _, described := range t.Partitions {
			if t.Topic == nil {
				return nil, errors.New("the cluster lists a topic with no name")
			}
			if p := (partitionDir{topic: *t.Topic, partition: described.Partition}); q.wants(p) {
				leaders[p] = described.Leader
			}
		}
	}
	return leaders, nil
}

// askLeaders asks them all at once, so that one which is silent holds up no other.
func (q offsetQuery) askLeaders(ctx context.Context, leaders map[partitionDir]int32, partitions []*livePartition) {
	led := make(map[int32][]*livePartition)
	for _, p := range partitions {
		switch leader, exists := leaders[p.partitionDir]; {
		case !exists:
			p.err = kerr.UnknownTopicOrPartition
		case leader < 0:
			p.err = kerr.LeaderNotAvailable
		default:
			led[leader] = append(led[leader], p)
		}
	}
	var requests sync.WaitGroup
	for leader, partitions := range led {
		requests.Go(func() { q.askLeader(ctx, leader, partitions) })
	}
	requests.Wait()
}

func (q offsetQuery) askLeader(ctx context.Context, leader int32, partitions []*livePartition) {
	for done := 0; done < len(partitions); done += partitionsPerRequest {
		rest := partitions[done:]
		if err := q.ask(ctx, leader, rest[:min(len(rest), partitionsPerRequest)]); err != nil {
			for _, p := range rest {
				p.err = fmt.Errorf("broker %d: %w", leader, err)
			}
			return
		}
	}
}

func (q offsetQuery) ask(ctx context.Context, leader int32, partitions []*livePartition) error {
	answer, err := q.request(ctx, q.client.Broker(int(leader)), q.listOffsets(partitions))
	if err != nil {
		return err
	}
	resp := answer.(*kmsg.ListOffsetsResponse)
	if resp.Version < q.firstVersion() {
		return fmt.Errorf("it is too old for this --time or --isolation: it has version %d of ListOffsets, not %d", resp.Version, q.firstVersion())
	}
	listed := make(map[partitionDir]kmsg.ListOffsetsResponseTopicPartition)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			listed[partitionDir{topic: t.Topic, partition: p.Partition}] = p
		}
	}
	for _, p := range partitions {
		found, answered := listed[p.partitionDir]
		p.offset, p.err = found.Offset, kerr.ErrorForCode(found.ErrorCode)
		if !answered {
			p.err = errors.New("the broker's answer leaves the partition out")
		}
	}
	return nil
}

func (q offsetQuery) firstVersion() int16 {
	if q.isolation == log.ReadCommitted {
		return max(firstVersions[q.spec], 2)
	}
	return max(firstVersions[q.spec], 1)
}

func (q offsetQuery) listOffsets(partitions []*livePartition) *kmsg.ListOffsetsRequest {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = int8(q.isolation)
	// A broker ignores the isolation level of a replica.
	if q.toLogEnd && q.isolation == log.ReadUncommitted {
		req.ReplicaID = debuggingReplica
	}
	byTopic := make(map[string][]kmsg.ListOffsetsRequestTopicPartition)
	for _, p := range partitions {
		wanted := kmsg.NewListOffsetsRequestTopicPartition()
		wanted.Partition, wanted.Timestamp = p.partition, q.spec
		byTopic[p.topic] = append(byTopic[p.topic], wanted)
	}
	for topic, wanted := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: wanted})
	}
	return req
}

// request keeps to the time limit even in a handshake, which no context ends. The request
// then lasts until the client is closed.
func (q offsetQuery) request(ctx context.Context, to kmsg.Requestor, req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, q.timeout, fmt.Errorf("no answer within %v", q.timeout))
	defer cancel()
	answered := make(chan kgo.ResponseShard, 1)
	go func() {
		resp, err := to.Request(ctx, req)
		answered <- kgo.ResponseShard{Resp: resp, Err: err}
	}()
	select {
	case answer := <-answered:
		if answer.Err == nil || ctx.Err() == nil {
			return answer.Resp, answer.Err
		}
	case <-ctx.Done():
	}
	return nil, context.Cause(ctx)
}
