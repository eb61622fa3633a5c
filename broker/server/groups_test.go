package server_test

import (
	"context"
	"io/fs"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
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

// consumer is a member of group g that reads topic t, and commits only when told to.
func (n *node) consumer(opts ...kgo.Opt) *kgo.Client {
	return n.client(append(opts, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(50*time.Millisecond), kgo.FetchMaxWait(50*time.Millisecond))...)
}

func (n *node) describeGroup() kadm.DescribedGroup {
	groups, err := n.admin().DescribeGroups(n.ctx, "g")
	require.NoError(n.t, err)
	return groups["g"]
}

func TestALiveConsumersCommitHoldsThroughARestart(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	n.produce(n.client(), "t", 0, "before")
	// franz-go gives up its session if a heartbeat finds the port closed, so its dials wait out the restart.
	var restarting sync.Mutex
	c := n.consumer(kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		restarting.Lock()
		defer restarting.Unlock()
		return new(net.Dialer).DialContext(ctx, network, address)
	}))
	require.Equal(t, []string{"before"}, n.poll(c, 1))
	id, generation := c.GroupMetadata()

	restarting.Lock()
	n.restart()
	restarting.Unlock()
	require.NoError(t, c.CommitUncommittedOffsets(n.ctx))
	n.produce(n.client(), "t", 0, "after")
	require.Equal(t, []string{"after"}, n.poll(c, 1))
	require.EqualValues(t, 1, n.committed()[0].At)
	beat := ask[*kmsg.HeartbeatResponse](t, n.dial(), &kmsg.HeartbeatRequest{Group: "g", MemberID: id, Generation: generation})
	requireCode(t, nil, beat.ErrorCode)
}

func TestAGroupWhoseLastMemberLeavesWithoutCommittingStays(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	n.produce(n.client(), "t", 0, "unread")
	c := n.consumer()
	n.poll(c, 1)
	c.Close()
	n.restart()
	for filter, want := range map[string][]kmsg.ListGroupsResponseGroup{
		"Classic":  {{Group: "g", ProtocolType: "consumer", GroupState: "Empty", GroupType: "classic"}},
		"consumer": nil,
	} {
		listed := ask[*kmsg.ListGroupsResponse](t, n.dial(), &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{filter}})
		require.ElementsMatch(t, want, listed.Groups)
	}
	_, err := n.admin().DeleteGroup(n.ctx, "g")
	require.NoError(t, err)
	require.ErrorIs(t, n.describeGroup().Err, kerr.GroupIDNotFound)
}

func TestAStaticMemberComesBackToItsGenerationUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	n.produce(n.client(), "t", 0, "record")
	for range 2 {
		c := n.consumer(kgo.InstanceID("one"))
		n.poll(c, 1)
		_, generation := c.GroupMetadata()
		require.EqualValues(t, 1, generation)
		c.Close()
		require.Equal(t, new("one"), n.describeGroup().Members[0].InstanceID)
	}
	left, err := n.admin().LeaveGroup(n.ctx, kadm.LeaveGroup("g").InstanceIDs("one", "other"))
	require.NoError(t, err)
	require.NoError(t, left["one"].Err)
	require.ErrorIs(t, left["other"].Err, kerr.UnknownMemberID)
	require.Equal(t, "Empty", n.describeGroup().State)
}

func TestOnlyTheGenerationOfACommitMattersToAGroupWithNoMembers(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	commit := func(version int16, generation int32) int16 {
		return ask[*kmsg.OffsetCommitResponse](t, n.dial(), &kmsg.OffsetCommitRequest{
			Version: version, Group: "g", MemberID: "stranger", Generation: generation,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 5}}}},
		}).Topics[0].Partitions[0].ErrorCode
	}
	requireCode(t, kerr.IllegalGeneration, commit(8, 1))
	requireCode(t, kerr.GroupIDNotFound, commit(9, 1))
	requireCode(t, nil, commit(8, -1))
	requireCode(t, kerr.UnknownMemberID, commit(8, 1))
	require.Equal(t, kadm.OffsetsList{{Topic: "t", At: 5}}, n.committed())
}

func TestOffsetsAreDeletedInTheTopicsThatNoMemberReads(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	n.create("old", 1, nil)
	n.produce(n.client(), "t", 0, "record")
	require.NoError(t, n.admin().CommitAllOffsets(n.ctx, "g", offsets(kadm.Offset{Topic: "t"}, kadm.Offset{Topic: "old"})))
	n.poll(n.consumer(), 1)
	deleted, err := n.admin().DeleteOffsets(n.ctx, "g", kadm.TopicsSet{"t": {0: {}}, "old": {0: {}, 1: {}}})
	require.NoError(t, err)
	require.Equal(t, kadm.DeleteOffsetsResponses{"t": {0: kerr.GroupSubscribedToTopic}, "old": {0: nil, 1: kerr.UnknownTopicOrPartition}}, deleted)
	n.restart()
	require.Len(t, n.committed(), 1)
}

func TestOffsetsExpireOnlyWithARetention(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	require.NoError(t, n.admin().CommitAllOffsets(n.ctx, "g", offsets(kadm.Offset{Topic: "t", At: 5})))
	n.restart()
	require.Len(t, n.committed(), 1)
	n.opts.OffsetsRetention = time.Millisecond
	n.restart()
	eventually(t, func() bool { return n.describeGroup().State == "Dead" }, "the group expires")
	n.opts.OffsetsRetention = 0
	n.restart()
	require.Empty(t, n.committed())
}

func TestAServedBackupCanBeUpdatedUntilAGroupCommitsInIt(t *testing.T) {
	t.Parallel()
	n, dir := start(t, server.Options{}), filepath.Join(t.TempDir(), "backup")
	n.create("t", 1, nil)
	n.produce(n.client(), "t", 0, "record")
	for _, commits := range []bool{false, true} {
		require.NoError(t, log.BackupDir(n.ctx, n.dir, dir, log.Options{}))
		served := startIn(t, dir, server.Options{})
		c := served.consumer()
		served.poll(c, 1)
		if commits {
			require.NoError(t, c.CommitUncommittedOffsets(n.ctx))
		}
		c.Close()
		require.NoError(t, served.Close())
	}
	require.ErrorIs(t, log.BackupDir(n.ctx, n.dir, dir, log.Options{}), fs.ErrExist)
}
