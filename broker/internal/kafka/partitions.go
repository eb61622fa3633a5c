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
	for _, t := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			found, err := n.listOffset(ctx, t.Topic, p, fetch.Isolation(req.IsolationLevel))
			if err != nil {
				found = log.ListedOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
			}
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: n.code(err),
				Offset: found.Offset, Timestamp: found.Timestamp, LeaderEpoch: found.LeaderEpoch,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) listOffset(ctx context.Context, topic string, p kmsg.ListOffsetsRequestTopicPartition, isolation log.Isolation) (log.ListedOffset, error) {
	leader, err := n.findLeader(lead.Named(topic), p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return log.ListedOffset{}, err
	}
	if p.Timestamp < log.EarliestPendingUpload {
		return log.ListedOffset{}, kerr.UnsupportedVersion
	}
	if p.Timestamp >= 0 || p.Timestamp == log.MaxTimestamp {
		defer n.searching.take()()
	}
	return leader.Log.ListOffset(ctx, p.Timestamp, isolation)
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

func (n *Node) deleteRecords(req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteRecordsResponse()
	for _, t := range req.Topics {
		topic := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		deletes := n.policyDeletes(t.Topic)
		for _, p := range t.Partitions {
			start, err := n.deleteBefore(t.Topic, p, deletes)
			topic.Partitions = append(topic.Partitions,
				kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: start, ErrorCode: n.code(err)})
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

func (n *Node) deleteBefore(topic string, p kmsg.DeleteRecordsRequestTopicPartition, policyDeletes bool) (logStart int64, err error) {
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
	if err := l.DeleteBefore(p.Offset); err != nil {
		return -1, err
	}
	return l.Offsets().LogStart, nil
}

func (n *Node) describeProducers(ctx context.Context, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeProducersResponse()
	seen := set[broker.TopicPartition]{}
	for _, t := range req.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			if !seen.add(broker.TopicPartition{Topic: t.Topic, Partition: p}) {
				continue
			}
			var producers []log.Producer
			leader, err := n.findLeader(lead.Named(t.Topic), p, lead.NoEpoch)
			if err == nil {
				producers, err = leader.Log.Producers(ctx)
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
