package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/lead"
)

// The first versions whose answers say where a partition's leader is (KIP-951).
const (
	produceHintsSince = 10
	fetchHintsSince   = 16
)

// hints tell a client where the leader has gone, which spares it a pause and a metadata request.
type hints struct {
	node *Node
	// leaders has each node that has been named.
	leaders []*control.Node
}

// find takes the code of a partition's answer.
func (h *hints) find(topic lead.Topic, partition int32, code int16) (leader, epoch int32, found bool) {
	isFenced := code == kerr.FencedLeaderEpoch.Code
	if !isFenced && code != kerr.NotLeaderForPartition.Code {
		return 0, 0, false
	}
	if topic.ByID {
		topic.Name, _ = h.node.topicName(topic.ID) // No topic has the empty name.
	}
	image := h.node.member.Image()
	id, p, err := cluster.Partition(image, topic.Name, partition)
	if err != nil || topic.ByID && id.TopicID != topic.ID || !image.IsUp(p.Leader) {
		return 0, 0, false
	}
	// A client follows a hint at once, so one to a node that has yet to take its role would make it spin.
	if p.Leader == h.node.self.ID && !isFenced {
		return 0, 0, false
	}
	if !slices.ContainsFunc(h.leaders, func(n *control.Node) bool { return n.ID == p.Leader }) {
		h.leaders = append(h.leaders, image.Nodes[p.Leader])
	}
	return p.Leader, p.Epoch, true
}

func (n *Node) hintProducer(req *kmsg.ProduceRequest, resp *kmsg.ProduceResponse) {
	if n.member == nil || req.Version < produceHintsSince {
		return
	}
	h := hints{node: n}
	for _, t := range resp.Topics {
		topic := producedTo(req, kmsg.ProduceRequestTopic{Topic: t.Topic, TopicID: t.TopicID})
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if leader, epoch, found := h.find(topic, p.Partition, p.ErrorCode); found {
				p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = leader, epoch
			}
		}
	}
	for _, b := range h.leaders {
		resp.Brokers = append(resp.Brokers, kmsg.ProduceResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b.Broker())})
	}
}

func (n *Node) hintConsumer(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) {
	if n.member == nil || req.Version < fetchHintsSince {
		return
	}
	h := hints{node: n}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if leader, epoch, found := h.find(lead.Topic{ID: t.TopicID, ByID: true}, p.Partition, p.ErrorCode); found {
				p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = leader, epoch
			}
		}
	}
	for _, b := range h.leaders {
		resp.Brokers = append(resp.Brokers, kmsg.FetchResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b.Broker())})
	}
}
