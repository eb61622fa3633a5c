package broker_test

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/placement"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestTopicsSurviveReopening(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "orders", Partitions: 2, Settings: map[string]string{"segment.bytes": "4096"}})
	create(t, c, broker.NewTopic{Name: layout.InternalDir})
	orders, err := c.AddPartitions(broker.NewPartitions{Topic: "orders", Total: 3})
	require.NoError(t, err)
	write(t, logOf(t, c, "orders", 2), "kept")
	topics, id := c.Topics(), c.ClusterID()

	c = reopen(t, c)
	require.Equal(t, topics, c.Topics())
	require.Equal(t, id, c.ClusterID())
	require.NotEqual(t, id, fresh(t, broker.Options{}).ClusterID())
	require.Equal(t, []string{"orders-0", "orders-1", "orders-2", "strake-internal-0"}, directories(t, c))
	require.Equal(t, directories(t, c), openLogs(c))
	name, err := c.TopicName(orders.ID)
	require.NoError(t, err)
	require.Equal(t, "orders", name)
	l := logOf(t, c, "orders", 2)
	require.EqualValues(t, 1, l.Offsets().LogEnd)
	require.EqualValues(t, 4096, l.Options().SegmentBytes)
	require.EqualValues(t, orders.ID, l.Options().TopicID)
}

func TestCallersGetCopies(t *testing.T) {
	c := fresh(t, broker.Options{})
	spec := broker.NewTopic{Name: "t", Replicas: placement.Assignment{{0}}, Settings: map[string]string{"segment.ms": "5"}}
	created := create(t, c, spec)
	spec.Replicas[0][0], created.Replicas[0][0], c.Topics()[0].Replicas[0][0] = 7, 8, 9
	spec.Settings["segment.ms"], created.Settings["segment.ms"] = "6", "7"

	stored, err := c.Topic("t")
	require.NoError(t, err)
	require.Equal(t, placement.Assignment{{0}}, stored.Replicas)
	require.Equal(t, "5", stored.Settings["segment.ms"])
}

func TestADeletedTopicComesBackEmpty(t *testing.T) {
	c := fresh(t, broker.Options{})
	first := create(t, c, broker.NewTopic{Name: "t", Partitions: 2})
	l := logOf(t, c, "t", 0)
	write(t, l, "gone")

	require.NoError(t, c.Delete(t.Context(), "t"))
	require.Empty(t, directories(t, c))
	require.ErrorIs(t, l.Sync(), log.ErrClosed)
	require.ErrorIs(t, c.Delete(t.Context(), "t"), broker.ErrUnknownTopic)

	require.NotEqual(t, first.ID, create(t, c, broker.NewTopic{Name: "t"}).ID)
	_, err := c.TopicName(first.ID)
	require.ErrorIs(t, err, broker.ErrUnknownTopic)
	require.Zero(t, logOf(t, reopen(t, c), "t", 0).Offsets().LogEnd)
}

func TestRefusedTopicsLeaveNoTrace(t *testing.T) {
	c := fresh(t, broker.Options{Cluster: &cluster{size: 2}, MaxPartitions: 10})
	create(t, c, broker.NewTopic{Name: "a.b", Replicas: placement.Assignment{{0}}})
	for want, specs := range map[error][]broker.NewTopic{
		broker.ErrInvalidTopicName: {
			{}, {Name: "."}, {Name: ".."}, {Name: "../x"}, {Name: "a/b"}, {Name: "é"}, {Name: "a\x00"},
			{Name: strings.Repeat("x", 250)}, {Name: "a_b"}, {Name: "__cluster_metadata"},
		},
		broker.ErrTopicExists:              {{Name: "a.b"}},
		broker.ErrInvalidPartitions:        {{Name: "t", Partitions: -1}},
		broker.ErrPartitionLimit:           {{Name: "t", Partitions: 10}, {Name: "t", Partitions: math.MaxInt}},
		broker.ErrInvalidReplicationFactor: {{Name: "t", ReplicationFactor: 3}, {Name: "t", ReplicationFactor: -1}},
		broker.ErrInvalidSetting:           {{Name: "t", Settings: map[string]string{"colour": "red"}}},
		broker.ErrInvalidAssignment: {
			{Name: "t", Replicas: placement.Assignment{{}}},
			{Name: "t", Replicas: placement.Assignment{{2}}},
			{Name: "t", Replicas: placement.Assignment{{0, 0}}},
			{Name: "t", Replicas: placement.Assignment{{0}, {0, 1}}},
			{Name: "t", Replicas: placement.Assignment{{0}}, Partitions: 2},
		},
	} {
		for _, spec := range specs {
			for _, spec.ValidateOnly = range []bool{true, false} {
				_, err := c.Create(spec)
				require.ErrorIs(t, err, want, "%+v", spec)
			}
		}
	}
	for want, spec := range map[error]broker.NewPartitions{
		broker.ErrUnknownTopic:      {Topic: "t", Total: 2},
		broker.ErrInvalidPartitions: {Topic: "a.b", Total: 1},
		broker.ErrPartitionLimit:    {Topic: "a.b", Total: 11},
		broker.ErrInvalidAssignment: {Topic: "a.b", Total: 2, Replicas: placement.Assignment{{0, 1}}},
	} {
		_, err := c.AddPartitions(spec)
		require.ErrorIs(t, err, want, "%+v", spec)
	}

	require.Len(t, create(t, c, broker.NewTopic{Name: "t", Partitions: 9, ValidateOnly: true}).Replicas, 9)
	grown, err := c.AddPartitions(broker.NewPartitions{Topic: "a.b", Total: 10, ValidateOnly: true})
	require.NoError(t, err)
	require.Len(t, grown.Replicas, 10)
	require.Len(t, c.Topics(), 1)
	require.Equal(t, []string{"a.b-0"}, directories(t, c))

	require.NoError(t, c.Delete(t.Context(), "a.b"))
	create(t, c, broker.NewTopic{Name: strings.Repeat("x", 249), Partitions: 10})
}

func TestOnlyHostedReplicasAreOpened(t *testing.T) {
	c := fresh(t, broker.Options{Self: node(1), Cluster: &cluster{size: 3}})
	create(t, c, broker.NewTopic{Name: "t", Replicas: placement.Assignment{{0, 1}, {2, 0}, {1, 2}}})
	c = reopen(t, c)
	require.Equal(t, []string{"t-0", "t-2"}, directories(t, c))
	require.Equal(t, directories(t, c), openLogs(c))
	for partition, want := range map[int32]error{1: broker.ErrNotHosted, 3: broker.ErrUnknownPartition, -1: broker.ErrUnknownPartition} {
		_, err := c.Log("t", partition)
		require.ErrorIs(t, err, want)
	}
}

func TestTheDirectoryHasOneOwner(t *testing.T) {
	c := fresh(t, broker.Options{Self: node(1)})
	_, err := broker.Open(c.Dir(), c.Options())
	require.ErrorIs(t, err, log.ErrLocked)

	require.NoError(t, c.Close())
	_, err = broker.Open(c.Dir(), broker.Options{Self: node(2)})
	require.ErrorContains(t, err, "belongs to broker 1, not 2")
	_, err = c.Create(broker.NewTopic{Name: "t"})
	require.ErrorIs(t, err, broker.ErrClosed)
	_, err = c.Metadata(t.Context(), broker.MetadataRequest{})
	require.ErrorIs(t, err, broker.ErrClosed)
	reopen(t, c)
}

func TestALogThatTheCatalogDidNotMakeIsLeftAlone(t *testing.T) {
	c := fresh(t, broker.Options{})
	foreign, err := log.Open(filepath.Join(c.Dir(), "t-1"), log.Options{})
	require.NoError(t, err)
	require.NoError(t, foreign.Close())

	_, err = c.Create(broker.NewTopic{Name: "t", Partitions: 2})
	require.ErrorIs(t, err, broker.ErrDirectoryTaken)
	create(t, c, broker.NewTopic{Name: "t"})
	_, err = c.AddPartitions(broker.NewPartitions{Topic: "t", Total: 2})
	require.ErrorIs(t, err, broker.ErrDirectoryTaken)
	require.NoError(t, c.Delete(t.Context(), "t"))
	require.Equal(t, []string{"t-1"}, directories(t, reopen(t, c)))
}

// A cancellableStore does nothing for a caller whose context is done.
type cancellableStore struct{ log.Store }

func (s cancellableStore) Delete(ctx context.Context, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.Store.Delete(ctx, name)
}

func TestADeleteThatGivesUpOnTheStoreIsFinishedLater(t *testing.T) {
	archive := t.TempDir()
	copies := func() []string {
		found, err := filepath.Glob(filepath.Join(archive, "*", "*"))
		require.NoError(t, err)
		return found
	}
	c := fresh(t, broker.Options{Log: log.Options{Tier: log.Tier{URL: "file://" + archive, Open: func(url string) (log.Store, error) {
		store, err := log.OpenDirStore(url)
		return cancellableStore{store}, err
	}}}})
	create(t, c, broker.NewTopic{Name: "t"})
	l := logOf(t, c, "t", 0)
	_, err := l.Append(record.Record{})
	require.NoError(t, err)
	require.NoError(t, l.Roll())
	_, err = l.Clean(t.Context())
	require.NoError(t, err)

	done, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, c.Delete(done, "t"))
	require.Empty(t, c.Topics())
	require.NotEmpty(t, copies())
	require.Empty(t, directories(t, reopen(t, c)))
	require.Empty(t, copies())
}

func TestALostReplicaIsOfflineAndNotMadeAfresh(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2})
	require.NoError(t, c.Close())
	require.NoError(t, os.RemoveAll(filepath.Join(c.Dir(), "t-0")))

	c = reopen(t, c)
	_, err := c.Log("t", 0)
	require.ErrorIs(t, err, broker.ErrOffline)
	partitions := describe(t, c, broker.MetadataRequest{Detailed: true})[0].Partitions
	require.Nil(t, partitions[0].Leader)
	require.Empty(t, partitions[0].InSync)
	require.ErrorIs(t, partitions[0].Err, broker.ErrOffline)
	require.NotNil(t, partitions[1].Leader)
	require.Equal(t, []string{"t-1"}, directories(t, c))
	require.NoError(t, c.Delete(t.Context(), "t"))
	require.Empty(t, directories(t, c))
}

func TestDeletingATopicFreesItsOtherSpellings(t *testing.T) {
	c := fresh(t, broker.Options{})
	longest := strings.Repeat("x", 248)
	create(t, c, broker.NewTopic{Name: longest + "."})
	c = reopen(t, c)
	_, err := c.Create(broker.NewTopic{Name: longest + "_"})
	require.ErrorIs(t, err, broker.ErrInvalidTopicName)

	require.NoError(t, c.Delete(t.Context(), longest+"."))
	require.Empty(t, directories(t, c))
	create(t, c, broker.NewTopic{Name: longest + "_"})
}

func TestADirectoryKeepsItsIDWhenAskedTo(t *testing.T) {
	c := fresh(t, broker.Options{Self: node(7), UseStoredID: true})
	create(t, c, broker.NewTopic{Name: "t"})
	require.NoError(t, c.Close())

	c = open(t, c.Dir(), broker.Options{Self: broker.Node{Host: "here"}, UseStoredID: true})
	self := broker.Node{ID: 7, Host: "here"}
	require.Equal(t, self, c.Options().Self)
	require.Equal(t, &self, describe(t, c, broker.MetadataRequest{})[0].Partitions[0].Leader)
	require.Equal(t, placement.Assignment{{7}}, create(t, c, broker.NewTopic{Name: "u"}).Replicas)
}
