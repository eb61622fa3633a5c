package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/placement"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func describe(t testing.TB, c *broker.Catalog, req broker.MetadataRequest) []broker.TopicMetadata {
	t.Helper()
	m, err := c.Metadata(t.Context(), req)
	require.NoError(t, err)
	return m.Topics
}

func details(t testing.TB, c *broker.Catalog, filter log.MetadataFilter) *log.Metadata {
	t.Helper()
	p := describe(t, c, broker.MetadataRequest{Detailed: true, Segments: filter})[0].Partitions[0]
	require.NoError(t, p.Err)
	return p.Log
}

func TestOneNodeLeadsEverything(t *testing.T) {
	self := node(4)
	c := fresh(t, broker.Options{Self: self})
	b, a := create(t, c, broker.NewTopic{Name: "b"}), create(t, c, broker.NewTopic{Name: "a"})
	partitions := []broker.PartitionMetadata{{Leader: &self, Replicas: []broker.Node{self}, InSync: []broker.Node{self}}}
	want := []broker.TopicMetadata{{Name: "a", ID: a.ID, Partitions: partitions}, {Name: "b", ID: b.ID, Partitions: partitions}}

	m, err := c.Metadata(t.Context(), broker.MetadataRequest{})
	require.NoError(t, err)
	require.Equal(t, broker.Metadata{Brokers: []broker.Node{self}, Topics: want}, m)
	slices.Reverse(want)
	require.Equal(t, want, describe(t, c, broker.MetadataRequest{Topics: []string{"b", "a", "b"}}))
	require.Empty(t, describe(t, c, broker.MetadataRequest{Topics: []string{}}))
}

// requireFiles compares the metadata with the files. The active one is allowed
// its reserved space, and a time that mapped stores have not moved.
func requireFiles(t *testing.T, c *broker.Catalog) *log.Metadata {
	t.Helper()
	m := details(t, c, log.MetadataFilter{})
	files := func(kind string) []string {
		paths, _ := filepath.Glob(filepath.Join(c.Dir(), "t-0", "*"+kind))
		return paths
	}
	sealed := func() bool { return len(files(layout.Index)) >= m.SegmentCount-1 }
	require.Eventually(t, sealed, 10*time.Second, time.Millisecond)
	paths := files(layout.Log)
	require.Len(t, m.Segments, len(paths))
	require.Equal(t, len(paths), m.SegmentCount)
	var total int64
	for i, path := range paths {
		s := m.Segments[i]
		require.Equal(t, filepath.Base(path), layout.Name(s.BaseOffset, layout.Log))
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		if i == len(paths)-1 {
			data = []byte(strings.TrimRight(string(data), "\x00"))
			if len(data) > 0 {
				data = append(data, 0) // the last record's count of headers
			}
		} else {
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.Equal(t, info.ModTime().UnixMilli(), s.LastModified.UnixMilli(), path)
		}
		require.EqualValues(t, len(data), s.Bytes, path)
		total += s.Bytes
	}
	require.Equal(t, total, m.Bytes)
	return m
}

func TestDetailsEqualTheFiles(t *testing.T) {
	now := time.UnixMilli(1_700_000_000_000)
	c := fresh(t, broker.Options{Log: log.Options{SegmentBytes: 300, Clock: func() time.Time { return now }}})
	create(t, c, broker.NewTopic{Name: "t"})
	l := logOf(t, c, "t", 0)
	require.Zero(t, requireFiles(t, c).Bytes)
	for i := range 20 {
		now = now.Add(time.Second)
		write(t, l, strings.Repeat("x", i+1))
		segments := requireFiles(t, c).Segments
		require.Equal(t, now, segments[len(segments)-1].LastModified)
	}
	require.NoError(t, l.Roll())
	rolled := requireFiles(t, c)
	require.Greater(t, rolled.SegmentCount, 6)

	require.NoError(t, l.DeleteBefore(rolled.Segments[2].BaseOffset+1))
	require.Equal(t, rolled.Segments[2:], requireFiles(t, c).Segments)
	c = reopen(t, c)
	require.Equal(t, rolled.Segments[2:], requireFiles(t, c).Segments)

	narrowed := details(t, c, log.MetadataFilter{ModifiedBy: rolled.Segments[5].LastModified, Count: 2})
	require.Equal(t, rolled.Segments[4:6], narrowed.Segments)
	require.Equal(t, rolled.SegmentCount-2, narrowed.SegmentCount)
}

func TestDetailsAreConsistentWhileWritersRun(t *testing.T) {
	c := fresh(t, broker.Options{Log: log.Options{SegmentBytes: 1000, Sync: log.SyncNever}})
	create(t, c, broker.NewTopic{Name: "t"})
	l := logOf(t, c, "t", 0)
	write(t, l, "same")
	batchBytes := details(t, c, log.MetadataFilter{}).Bytes

	var writers sync.WaitGroup
	defer writers.Wait()
	const writerCount, each = 3, 400
	for range writerCount {
		writers.Go(func() {
			for i := range each {
				_, err := l.Append(record.Record{Key: []byte("key"), Value: []byte("same")})
				assert.NoError(t, err)
				if i%50 == 49 {
					assert.NoError(t, l.DeleteBefore(l.Offsets().HighWatermark-40))
				}
			}
		})
	}
	for end := int64(0); end <= writerCount*each && !t.Failed(); {
		m := details(t, c, log.MetadataFilter{})
		require.GreaterOrEqual(t, m.Offsets.LogEnd, end)
		require.Len(t, m.Segments, m.SegmentCount)
		first := m.Segments[0].BaseOffset
		require.LessOrEqual(t, first, m.Offsets.LogStart)
		end = first
		for _, s := range m.Segments {
			require.Equal(t, end, s.BaseOffset)
			require.Equal(t, (s.EndOffset-s.BaseOffset)*batchBytes, s.Bytes)
			end = s.EndOffset
		}
		require.Equal(t, m.Offsets.LogEnd, end)
		require.Equal(t, (end-first)*batchBytes, m.Bytes)
	}
}

func TestAnUnknownTopicIsCreatedOnceHoweverManyAsk(t *testing.T) {
	c := fresh(t, broker.Options{Partitions: 3})
	answers := make([]broker.Metadata, 16)
	var askers sync.WaitGroup
	for i := range answers {
		askers.Go(func() {
			var err error
			answers[i], err = c.Metadata(t.Context(), broker.MetadataRequest{Topics: []string{"t"}})
			assert.NoError(t, err)
		})
	}
	askers.Wait()
	want := describe(t, c, broker.MetadataRequest{})
	for _, m := range answers {
		require.Equal(t, want, m.Topics)
	}
	require.Equal(t, []string{"t-0", "t-1", "t-2"}, directories(t, c))
}

func TestATopicThatIsNotCreatedFailsAlone(t *testing.T) {
	for _, test := range []struct {
		opts   broker.Options
		forbid bool
		name   string
		want   error
	}{
		{broker.Options{NoAutoCreate: true}, false, "new", broker.ErrUnknownTopic},
		{broker.Options{}, true, "new", broker.ErrUnknownTopic},
		{broker.Options{}, false, "../new", broker.ErrInvalidTopicName},
		{broker.Options{MaxPartitions: 1}, false, "new", broker.ErrPartitionLimit},
		{broker.Options{ReplicationFactor: 2}, false, "new", placement.ErrTooFewBrokers},
	} {
		c := fresh(t, test.opts)
		create(t, c, broker.NewTopic{Name: "old", ReplicationFactor: 1})
		topics := describe(t, c, broker.MetadataRequest{Topics: []string{test.name, "old"}, NoAutoCreate: test.forbid})
		require.ErrorIs(t, topics[0].Err, test.want)
		require.Len(t, topics[1].Partitions, 1)
		require.Equal(t, []string{"old-0"}, directories(t, c))
	}
}

func TestAFilteredBrokerGetsNoNewPartitions(t *testing.T) {
	c := fresh(t, broker.Options{
		Self: node(0), Cluster: &cluster{size: 3}, Partitions: 6, ReplicationFactor: 2,
		MayHost: func(n broker.Node) bool { return n != node(2) },
	})
	for _, p := range describe(t, c, broker.MetadataRequest{Topics: []string{"auto"}})[0].Partitions {
		require.ElementsMatch(t, []broker.Node{node(0), node(1)}, p.Replicas)
	}
	require.Len(t, directories(t, c), 6)
	require.NotContains(t, slices.Concat(create(t, c, broker.NewTopic{Name: "created"}).Replicas...), int32(2))

	create(t, c, broker.NewTopic{Name: "explicit", Replicas: placement.Assignment{{2, 0}}})
	grown, err := c.AddPartitions(broker.NewPartitions{Topic: "explicit", Total: 7})
	require.NoError(t, err)
	require.Equal(t, []int32{2, 0}, grown.Replicas[0])
	require.NotContains(t, slices.Concat(grown.Replicas[1:]...), int32(2))

	_, err = c.Create(broker.NewTopic{Name: "wide", ReplicationFactor: 3})
	require.ErrorContains(t, err, "replication factor 3, but only 2 of 3 brokers")
}

func TestAPartitionWhoseLeaderIsDownHasNone(t *testing.T) {
	brokers := &cluster{size: 3}
	c := fresh(t, broker.Options{Self: node(0), Cluster: brokers})
	create(t, c, broker.NewTopic{Name: "t", Replicas: placement.Assignment{{1, 2}, {0, 1}}})
	brokers.down.Store(int32(1), true)

	partitions := describe(t, c, broker.MetadataRequest{Detailed: true})[0].Partitions
	require.Equal(t, broker.PartitionMetadata{Replicas: []broker.Node{{ID: 1}, node(2)}, InSync: []broker.Node{node(2)}}, partitions[0])
	require.Equal(t, new(node(0)), partitions[1].Leader)
	require.NotNil(t, partitions[1].Log)
	require.NotContains(t, slices.Concat(create(t, c, broker.NewTopic{Name: "new", Partitions: 6}).Replicas...), int32(1))
}

// populate makes topics of ten partitions on ten brokers, and opens them afresh.
// This broker has a replica of every fifth partition, each with three segments.
func populate(t testing.TB, partitions int) (*broker.Catalog, *quickDisk) {
	disk := newDisk(t)
	c := open(t, disk.dir, broker.Options{Cluster: &cluster{size: 10}, MaxPartitions: partitions})
	for i := range partitions / 10 {
		create(t, c, broker.NewTopic{Name: fmt.Sprint("topic", i), Partitions: 10, ReplicationFactor: 2})
	}
	for _, l := range c.Logs() {
		for range 3 {
			require.NoError(t, l.Roll())
			write(t, l, "value")
		}
	}
	return reopen(t, c), disk
}

func TestDetailsMapNoSegment(t *testing.T) {
	c, disk := populate(t, 10)
	before := disk.maps.Load()
	segments := 0
	for _, p := range describe(t, c, broker.MetadataRequest{Detailed: true})[0].Partitions {
		if p.Log != nil {
			segments += len(p.Log.Segments)
		}
	}
	require.Equal(t, 6, segments)
	require.Equal(t, before, disk.maps.Load())

	for _, l := range c.Logs() {
		require.NoError(t, l.Scan(t.Context(), log.Earliest, log.ReadUncommitted, func(*record.View) bool { return true }))
	}
	require.Greater(t, disk.maps.Load(), before, "whereas a read does")
}

// BenchmarkMetadata asks for 1,000 partitions and for 10,000 in turn, so that
// neither finds its logs in the processor's cache, which has room for only the few.
func BenchmarkMetadata(b *testing.B) {
	small, smallDisk := populate(b, 1_000)
	large, largeDisk := populate(b, 10_000)
	mappings := func() int64 { return smallDisk.maps.Load() + largeDisk.maps.Load() }
	for _, detailed := range []bool{false, true} {
		b.Run(fmt.Sprint("detailed=", detailed), func(b *testing.B) {
			ask := func(c *broker.Catalog) { describe(b, c, broker.MetadataRequest{Detailed: detailed}) }
			timed := func(c *broker.Catalog) float64 {
				start := time.Now()
				ask(c)
				return time.Since(start).Seconds() * 1e3
			}
			allocations := func(c *broker.Catalog) float64 { return testing.AllocsPerRun(1, func() { ask(c) }) }
			var smallMillis, largeMillis float64
			before := mappings()
			for b.Loop() {
				smallMillis += timed(small)
				largeMillis += timed(large)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(smallMillis/float64(b.N), "ms/1k")
			b.ReportMetric(largeMillis/float64(b.N), "ms/10k")
			b.ReportMetric(largeMillis/smallMillis, "ratio")
			b.ReportMetric(allocations(large)/allocations(small), "allocs-ratio")
			b.ReportMetric(float64(mappings()-before), "mappings")
		})
	}
}
