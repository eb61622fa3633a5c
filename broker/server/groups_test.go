package server_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/server"
)

// A tally is who has read which value.
type tally struct {
	mu      sync.Mutex
	readers map[string][]string
}

// consume reads and commits as a member of group g, until leave is called.
func (y *tally) consume(n *node, name string) (leave func()) {
	c := n.client(kgo.ClientID(name), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), kgo.HeartbeatInterval(50*time.Millisecond), kgo.FetchMaxWait(50*time.Millisecond))
	ctx, cancel := context.WithCancel(n.ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for ctx.Err() == nil {
			records := c.PollFetches(ctx).Records()
			if len(records) > 0 && c.CommitRecords(ctx, records...) == nil {
				y.mu.Lock()
				for _, r := range records {
					y.readers[string(r.Value)] = append(y.readers[string(r.Value)], name)
				}
				y.mu.Unlock()
			}
			c.AllowRebalance()
		}
	})
	leave = func() {
		cancel()
		reading.Wait()
		c.Close()
	}
	leave = sync.OnceFunc(leave)
	n.t.Cleanup(leave)
	return leave
}

func (y *tally) snapshot() map[string][]string {
	y.mu.Lock()
	defer y.mu.Unlock()
	return maps.Clone(y.readers)
}

func TestTwoConsumersShareAGroupThroughRebalancesAndARestart(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	admin, producer, y := n.admin(), n.client(), &tally{readers: map[string][]string{}}
	sent := 0
	// round sends a record to each partition once the group has settled, and
	// returns who read them.
	round := func(members int) []string {
		eventually(t, func() bool {
			groups, err := admin.DescribeGroups(n.ctx, "g")
			g := groups["g"]
			return err == nil && g.State == "Stable" && len(g.Members) == members && !slices.ContainsFunc(g.Members, func(m kadm.DescribedGroupMember) bool {
				assigned, _ := m.Assigned.AsConsumer()
				return len(assigned.Topics) != 1 || len(assigned.Topics[0].Partitions) != 2/members
			})
		}, "the group settles")
		values := numbered(sent, sent+2)
		sent += 2
		n.produce(producer, "t", 0, values[0])
		n.produce(producer, "t", 1, values[1])
		eventually(t, func() bool { return len(y.snapshot()) == sent }, "both records are read and committed")
		return slices.Concat(y.snapshot()[values[0]], y.snapshot()[values[1]])
	}

	leave := y.consume(n, "a")
	require.Equal(t, []string{"a", "a"}, round(1))
	y.consume(n, "b")
	require.ElementsMatch(t, []string{"a", "b"}, round(2))
	n.restart()
	require.ElementsMatch(t, []string{"a", "b"}, round(2))
	leave()
	require.Equal(t, []string{"b", "b"}, round(1))
	for value, readers := range y.snapshot() {
		require.Len(t, readers, 1, "record %s", value)
	}

	listed, err := admin.ListGroups(n.ctx, "stable")
	require.NoError(t, err)
	require.Equal(t, "consumer", listed["g"].ProtocolType)
	_, err = admin.DeleteGroup(n.ctx, "g")
	require.ErrorIs(t, err, kerr.NonEmptyGroup)
	require.ErrorIs(t, admin.CommitAllOffsets(n.ctx, "g", offsets(kadm.Offset{Topic: "t"})), kerr.UnknownMemberID)
}

func offsets(list ...kadm.Offset) kadm.Offsets { return kadm.OffsetsList(list).Offsets() }

// committed returns the offsets of group g.
func (n *node) committed() kadm.OffsetsList {
	fetched, err := n.admin().FetchOffsets(n.ctx, "g")
	require.NoError(n.t, err)
	list := fetched.Offsets().Sorted()
	for i := range list {
		list[i].TopicID = kadm.TopicID{}
	}
	return list
}

func TestOffsetsLastUntilTheirGroupOrTopicIsDeleted(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("kept", 2, nil)
	n.create("doomed", 1, nil)
	kept, doomed := kadm.Offset{Topic: "kept", At: 5, Metadata: "\xff note"}, kadm.Offset{Topic: "doomed", At: 6, Metadata: "m"}
	admin := n.admin()
	results, err := admin.CommitOffsets(n.ctx, "g", offsets(kept, doomed,
		kadm.Offset{Topic: "missing"}, kadm.Offset{Topic: "kept", Partition: 1, Metadata: strings.Repeat("x", 4097)}))
	require.NoError(t, err)
	require.ErrorIs(t, results["missing"][0].Err, kerr.UnknownTopicOrPartition)
	require.ErrorIs(t, results["kept"][1].Err, kerr.OffsetMetadataTooLarge)
	require.Equal(t, kadm.OffsetsList{doomed, kept}, n.committed())

	_, err = admin.DeleteTopic(n.ctx, "doomed")
	require.NoError(t, err)
	n.create("doomed", 1, nil)
	n.restart()
	require.Equal(t, kadm.OffsetsList{kept}, n.committed())

	admin = n.admin()
	_, err = admin.DeleteGroup(n.ctx, "g")
	require.NoError(t, err)
	_, err = admin.DeleteGroup(n.ctx, "g")
	require.ErrorIs(t, err, kerr.GroupIDNotFound)
	n.restart()
	require.Empty(t, n.committed())
}

func TestOffsetsOfATopicDeletedJustBeforeACrashAreForgotten(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	require.NoError(t, n.admin().CommitAllOffsets(n.ctx, "g", offsets(kadm.Offset{Topic: "t", At: 5})))
	require.NoError(t, n.Catalog().Delete(t.Context(), "t"))
	n.restart()
	require.Empty(t, n.committed())
}
