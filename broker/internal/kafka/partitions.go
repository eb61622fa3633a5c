package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/fetch"
	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/log"
)

func (n *Node) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest) kmsg.Response {
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, t := range mergeTopics(req.Topics,
		func(t kmsg.ListOffsetsRequestTopic) (string, []listing) { return t.Topic, t.Partitions },
		func(p listing) int32 { return p.Partition }) {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.name}
		for _, p := range t.partitions {
			found, err := n.listOffset(ctx, req, t.name, p)
			if err != nil {
				found = log.ListedOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
			}
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.asked.Partition, ErrorCode: n.code(err),
				Offset: found.Offset, Timestamp: found.Timestamp, LeaderEpoch: found.LeaderEpoch,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

type listing = kmsg.ListOffsetsRequestTopicPartition

// namedSince has the version of ListOffsets that brought each named offset.
var namedSince = map[int64]int16{
	log.Latest: 1, log.Earliest: 1, log.MaxTimestamp: 7, log.EarliestLocal: 8, log.LatestTiered: 9, log.EarliestPendingUpload: 11,
}

// listOffset pays no heed to a claim to be a replica, so nobody learns of records beyond the
// high watermark.
func (n *Node) listOffset(ctx context.Context, req *kmsg.ListOffsetsRequest, topic string, p mergedPartition[listing]) (log.ListedOffset, error) {
	at := p.asked.Timestamp
	if p.repeated {
		return log.ListedOffset{}, kerr.InvalidRequest
	}
	if since, named := namedSince[at]; at < 0 && (!named || req.Version < since) {
		return log.ListedOffset{}, kerr.UnsupportedVersion
	}
	leader, err := n.findLeader(lead.Named(topic), p.asked.Partition, p.asked.CurrentLeaderEpoch)
	if err != nil {
		return log.ListedOffset{}, err
	}
	// A new leader's high watermark may be below one that the client has seen (KIP-207).
	isUnsettled := leader.IsReplicated() && !leader.Replica.IsSettled()
	if at >= 0 || at == log.MaxTimestamp {
		defer n.searching.take()()
	}
	found, err := leader.Log.ListOffset(ctx, at, fetch.Isolation(req.IsolationLevel))
	leader.Report(err)
	if isUnsettled && err == nil && (at == log.Latest || at == log.MaxTimestamp || at >= 0 && found.Offset < 0) {
		if req.Version < 5 {
			return found, kerr.LeaderNotAvailable
		}
		return found, kerr.OffsetNotAvailable
	}
	if found.LeaderEpoch == lead.NoEpoch && found.Offset == leader.Log.Offsets().LogEnd {
		found.LeaderEpoch = leader.Epoch // which has yet to write a record
	}
	return found, err
}

func (n *Node) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, t := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			leader, err := n.findLeader(lead.Named(t.Topic), p.Partition, p.CurrentLeaderEpoch)
			partition := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: n.code(err), LeaderEpoch: -1, EndOffset: -1}
			if err == nil {
				partition.LeaderEpoch, partition.EndOffset = leader.EndOfEpoch(p.LeaderEpoch)
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) deleteRecords(ctx context.Context, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteRecordsResponse()
	type deletion = kmsg.DeleteRecordsRequestTopicPartition
	for _, t := range mergeTopics(req.Topics,
		func(t kmsg.DeleteRecordsRequestTopic) (string, []deletion) { return t.Topic, t.Partitions },
		func(p deletion) int32 { return p.Partition }) {
		topic := kmsg.DeleteRecordsResponseTopic{Topic: t.name}
		deletes := n.policyDeletes(t.name)
		for _, p := range t.partitions {
			start, err := n.deleteBefore(ctx, t.name, p.asked, deletes)
			topic.Partitions = append(topic.Partitions,
				kmsg.DeleteRecordsResponseTopicPartition{Partition: p.asked.Partition, LowWatermark: start, ErrorCode: n.code(err)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// policyDeletes reports whether a topic's cleanup.policy has "delete" in it.
func (n *Node) policyDeletes(topic string) bool {
	// If the topic is unknown, each of its partitions reports that by itself.
	policy, _ := n.settingOf(topic, setting.CleanupPolicy)
	return slices.Contains(setting.Items(policy), "delete")
}

func (n *Node) deleteBefore(ctx context.Context, topic string, p kmsg.DeleteRecordsRequestTopicPartition, policyDeletes bool) (logStart int64, err error) {
	leader, err := n.findLeader(lead.Named(topic), p.Partition, lead.NoEpoch)
	if err != nil {
		return -1, err
	}
	l := leader.Log
	// A topic that is only compacted promises the latest record of every key.
	if l.Options().Compaction.Enabled && !policyDeletes {
		return -1, kerr.PolicyViolation
	}
	if p.Offset < log.Latest {
		return -1, kerr.OffsetOutOfRange
	}
	if leader.IsReplicated() {
		err = leader.Replica.DeleteBefore(ctx, p.Offset)
	} else {
		err = l.DeleteBefore(p.Offset)
	}
	if err != nil {
		return -1, err
	}
	return l.Offsets().LogStart, nil
}

func (n *Node) describeProducers(ctx context.Context, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeProducersResponse()
	seen := set[broker.TopicPartition]{}
	for _, t := range req.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		invalid := broker.CheckTopicName(t.Topic)
		for _, p := range t.Partitions {
			if !seen.add(broker.TopicPartition{Topic: t.Topic, Partition: p}) {
				continue
			}
			var producers []log.Producer
			leader, err := n.findLeader(lead.Named(t.Topic), p, lead.NoEpoch)
			if err == nil {
				producers, err = leader.Log.Producers(ctx)
			} else if invalid != nil {
				err = invalid
			}
			partition := kmsg.DescribeProducersResponseTopicPartition{Partition: p, ErrorCode: n.code(err)}
			for _, p := range producers {
				partition.ActiveProducers = append(partition.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
					ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
					CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TxnFirstOffset,
				})
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) describeLogDirs(req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	wanted := map[broker.TopicPartition]bool{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			wanted[broker.TopicPartition{Topic: t.Topic, Partition: p}] = true
		}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = n.catalog.Dir()
	for tp, l := range n.catalog.Logs() {
		if req.Topics != nil && !wanted[tp] {
			continue
		}
		if len(dir.Topics) == 0 || dir.Topics[len(dir.Topics)-1].Topic != tp.Topic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: tp.Topic})
		}
		topic := &dir.Topics[len(dir.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: tp.Partition, Size: l.Stats().LocalBytes})
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}
