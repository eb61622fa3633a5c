package kafka

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/control"
)

// A reassignment is that of one AlterPartitionReassignments request.
type reassignment struct {
	req *kmsg.AlterPartitionAssignmentsRequest
	// outcomes has one for each partition in the request, by the last plan.
	outcomes []error
	// cancelled has the moves that any plan has turned back, and which a later one may find gone.
	cancelled set[control.PartitionID]
}

// plan keeps the last that can be done of what is asked for one partition.
func (r *reassignment) plan(image *control.Image) (moves control.Moves) {
	r.outcomes = nil
	places := map[control.PartitionID]int{}
	for _, t := range r.req.Topics {
		for _, asked := range t.Partitions {
			move, err := r.check(image, t.Topic, asked)
			r.outcomes = append(r.outcomes, err)
			if move == nil {
				continue
			}
			if place, isRepeated := places[move.PartitionID]; isRepeated {
				moves[place] = *move
			} else {
				places[move.PartitionID] = len(moves)
				moves = append(moves, *move)
			}
		}
	}
	return moves
}

// check returns no move and no error if there is nothing to do.
func (r *reassignment) check(image *control.Image, topic string, asked kmsg.AlterPartitionAssignmentsRequestTopicPartition) (*control.Reassignment, error) {
	id, p, err := findReplicated(image, topic, asked.Partition)
	if err != nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	move, isCancel := control.Reassignment{PartitionID: id, To: asked.Replicas}, asked.Replicas == nil
	if isCancel && p.Move == nil && r.cancelled.has(id) {
		return nil, nil
	}
	if err := image.CheckMove(move); err != nil {
		return nil, err
	}
	switch {
	case isCancel:
		r.cancelled.add(id)
	case !r.req.AllowReplicationFactorChange && len(move.To) != len(p.Target()):
		return nil, refusal{kerr.InvalidReplicationFactor, "the request does not allow the number of replicas to change"}
	case slices.Equal(move.To, p.Target()):
		return nil, nil
	}
	return &move, nil
}

func (n *Node) alterPartitionReassignments(ctx context.Context, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	r := reassignment{req: req, cancelled: set[control.PartitionID]{}}
	if err := n.scope.reassign(ctx, r.plan); err != nil {
		return n.refuse(req, err)
	}
	resp := &kmsg.AlterPartitionAssignmentsResponse{AllowReplicationFactorChange: req.AllowReplicationFactorChange}
	for _, t := range req.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			p := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: asked.Partition}
			p.ErrorCode, p.ErrorMessage = n.explain(r.outcomes[0])
			r.outcomes = r.outcomes[1:]
			topic.Partitions = append(topic.Partitions, p)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// listPartitionReassignments has the coordinator's only if that is named. It moves by itself as
// nodes come, and Kafka's tool starts nothing while any move is listed.
func (n *Node) listPartitionReassignments(ctx context.Context, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	resp := kmsg.NewPtrListPartitionReassignmentsResponse()
	image, err := n.scope.latest(ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = n.explain(err)
		return resp
	}
	wanted := set[control.PartitionID]{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			if id, _, err := findReplicated(image, t.Topic, index); err == nil {
				wanted.add(id)
			}
		}
	}
	for id, p := range image.Partitions() {
		if isWanted := wanted.has(id) || req.Topics == nil && id != control.CoordinatorID; p.Move == nil || !isWanted {
			continue
		}
		if len(resp.Topics) == 0 || resp.Topics[len(resp.Topics)-1].Topic != id.Topic {
			resp.Topics = append(resp.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: id.Topic})
		}
		// Clients take the target to be the replicas without those being removed, in this order.
		removing := except(p.Replicas, p.Move.To)
		topic := &resp.Topics[len(resp.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
			Partition: id.Index, Replicas: slices.Concat(p.Move.To, removing),
			AddingReplicas: except(p.Replicas, p.Move.From), RemovingReplicas: removing,
		})
	}
	return resp
}

func except(ids, unwanted []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(unwanted, id) })
}

// alterReplicaLogDirs has nothing to move, since a node has one directory. Kafka's tool names it in
// the plan that undoes a reassignment.
func (n *Node) alterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		isOurs := filepath.Clean(dir.Dir) == filepath.Clean(n.catalog.Dir())
		for _, t := range dir.Topics {
			topic := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				p := kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index}
				switch _, err := n.catalog.Log(t.Topic, index); {
				case !isOurs:
					p.ErrorCode = kerr.LogDirNotFound.Code
				case isGone(err):
					p.ErrorCode = kerr.UnknownTopicOrPartition.Code
				case err != nil:
					p.ErrorCode = kerr.ReplicaNotAvailable.Code
				}
				topic.Partitions = append(topic.Partitions, p)
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return resp
}
