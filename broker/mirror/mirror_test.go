package mirror_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/mirror"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestMain(m *testing.M) { brokertest.Main(m) }

// A link is two brokers, of which the first has topic t with two partitions.
type link struct {
	*testing.T
	mirror.Options
	from, to *brokertest.Cluster
	said     transcript.Text
}

func newLink(t *testing.T, settings map[string]*string) *link {
	t.Parallel()
	return linkOf(t, brokertest.Start(t), brokertest.Start(t), settings)
}

func linkOf(t *testing.T, from, to *brokertest.Cluster, settings map[string]*string) *link {
	l := &link{T: t, from: from, to: to}
	l.Options = mirror.Options{From: from.Seeds(), To: to.Seeds(), Topic: "t", Logger: slog.New(slog.NewTextHandler(&l.said, nil))}
	from.Create("t", 2, settings)
	return l
}

// noise returns text that no codec shortens.
func noise(size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}

// store appends records to partition 0 of the source, as one batch.
func (l *link) store(codec record.Codec, records ...record.Record) {
	batch, err := record.AppendBatch(nil, record.Encoding{Codec: codec}, records...)
	require.NoError(l, err)
	_, err = l.log(l.from, "t").AppendBatch(batch)
	require.NoError(l, err)
}

func keyed(value string) record.Record { return record.Record{Key: []byte("k"), Value: []byte(value)} }

func (l *link) requireCopies(want int64) {
	l.Helper()
	copied, err := mirror.Run(l.Context(), l.Options)
	require.NoError(l, err)
	require.Equal(l, want, copied.Records)
}

func (l *link) requireFailure(reason string) {
	l.Helper()
	_, err := mirror.Run(l.Context(), l.Options)
	require.ErrorContains(l, err, reason)
}

func (l *link) log(c *brokertest.Cluster, topic string) *log.Log {
	partition, err := c.Server.Catalog().Log(topic, 0)
	require.NoError(l, err)
	return partition
}

func TestRecordsAndSettingsArriveUnchanged(t *testing.T) {
	l := newLink(t, map[string]*string{"retention.ms": new("123456789"), "max.message.bytes": new("3000000")})
	then := time.Now().Add(-time.Hour)
	sent := []*kgo.Record{
		{Topic: "t", Partition: 1, Timestamp: then, Value: []byte{}},
		{Topic: "t", Partition: 1, Timestamp: then, Key: []byte{}, Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "h", Value: []byte("v")}}},
		{Topic: "t", Partition: 1, Timestamp: then, Value: make([]byte, 2<<20)},
	}
	require.NoError(t, l.from.Client(kgo.ProducerBatchMaxBytes(3<<20)).ProduceSync(t.Context(), sent...).FirstErr())
	l.requireCopies(3)

	copies := l.to.Records("t")
	require.Empty(t, copies[0])
	for i, r := range copies[1] {
		require.Equal(t, []any{sent[i].Key, sent[i].Value, then.UnixMilli()}, []any{r.Key, r.Value, r.Timestamp.UnixMilli()})
		require.ElementsMatch(t, sent[i].Headers, r.Headers)
	}
	require.Equal(t, 123456789*time.Millisecond, l.log(l.to, "t").Options().Retention.Age)
	syncs, err := l.to.Server.Catalog().Topic(mirror.SyncTopic)
	require.NoError(t, err)
	require.Subset(t, syncs.Settings, map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "compact"})
	require.Contains(t, l.to.Read(mirror.SyncTopic)[0][0], l.from.Server.Catalog().ClusterID())
}

func TestOnlyCommittedRecordsAreCopiedAndEachOnce(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	l.from.Begin("t", 0, "b", "c")(kgo.TryCommit)
	// The stable part ends in an aborted record, whose marker lies beyond it.
	aborted := l.from.Begin("t", 0, "aborted")
	open := l.from.Begin("t", 0, "d")
	aborted(kgo.TryAbort)
	l.requireCopies(3)
	l.requireCopies(0)

	open(kgo.TryCommit)
	l.from.Produce("t", 1, "e")
	l.requireCopies(2)
	require.Equal(t, [][]string{{"a", "b", "c", "d"}, {"e"}}, l.to.Read("t"))
}

func TestACrashBeforeThePairsCopiesAgain(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	l.requireCopies(1)
	syncs := l.log(l.to, mirror.SyncTopic)
	before := syncs.Offsets().LogEnd
	l.from.Produce("t", 0, "b")
	l.requireCopies(1)
	require.NoError(t, syncs.TruncateTo(before))

	l.from.Produce("t", 0, "c")
	l.requireCopies(2)
	require.Equal(t, []string{"a", "b", "b", "c"}, l.to.Read("t")[0])
}

func TestARefusedRecordIsNotSkipped(t *testing.T) {
	l := newLink(t, nil)
	l.to.Create("t", 1, map[string]*string{"max.message.bytes": new("1000")})
	large := noise(1000)
	l.from.Produce("t", 0, "a", large, "b")
	l.requireFailure("copy offset 1 of t-0: MESSAGE_TOO_LARGE")

	_, err := l.to.Server.Catalog().Reconfigure(broker.Reconfiguration{Topic: "t", ResetAll: true})
	require.NoError(t, err)
	l.requireCopies(2)
	require.Equal(t, []string{"a", large, "b"}, l.to.Read("t")[0])
}

func TestATopicThatIsCreatedAgainIsCopiedAfresh(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a", "b")
	l.requireCopies(2)
	require.NoError(t, l.to.Server.Catalog().Delete(t.Context(), "t"))
	l.requireCopies(2)

	require.NoError(t, l.from.Server.Catalog().Delete(t.Context(), "t"))
	l.from.Create("t", 2, nil)
	l.from.Produce("t", 0, "c", "d", "e")
	l.requireCopies(3)
}

func TestLostRecordsAreReported(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	l.requireCopies(1)
	l.from.Produce("t", 0, "expired", "b")
	l.from.Trim("t", 0, 2)
	var warnings strings.Builder
	l.Logger = slog.New(slog.NewTextHandler(&warnings, nil))
	l.requireCopies(1)
	require.Contains(t, warnings.String(), "partition=0 from=1 to=1")

	require.NoError(t, l.log(l.to, "t").TruncateTo(1))
	l.requireFailure("destination: t-0 ends at offset 1, but once reached 2")
	require.NoError(t, l.log(l.from, "t").TruncateTo(2))
	l.requireFailure("source: t-0 ends at offset 2, but once reached 3")
}

func TestRefusals(t *testing.T) {
	l := newLink(t, nil)
	good := l.Options
	silent := []kgo.Opt{kgo.SeedBrokers(brokertest.Silent(t))}
	for reason, spoil := range map[string]func(){
		`source: unknown topic "x"`:      func() { l.Topic = "x" },
		"cannot be mirrored":             func() { l.Topic = mirror.SyncTopic },
		"Timeout is negative":            func() { l.Timeout = -1 },
		"the same cluster":               func() { l.To = l.From },
		"destination: a cluster needs":   func() { l.To = nil },
		"source: no answer within 100ms": func() { l.From, l.Timeout, l.Follow = silent, 100*time.Millisecond, true },
	} {
		l.Options = good
		spoil()
		l.requireFailure(reason)
	}
	require.Empty(t, l.to.Server.Catalog().Topics())
	require.Len(t, l.from.Server.Catalog().Topics(), 1)
}

func TestAFollowerOutlastsRestartsAndNoticesNewPartitions(t *testing.T) {
	l := newLink(t, nil)
	ctx, stop := context.WithCancel(t.Context())
	ended := l.follow(ctx)
	arrives := func(partition int32, value string) {
		l.from.Produce("t", partition, value)
		require.Eventually(t, func() bool {
			copies, err := l.to.Server.Catalog().Log("t", partition)
			if err != nil {
				return len(ended) > 0
			}
			for r, err := range copies.Records(log.Earliest, log.ReadCommitted) {
				if err == nil && string(r.Value) == value {
					return true
				}
			}
			return len(ended) > 0
		}, brokertest.Patience, 5*time.Millisecond)
	}
	arrives(0, "a")
	l.from.Restart()
	arrives(0, "b")
	l.to.Restart()
	arrives(1, "c")
	_, err := l.from.Server.Catalog().AddPartitions(broker.NewPartitions{Topic: "t", Total: 3})
	require.NoError(t, err)
	arrives(2, "d")
	arrives(2, "e")

	stop()
	require.ErrorIs(t, <-ended, context.Canceled)
	l.requireCopies(0)
	for p, values := range l.to.Read("t") {
		require.Equal(t, l.from.Read("t")[p], slices.Compact(values))
	}
}

func TestASyncTopicThatWouldExpireIsMended(t *testing.T) {
	l := newLink(t, nil)
	l.to.Create(mirror.SyncTopic, 1, map[string]*string{"cleanup.policy": new("delete"), "retention.ms": new("60000")})
	l.requireCopies(0)
	opts := l.log(l.to, mirror.SyncTopic).Options()
	require.Zero(t, opts.Retention)
	require.True(t, opts.Compaction.Enabled)
}

// follow starts a mirror, which ends with ctx.
func (l *link) follow(ctx context.Context) <-chan error {
	opts := l.Options
	opts.Follow = true
	ended := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() {
		_, err := mirror.Run(ctx, opts)
		ended <- err
	})
	l.Cleanup(running.Wait)
	return ended
}

// awaitEnd waits until partition 0 of a topic at the destination reaches an offset.
func (l *link) awaitEnd(topic string, end int64, ended <-chan error) {
	require.Eventually(l, func() bool {
		copies, err := l.to.Server.Catalog().Log(topic, 0)
		return len(ended) > 0 || err == nil && copies.Offsets().HighWatermark >= end
	}, brokertest.Patience, 5*time.Millisecond)
	if len(ended) > 0 {
		require.NoError(l, <-ended)
	}
}

func TestAFollowerStopsWhenTheDestinationLosesRecords(t *testing.T) {
	t.Parallel()
	for _, left := range []int64{0, 1} {
		t.Run(fmt.Sprint(left, " left"), func(t *testing.T) {
			l := newLink(t, nil)
			l.from.Produce("t", 0, "a")
			ended := l.follow(l.to.Context())
			l.awaitEnd(mirror.SyncTopic, 1, ended)
			l.from.Produce("t", 0, "b")
			l.awaitEnd(mirror.SyncTopic, 2, ended)

			require.NoError(t, l.log(l.to, "t").TruncateTo(left))
			l.from.Produce("t", 0, "c")
			require.ErrorContains(t, <-ended, fmt.Sprintf("destination: t-0 ends at offset %d, but once reached 2", left))
		})
	}
}

func TestAFollowerThatRetentionOvertakesGoesOn(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	ended := l.follow(l.to.Context())
	l.awaitEnd(mirror.SyncTopic, 1, ended)

	abort := l.from.Begin("t", 0, "holds the mirror back")
	l.from.Produce("t", 0, "expired", "b")
	l.from.Trim("t", 0, 3)
	abort(kgo.TryAbort)
	l.awaitEnd("t", 2, ended)
	require.Equal(t, []string{"a", "b"}, l.to.Read("t")[0])
}

func TestCompactionLeavesOneRecordForEachSpan(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	l.requireCopies(1)
	ctx, stop := context.WithCancel(t.Context())
	ended := l.follow(ctx)
	for i, value := range []string{"b", "c"} {
		l.from.Produce("t", 0, value)
		l.awaitEnd(mirror.SyncTopic, int64(2+i), ended)
	}
	stop()
	require.ErrorIs(t, <-ended, context.Canceled)

	syncs := l.log(l.to, mirror.SyncTopic)
	require.NoError(t, syncs.Roll())
	_, err := syncs.Clean(t.Context())
	require.NoError(t, err)
	left := l.to.Read(mirror.SyncTopic)[0]
	require.Len(t, left, 2, "one for each run")
	require.Contains(t, left[1], `"first":{"source":1,"destination":1},"last":{"source":2,"destination":2}`)
	l.requireCopies(0)
}
