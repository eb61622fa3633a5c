package kafka

import (
	"cmp"
	"errors"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// maxMetadataLength limits an offset's metadata. Kafka counts it in UTF-16.
const maxMetadataLength = 4096

// A commit gathers one request's offsets. Those that are refused do not stop the rest.
type commit struct {
	group.Commit
	refused map[table.Partition]int16
	outcome int16
	// knowsGroupNotFound says that the request's version has an error for an unknown group.
	knowsGroupNotFound bool
}

func newCommit(c group.Commit) *commit {
	c.Offsets = map[table.Partition]group.Offset{}
	return &commit{Commit: c, refused: map[table.Partition]int16{}}
}

func (c *commit) add(n *Node, p table.Partition, offset int64, leaderEpoch int32, metadata *string) {
	o := group.Offset{Offset: offset, LeaderEpoch: leaderEpoch}
	if metadata != nil {
		o.Metadata = []byte(*metadata)
	}
	switch {
	case !n.hasPartition(p):
		c.refused[p] = kerr.UnknownTopicOrPartition.Code
	case len(o.Metadata) > maxMetadataLength && len(utf16.Encode([]rune(*metadata))) > maxMetadataLength:
		c.refused[p] = kerr.OffsetMetadataTooLarge.Code
	default:
		c.Offsets[p] = o
	}
}

func (n *Node) hasPartition(p table.Partition) bool { return !isGone(n.scope.checkPartition(p)) }

func (c *commit) store(groups *group.Coordinator) error {
	err := groups.Commit(c.Commit)
	switch {
	case errors.Is(err, log.ErrTooLarge):
		return kerr.InvalidCommitOffsetSize
	case errors.Is(err, kerr.GroupIDNotFound) && !c.knowsGroupNotFound:
		return kerr.IllegalGeneration
	}
	return err
}

func (c *commit) code(topic string, partition int32) int16 {
	refusal := c.refused[table.Partition{Topic: topic, Index: partition}]
	if refusal == kerr.UnknownTopicOrPartition.Code {
		return refusal
	}
	return cmp.Or(c.outcome, refusal)
}

func (n *Node) offsetCommit(req *kmsg.OffsetCommitRequest) kmsg.Response {
	n.deleting.RLock()
	defer n.deleting.RUnlock()
	c := newCommit(group.Commit{Group: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID, Generation: req.Generation})
	c.knowsGroupNotFound = req.Version >= 9
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			c.add(n, table.Partition{Topic: t.Topic, Index: p.Partition}, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	c.outcome = n.coordinatorCode(c.store(n.groups()))

	resp := kmsg.NewPtrOffsetCommitResponse()
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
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
	c := newCommit(group.Commit{Group: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID, Generation: req.Generation, Transaction: req.TransactionalID})
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			c.add(n, table.Partition{Topic: t.Topic, Index: p.Partition}, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	c.outcome = n.commitInTransaction(req, func(groups *group.Coordinator) error {
		if err := c.store(groups); err != nil {
			return err
		}
		// The offsets must be durable before the decision to commit can be stored.
		return groups.SyncLog()
	})

	resp := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: c.code(t.Topic, p.Partition)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) offsetDelete(req *kmsg.OffsetDeleteRequest) kmsg.Response {
	var known []table.Partition
	unknown := map[table.Partition]bool{}
	seen := set[table.Partition]{}
	for _, t := range req.Topics {
		for _, asked := range t.Partitions {
			switch p := (table.Partition{Topic: t.Topic, Index: asked.Partition}); {
			case !seen.add(p):
			case n.hasPartition(p):
				known = append(known, p)
			default:
				unknown[p] = true
			}
		}
	}
	subscribed, err := n.groups().DeleteOffsets(req.Group, known)
	resp := &kmsg.OffsetDeleteResponse{ErrorCode: n.coordinatorCode(err)}
	if err != nil {
		return resp
	}
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			partition := kmsg.OffsetDeleteResponseTopicPartition{Partition: asked.Partition}
			switch {
			case unknown[table.Partition{Topic: t.Topic, Index: asked.Partition}]:
				partition.ErrorCode = kerr.UnknownTopicOrPartition.Code
			case subscribed[t.Topic]:
				partition.ErrorCode = kerr.GroupSubscribedToTopic.Code
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
