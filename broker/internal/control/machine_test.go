package control

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log/replica"
)

var histories = flag.Int("histories", 20, "how many histories of commands to apply")

// A commander makes commands that are plausible on an image.
type commander struct {
	*rand.Rand
	image *Image
}

func oneOf[T any](c commander, choices ...T) T { return choices[c.IntN(len(choices))] }

func (c commander) nodes() (ids []int32) {
	for _, i := range c.Perm(4)[:1+c.IntN(3)] {
		ids = append(ids, int32(i+1))
	}
	return ids
}

func (c commander) register(id int32, run int64) Command {
	return Command{Register: &Register{
		Node:     Node{ID: id, Rack: fmt.Sprint("rack ", id/2), Directory: fmt.Sprint("directory ", id), Run: run, Shunned: run%3 == 0},
		Unsynced: c.IntN(6) == 0, Founding: &Founding{ClusterID: "cluster"},
	}}
}

func (c commander) next() Command {
	node := 1 + c.Int32N(4)
	known := c.image.Nodes[node]
	if known == nil {
		return c.register(node, 1)
	}
	var ids []PartitionID
	for id := range c.image.Partitions() {
		ids = append(ids, id)
	}
	id := oneOf(c, ids...)
	p := c.image.Partition(id)
	put := &PutTopic{Name: oneOf(c, "a", "b"), ID: broker.ID{1, byte(c.image.Index), byte(c.image.Index >> 8)}}
	put.Policy = Policy{MinInSync: 1 + c.IntN(3), UncleanElection: c.IntN(6) == 0}
	if old := c.image.Topics[put.Name]; old != nil {
		put.ID = old.ID
	}
	if len(ids) < 6 {
		put.Added = [][]int32{c.nodes()}
	}
	propose := Command{Propose: Propose{{id, replica.Proposal{Version: p.Version, InSync: append(c.nodes(), p.Leader)}}}}
	condition := oneOf(c, Sound, Sound, Sound, Sound, Unsynced, Repaired, Damaged, Offline, Ruined)
	return oneOf(c, propose, propose, propose, propose,
		c.register(node, known.Run+1),
		Command{SetUp: &SetUp{Node: node, Run: known.Run, Up: c.IntN(2) == 0}},
		Command{Report: &Report{Node: node, Findings: []Finding{{id, p.Epoch, condition}}}},
		Command{Elect: &Elect{Partitions: []PartitionID{id}, Unclean: c.IntN(3) == 0, Fullest: map[string]int32{id.String(): node}}},
		Command{Moves: Moves{{id, oneOf(c, c.nodes(), c.nodes(), nil)}}},
		Command{Layout: c.image.Layout, PutTopic: put},
		oneOf(c,
			Command{DeleteTopic: &DeleteTopic{Name: id.Topic, ID: id.TopicID}}, Command{Forgotten: c.image.Unforgotten},
			Command{Remove: &Remove{Node: node}}, Command{Admit: &Admit{Node: node, Directory: known.Directory}},
			Command{Promote: &Promote{Node: node}}, Command{Cordon: &Cordon{Node: node, Cordoned: c.IntN(2) == 0}},
			Command{ReserveProducerIDs: 1000}),
	)
}

func roundTrip[T Command | *Image](t *testing.T, value T) (stored string, decoded T) {
	data, err := Encode(value)
	require.NoError(t, err)
	decoded, err = Decode[T](data)
	require.NoError(t, err)
	return string(data), decoded
}

func TestRandomRepeatedAndLateCommandsKeepTheInvariants(t *testing.T) {
	for seed := range uint64(*histories) {
		c := commander{rand.New(rand.NewPCG(seed, 0)), new(Image)}
		var sent []Command
		stored, restored := roundTrip(t, c.image)
		for index := uint64(1); index <= 300; index++ {
			command := c.next()
			if len(sent) > 0 && c.IntN(5) == 0 {
				command = oneOf(c, sent[len(sent)-1], oneOf(c, sent...))
			}
			sent = append(sent, command)
			text, command := roundTrip(t, command)
			where := fmt.Sprintf("seed %d, command %d: %s on %s", seed, index, text, stored)

			next, refusal := c.image.Apply(index, command)
			old, _ := Encode(c.image)
			require.Equal(t, stored, string(old), "an image has changed: %s", where)
			twin, twinRefusal := restored.Apply(index, command)
			require.Equal(t, refusal, twinRefusal, where)
			twinStored, _ := Encode(twin)
			stored, restored = roundTrip(t, next)
			require.Equal(t, stored, string(twinStored), "a snapshot goes on differently: %s", where)

			require.GreaterOrEqual(t, next.NextProducerID, c.image.NextProducerID, where)
			for id, p := range next.Partitions() {
				require.Empty(t, brokenRule(next, next.Topics[id.Topic], p), "%s is %+v: %s", id, p, where)
				if was := c.image.Partition(id); was != nil {
					mayLose := next.Topics[id.Topic].Policy.UncleanElection || command.Elect != nil && command.Elect.Unclean
					require.Empty(t, brokenStep(was, p, command, mayLose), "%s is %+v: %s", id, p, where)
				}
			}
			c.image = next
		}
	}
}

func isSubset(part, whole []int32) bool {
	return !slices.ContainsFunc(part, func(id int32) bool { return !slices.Contains(whole, id) })
}

func brokenRule(image *Image, topic *Topic, p *Partition) string {
	safe := slices.Concat(p.InSync, p.Eligible)
	switch {
	case len(p.Replicas) == 0 || !isSubset(slices.Concat(safe, p.Offline, p.Target()), p.Replicas):
		return "every list has only replicas"
	case len(slices.Compact(slices.Sorted(slices.Values(safe)))) != len(safe):
		return "no replica is safe twice"
	case p.Leader != replica.None && !slices.Contains(p.InSync, p.Leader):
		return "the leader is in sync"
	case slices.ContainsFunc(p.InSync, func(id int32) bool { return !image.CanServe(p, id) }):
		return "whoever is in sync can serve"
	case p.Leader == replica.None && slices.ContainsFunc(safe, func(id int32) bool { return image.CanServe(p, id) }):
		return "there is a leader if there can be one"
	case topic.isReadyToMove(p):
		return "a move that is ready is finished"
	case p.CanCommit() && len(p.Eligible) > 0:
		return "none is eligible while records are committed without it"
	}
	return ""
}

func brokenStep(was, p *Partition, command Command, mayLose bool) string {
	isUnclean := p.Leader != replica.None && !was.IsSafe(p.Leader)
	switch {
	case p.Version < was.Version || p.Epoch < was.Epoch:
		return "versions and epochs never fall"
	case p.Version == was.Version && fmt.Sprint(*p) != fmt.Sprint(*was):
		return "each change has a version"
	case p.Epoch == was.Epoch && (p.Leader != was.Leader || !isSubset(was.Replicas, p.Replicas)):
		return "another leader, or the loss of a replica, has another epoch"
	case command.Propose != nil && (isUnclean || !isSubset(p.InSync, slices.Concat(was.InSync, command.Propose[0].InSync))) &&
		command.Propose[0].Version != was.Version:
		return "a late proposal adds nobody"
	case command.Propose != nil:
	case isUnclean && (!mayLose || p.UncleanEpoch <= was.Epoch):
		return "only a safe replica is elected, unless that is asked for"
	case !isUnclean && slices.ContainsFunc(p.Replicas, func(id int32) bool { return p.IsSafe(id) && !was.IsSafe(id) }):
		return "only a leader's proposal makes a replica safe"
	}
	return ""
}
