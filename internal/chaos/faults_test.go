//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/pause"
)

const (
	// churned is the topic that is deleted and made again.
	churned = "churned"
	// recreation names the fault that does so.
	recreation = "topic made again"
)

// A fault begins at once, and lasts until its end is called.
type fault struct {
	name   string
	weight int
	kind   faultKind
	begin  func(*nemesis) (end func())
}

type faultKind int

const (
	// An outage may meet any other, and come before the cluster has got over the last.
	outage faultKind = iota
	// A crash is an outage where every write is synced, and otherwise a loss.
	crash
	// A change goes on in the background, and may be able to finish only once the outages have ended.
	change
	// A loss takes data from one node. It comes alone, when the cluster has healed.
	loss
)

var faults = []fault{
	{"kill", 5, crash, (*nemesis).kill},
	{"restart", 2, outage, (*nemesis).restart},
	{"pause", 4, outage, (*nemesis).pause},
	{"partition", 4, outage, (*nemesis).partition},
	{"one-way partition", 4, outage, (*nemesis).partitionOneWay},
	{"reassignment", 3, change, (*nemesis).reassign},
	{recreation, 2, change, (*nemesis).recreate},
	{"full disk", 2, loss, (*nemesis).fillDisk},
	{"flipped bit", 2, loss, (*nemesis).flipBit},
	{"lost partition", 2, loss, (*nemesis).losePartition},
	{"lost node", 1, loss, (*nemesis).loseNode},
}

// A nemesis brings faults on a cluster. Its seed picks them, but not what the cluster is doing then.
type nemesis struct {
	*cluster
	random   *rand.Rand
	isSynced bool
	choices  []fault
	counts   map[string]int
	// spared has the nodes whose processes no fault of this round has taken, in random order.
	spared []*node
	// churnedID is that of the last topic with the name.
	churnedID kadm.TopicID
}

// newNemesis uses the faults with some names, or with none all.
func newNemesis(c *cluster, seed uint64, isSynced bool, names []string) *nemesis {
	n := &nemesis{cluster: c, random: rand.New(rand.NewPCG(seed, 1)), isSynced: isSynced, counts: map[string]int{}}
	for _, f := range faults {
		if f.kind == crash && !isSynced {
			f.kind = loss
		}
		if (len(names) == 0 || slices.Contains(names, f.name)) && (c.hasDisks || f.name != "full disk") {
			n.choices = append(n.choices, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	require.NotEmpty(c.t, n.choices, "there is no fault among %q that can be used here", names)
	// A broker that acknowledges too early may fail the filling, before the checker has seen anything.
	if slices.ContainsFunc(n.choices, func(f fault) bool { return f.name == recreation }) {
		c.mustCreate(churned)
		n.fillChurned()
	}
	return n
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (n *nemesis) shuffled() []*node {
	nodes := slices.Clone(n.nodes)
	n.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

func (n *nemesis) wait(ctx context.Context, least, most time.Duration) {
	_ = pause.For(ctx, least+time.Duration(n.random.Int64N(int64(most-least)))) // The run is then over.
}

// run returns with every fault ended, and the cluster healed.
func (n *nemesis) run(ctx context.Context) {
	for ctx.Err() == nil && !n.t.Failed() {
		n.round(ctx)
		n.wait(ctx, 200*time.Millisecond, 3*time.Second)
	}
	n.awaitHealed()
}

// round holds its faults for more or less than the nodes' timeouts, and now and then a transaction's.
func (n *nemesis) round(ctx context.Context) {
	chosen := []fault{pick(n.random, n.choices)}
	for range n.random.IntN(4) {
		other := pick(n.random, n.choices)
		if chosen[0].kind != loss && other.kind != loss && !slices.ContainsFunc(chosen, func(f fault) bool { return f.name == other.name }) {
			chosen = append(chosen, other)
		}
	}
	if chosen[0].kind == loss {
		n.awaitHealed()
		defer n.awaitHealed()
	}
	n.spared = n.shuffled()
	var outages, changes []func()
	for _, f := range chosen {
		n.note("FAULT: %s", f.name)
		n.counts[f.name]++
		if end := f.begin(n); f.kind == change {
			changes = append(changes, end)
		} else {
			outages = append(outages, end)
		}
		n.wait(ctx, 0, 500*time.Millisecond)
	}
	longest := 4 * time.Second
	if n.random.IntN(12) == 0 {
		longest = 2 * txnTimeout
	}
	n.wait(ctx, 100*time.Millisecond, longest)
	n.note("the faults end")
	for _, end := range slices.Concat(outages, changes) {
		end()
	}
}

// victims takes one node or, now and then, any number up to all.
func (n *nemesis) victims(mayBeMany bool) (taken []*node) {
	count := 1
	if mayBeMany && n.random.IntN(3) == 0 {
		count += n.random.IntN(len(n.nodes))
	}
	count = min(count, len(n.spared))
	taken, n.spared = n.spared[:count], n.spared[count:]
	return taken
}

// each does something to some nodes, and returns what undoes it.
func each(nodes []*node, do, undo func(*node)) (end func()) {
	for _, victim := range nodes {
		do(victim)
	}
	return func() {
		for _, victim := range nodes {
			undo(victim)
		}
	}
}

func startAgain(n *node) { n.start() }

func (n *nemesis) kill() func() { return each(n.victims(n.isSynced), (*node).kill, startAgain) }

// restart waits for the node to listen, before which it may not handle signals.
func (n *nemesis) restart() func() {
	return each(n.victims(false), func(victim *node) {
		victim.awaitListening()
		victim.stop()
	}, startAgain)
}

func (n *nemesis) pause() func() {
	return each(n.victims(true), func(victim *node) {
		n.note("node %d is paused", victim.id)
		victim.signal(syscall.SIGSTOP)
	}, func(victim *node) { victim.signal(syscall.SIGCONT) })
}

// split cuts the routes between a minority and the rest. It may leave a node that reaches both.
func (n *nemesis) split(routes func(few, many int32) []route) (end func()) {
	nodes := n.shuffled()
	few := 1 + n.random.IntN(len(nodes)/2)
	bridges := n.random.IntN(3) / 2
	for _, a := range nodes[:few] {
		for _, b := range nodes[few+bridges:] {
			n.note("cut: %v", routes(a.id, b.id))
			n.network.cut(routes(a.id, b.id)...)
		}
	}
	reset := n.random.IntN(2) == 0
	return func() { n.network.mend(reset) }
}

// silence has the routes by which one node's bytes reach another.
func silence(from, to int32) []route { return []route{{from, to, false}, {to, from, true}} }

func (n *nemesis) partition() func() {
	return n.split(func(a, b int32) []route { return append(silence(a, b), silence(b, a)...) })
}

// partitionOneWay stops the bytes of one side, or like a firewall the connections that it dials.
func (n *nemesis) partitionOneWay() func() {
	return n.split(pick(n.random, []func(a, b int32) []route{
		silence,
		func(a, b int32) []route { return silence(b, a) },
		func(a, b int32) []route { return []route{{a, b, false}} },
		func(a, b int32) []route { return []route{{b, a, false}} },
	}))
}

// inBackground returns what waits for some work.
func (n *nemesis) inBackground(what string, work func() error) (end func()) {
	var err error
	var working sync.WaitGroup
	working.Go(func() { err = work() })
	return func() {
		working.Wait()
		require.NoError(n.t, err, what)
	}
}

// reassign moves a topic's partitions and elects their preferred leaders. With three nodes, that
// changes only the leaders.
func (n *nemesis) reassign() func() {
	topic := pick(n.random, allTopics)
	var moves kadm.AlterPartitionAssignmentsReq
	var moved kadm.TopicsSet
	for partition := range int32(partitions) {
		var to []int32
		for _, node := range n.shuffled()[:replicas] {
			to = append(to, node.id)
		}
		moves.Assign(topic, partition, to)
		moved.Add(topic, partition)
	}
	n.note("moves: %v", moves)
	return n.inBackground("a reassignment", func() error {
		return n.retry(func(ctx context.Context) error {
			started, err := n.admin.AlterPartitionAssignments(ctx, moves)
			if err := errors.Join(err, started.Error()); err != nil {
				return err
			}
			_, err = n.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, moved) // Some cannot lead yet.
			return err
		})
	})
}

// recreate checks that the new topic has just what was written to it, on each replica.
func (n *nemesis) recreate() func() {
	client := n.client()
	wait := n.inBackground("making a topic again", func() error {
		if err := n.retry(func(ctx context.Context) error { return deleteTopic(ctx, client, n.churnedID) }); err != nil {
			return err
		}
		return n.create(churned)
	})
	return func() {
		defer client.Close()
		wait()
		n.fillChurned()
	}
}

// deleteTopic goes by the id, so that a request which arrives late leaves the next topic alone.
func deleteTopic(ctx context.Context, client *kgo.Client, id [16]byte) error {
	request := kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}, TimeoutMillis: 2000}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.Topics[0].ErrorCode); !errors.Is(err, kerr.UnknownTopicID) {
		return err
	}
	return nil
}

// fillChurned writes to a topic that has just been made, and reads it back.
func (n *nemesis) fillChurned() {
	n.awaitHealed()
	n.await("a new topic id", func(context.Context) error {
		id := n.describe(churned).ID
		if id == n.churnedID {
			return errors.New("the topic still has its old one")
		}
		n.churnedID = id
		return nil
	})
	ctx, cancel := context.WithTimeout(n.t.Context(), patience)
	defer cancel()
	client := n.client()
	defer client.Close()
	want := map[place][]entry{}
	var records []*kgo.Record
	for _, p := range placesOf(churned) {
		for offset := range 1 + n.random.Int64N(5) {
			value := fmt.Sprint(n.churnedID, "-", offset)
			want[p] = append(want[p], entry{p, offset, value})
			records = append(records, &kgo.Record{Topic: churned, Partition: p.partition, Value: []byte(value)})
		}
	}
	require.NoError(n.t, client.ProduceSync(ctx, records...).FirstErr())
	require.Equal(n.t, want, n.readAll(churned))
	n.compareReplicas(churned)
}

// fillDisk shrinks a file system to what it holds, again and again as the node frees room.
func (n *nemesis) fillDisk() func() {
	victim := pick(n.random, n.nodes)
	n.note("node %d has a full disk", victim.id)
	resize := func(size int64) error {
		return syscall.Mount("tmpfs", victim.disk, "tmpfs", syscall.MS_REMOUNT, fmt.Sprint("size=", size))
	}
	filler := newCrew(n.t.Context())
	filler.start(func(ctx context.Context) {
		for ; ctx.Err() == nil; _ = pause.For(ctx, 50*time.Millisecond) {
			var stat syscall.Statfs_t
			if syscall.Statfs(victim.disk, &stat) == nil && stat.Bfree > 0 {
				_ = resize(int64(stat.Blocks-stat.Bfree) * stat.Bsize) // It fails if the node has just taken more.
			}
		}
	})
	return func() {
		n.wait(n.t.Context(), time.Second, 3*time.Second) // for the room that the logs have reserved to run out
		filler.stop()
		require.NoError(n.t, resize(diskBytes))
	}
}

// harmReplica does harm to one of a partition or of the coordinator's, on a node that runs or is
// stopped. The fault ends when the harm reports that the node has made it good.
func (n *nemesis) harmReplica(harm func(victim *node, dir string) (isMended func() bool)) (end func()) {
	names := slices.Clone(coordinatorLogs)
	for _, p := range placesOf(allTopics...) {
		names = append(names, p.String())
	}
	var name string
	var victim *node
	n.await("a replica with records, which is not being removed", func(context.Context) error {
		name = pick(n.random, names)
		holders := n.holders(name)
		if len(holders) != replicas {
			return fmt.Errorf("%d nodes have %s", len(holders), name)
		}
		victim = pick(n.random, holders)
		if held, err := readReplica(filepath.Join(victim.data, name)); len(held) == 0 {
			return errors.Join(err, fmt.Errorf("%s is empty", name))
		}
		return nil
	})
	isStopped := n.random.IntN(2) == 0
	if isStopped {
		victim.kill()
	}
	n.note("harm to %s on node %d", name, victim.id)
	isMended := harm(victim, filepath.Join(victim.data, name))
	if isStopped {
		victim.start()
	}
	return func() {
		n.await("a repair", func(context.Context) error {
			if !isMended() {
				return fmt.Errorf("node %d has not repaired %s", victim.id, name)
			}
			return nil
		})
	}
}

// flipBit keeps to the older half of a segment. Consumers are sent batches unchecked, and no
// checksum covers a batch's offset.
func (n *nemesis) flipBit() func() {
	return n.harmReplica(func(_ *node, dir string) func() bool {
		var path string
		var batches []byte
		var file *os.File
		n.await("a segment with records", func(context.Context) (err error) {
			path = pick(n.random, segments(dir))
			batches, err = readBatches(path)
			if len(batches) == 0 {
				return errors.Join(err, errors.New("it is empty"))
			}
			file, err = os.OpenFile(path, os.O_RDWR, 0) // Compaction may have removed it.
			return err
		})
		n.t.Cleanup(func() { file.Close() }) // Till then no other file can pass for it.
		at := n.random.IntN(len(batches) / 2)
		flipped := batches[at] ^ 1<<n.random.IntN(8)
		n.note("byte %d of %s goes from %#x to %#x", at, path, batches[at], flipped)
		_, err := file.WriteAt([]byte{flipped}, int64(at))
		require.NoError(n.t, err)
		harmed, err := file.Stat()
		require.NoError(n.t, err)
		return func() bool {
			// A replay of the journal writes the byte again.
			present, err := os.Stat(path)
			now, _ := os.ReadFile(path)
			return err != nil || !os.SameFile(harmed, present) || len(now) <= at || now[at] != flipped
		}
	})
}

// losePartition removes a directory at one stroke.
func (n *nemesis) losePartition() func() {
	return n.harmReplica(func(victim *node, dir string) func() bool {
		lost := filepath.Join(victim.disk, "lost")
		require.NoError(n.t, os.Rename(dir, lost))
		require.NoError(n.t, os.RemoveAll(lost))
		return func() bool { return len(segments(dir)) > 0 }
	})
}

// loseNode ends as an operator would end it.
func (n *nemesis) loseNode() func() {
	nodes := n.shuffled()
	victim, other := nodes[0], nodes[1]
	victim.kill()
	require.NoError(n.t, os.RemoveAll(victim.data))
	operate := func(verb string) {
		n.await("strake cluster "+verb, func(ctx context.Context) error {
			_, err := other.operate(ctx, verb, fmt.Sprint(victim.id))
			return err
		})
	}
	return func() {
		operate("remove")
		victim.start("--join", other.advertised)
		operate("promote")
	}
}
