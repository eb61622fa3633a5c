package kafka

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// A commit gathers one request's offsets. Those that are refused do not stop the rest.
type commit struct {
	group.Commit
	refused map[table.Partition]int16
	outcome int16
}

func newCommit(c group.Commit) *commit {
	c.Offsets = map[table.Partition]group.Offset{}
	return &commit{Commit: c, refused: map[table.Partition]int16{}}
}

func (c *commit) add(catalog *broker.Catalog, p table.Partition, offset int64, leaderEpoch int32, metadata *string) {
	o := group.Offset{Offset: offset, LeaderEpoch: leaderEpoch}
	if metadata != nil {
		o.Metadata = []byte(*metadata)
	}
	switch _, err := catalog.Log(p.Topic, p.Index); {
	case err != nil && !errors.Is(err, broker.ErrOffline):
		c.refused[p] = kerr.UnknownTopicOrPartition.Code
	case len(o.Metadata) > group.MaxMetadataBytes:
		c.refused[p] = kerr.OffsetMetadataTooLarge.Code
	default:
		c.Offsets[p] = o
	}
}

func (c *commit) store(groups *group.Coordinator) error {
	err := groups.Commit(c.Commit)
	if errors.Is(err, log.ErrTooLarge) {
		return kerr.InvalidCommitOffsetSize
	}
	return err
}

func (c *commit) code(topic string, partition int32) int16 {
	return cmp.Or(c.refused[table.Partition{Topic: topic, Index: partition}], c.outcome)
}

func (n *Node) offsetCommit(req *kmsg.OffsetCommitRequest) kmsg.Response {
	n.deleting.RLock()
	defer n.deleting.RUnlock()
	c := newCommit(group.Commit{Group: req.Group, MemberID: req.MemberID, Generation: req.Generation})
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			c.add(n.catalog, table.Partition{Topic: t.Topic, Index: p.Partition}, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	c.outcome = n.coordinatorCode(c.store(n.groups))

	resp := kmsg.NewPtrOffsetCommitResponse()
	for _, t := range req.Topics {
		topic := kmsg.OffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: c.code(t.Topic, p.Partition)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) txnOffsetCommit(req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	n.deleting.RLock()
	defer n.deleting.RUnlock()
	c := newCommit(group.Commit{Group: req.Group, MemberID: req.MemberID, Generation: req.Generation, Transaction: req.TransactionalID})
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			c.add(n.catalog, table.Partition{Topic: t.Topic, Index: p.Partition}, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	c.outcome = n.commitInTransaction(req, func() error {
		if err := c.store(n.groups); err != nil {
			return err
		}
		// The offsets must be durable before the decision to commit can be stored.
		return n.groups.SyncLog()
	})

	resp := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range req.Topics {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: c.code(t.Topic, p.Partition)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) offsetFetch(req *kmsg.OffsetFetchRequest) kmsg.Response {
	committed, unstable, err := n.groups.Offsets(req.Group)
	resp := &kmsg.OffsetFetchResponse{ErrorCode: n.coordinatorCode(err)}
	var wanted []table.Partition
	if req.Topics == nil {
		wanted = slices.Collect(maps.Keys(committed))
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			wanted = append(wanted, table.Partition{Topic: t.Topic, Index: p})
		}
	}
	slices.SortFunc(wanted, table.Partition.Compare)
	for _, p := range slices.Compact(wanted) {
		partition := kmsg.OffsetFetchResponseTopicPartition{Partition: p.Index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: resp.ErrorCode}
		if o, ok := committed[p]; req.RequireStable && unstable[p] {
			partition.ErrorCode = kerr.UnstableOffsetCommit.Code
		} else if ok {
			partition.Offset = o.Offset
			partition.LeaderEpoch = o.LeaderEpoch
			partition.Metadata = new(string(o.Metadata))
		}
		if len(resp.Topics) == 0 || resp.Topics[len(resp.Topics)-1].Topic != p.Topic {
			resp.Topics = append(resp.Topics, kmsg.OffsetFetchResponseTopic{Topic: p.Topic})
		}
		topic := &resp.Topics[len(resp.Topics)-1]
		topic.Partitions = append(topic.Partitions, partition)
	}
	return resp
}
