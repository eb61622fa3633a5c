package kafka

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/table"
)

func (n *Node) offsetFetch(req *kmsg.OffsetFetchRequest) kmsg.Response {
	if req.Version < 8 {
		return n.offsetFetchOfOneGroup(req)
	}
	resp := kmsg.NewPtrOffsetFetchResponse()
	seen := set[string]{}
	for _, asked := range req.Groups {
		if seen.add(asked.Group) {
			resp.Groups = append(resp.Groups, n.fetchOffsets(asked, req))
		}
	}
	return resp
}

func (n *Node) offsetFetchOfOneGroup(req *kmsg.OffsetFetchRequest) kmsg.Response {
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range req.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	answer := n.fetchOffsets(asked, req)
	resp := &kmsg.OffsetFetchResponse{ErrorCode: answer.ErrorCode}
	for _, t := range answer.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// fetchOffsets answers for one group. Null topics stand for all in which it has offsets.
func (n *Node) fetchOffsets(asked kmsg.OffsetFetchRequestGroup, req *kmsg.OffsetFetchRequest) kmsg.OffsetFetchResponseGroup {
	committed, unstable, err := n.groups().Offsets(asked.Group, partitionsIn(asked.Topics)...)
	answer := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: n.coordinatorCode(err)}
	// Version 1 has an error code only in each partition.
	if err != nil && req.Version >= 2 {
		return answer
	}
	if asked.Topics == nil {
		asked.Topics = byTopic(slices.SortedFunc(maps.Keys(committed), table.Partition.Compare))
	}
	seen := set[table.Partition]{}
	for _, t := range asked.Topics {
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p := table.Partition{Topic: t.Topic, Index: index}
			if !seen.add(p) {
				continue
			}
			partition := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: answer.ErrorCode}
			if o, ok := committed[p]; req.RequireStable && unstable[p] {
				partition.ErrorCode = kerr.UnstableOffsetCommit.Code
			} else if ok {
				partition.Offset = o.Offset
				partition.LeaderEpoch = o.LeaderEpoch
				partition.Metadata = new(string(o.Metadata))
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		answer.Topics = append(answer.Topics, topic)
	}
	return answer
}

// partitionsIn returns nil only for nil.
func partitionsIn(topics []kmsg.OffsetFetchRequestGroupTopic) []table.Partition {
	if topics == nil {
		return nil
	}
	partitions := []table.Partition{}
	for _, t := range topics {
		for _, index := range t.Partitions {
			partitions = append(partitions, table.Partition{Topic: t.Topic, Index: index})
		}
	}
	return partitions
}

func byTopic(sorted []table.Partition) (topics []kmsg.OffsetFetchRequestGroupTopic) {
	for _, p := range sorted {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.Topic {
			topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.Index)
	}
	return topics
}
