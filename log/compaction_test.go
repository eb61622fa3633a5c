package log_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func compacted(c *clock) log.Options {
	return log.Options{Sync: log.SyncNever, Clock: c.now, Compaction: log.Compaction{Enabled: true}}
}

func compactAll(t *testing.T, l *log.Log) log.Compacted {
	check(l.Roll())
	return must(l.Clean(t.Context())).Compacted
}

func markersIn(t *testing.T, l *log.Log) (offsets []int64) {
	for _, b := range storedBatches(t, l) {
		if _, ok, _ := b.Marker(); ok {
			offsets = append(offsets, b.BaseOffset())
		}
	}
	return offsets
}

func TestUnsettledRecordSupersedesNothing(t *testing.T) {
	opts := compacted(new(clock))
	opts.Mode = log.Replicated
	l := newLog(t, opts)
	must(l.Append(pair("k", "settled")))
	check(l.Roll())
	fill(l, 5)
	must(l.Append(pair("k", "above the high watermark")))
	check(l.SetHighWatermark(3))
	require.Zero(t, compactAll(t, l).Records)

	check(l.TruncateTo(5))
	must(l.AppendBatch(transactional(7, 0, 0, pair("k", "undecided"))))
	check(l.SetHighWatermark(6))
	require.Zero(t, compactAll(t, l).Records)

	end(l, 7, 0, false)
	check(l.SetHighWatermark(7))
	compactAll(t, l)
	require.Equal(t, span(0, 5), offsetsIn(l, log.ReadUncommitted))
}

func TestCompactionLeavesAProducersLastSequence(t *testing.T) {
	l := newLog(t, compacted(new(clock)))
	must(l.AppendBatch(idempotent(7, 0, 8, pair("k", "first"))))
	must(l.AppendBatch(idempotent(7, 0, 9, pair("k", "second"))))
	must(l.Append(pair("k", "third")))
	compactAll(t, l)
	left := storedBatches(t, l)[0]
	require.Len(t, left, record.HeaderSize)
	require.Equal(t, [2]int32{0, 9}, [2]int32{left.Count(), left.LastSequence()})

	follower := newLog(t, log.Options{Mode: log.Replicated})
	must(follower.AppendReplica(slices.Concat(storedBatches(t, l)...)))
	for _, l := range []*log.Log{reopen(t, l), follower} {
		require.ErrorIs(t, errorOf(l.AppendBatch(idempotent(7, 0, 11, pair("k", "v")))), txn.ErrOutOfOrderSequence)
		require.Equal(t, log.AppendInfo{FirstOffset: 3, LastOffset: 3}, must(l.AppendBatch(idempotent(7, 0, 10, pair("k", "v")))))
	}
}

func TestMarkerStaysAsLongAsItsData(t *testing.T) {
	var c clock
	opts := compacted(&c)
	opts.SegmentBytes = 100 // a segment and a group for each batch
	l := newLog(t, opts)
	const likeACommitMarker = "\x00\x00\x00\x01"
	must(l.Append(pair(likeACommitMarker, "earlier")))
	tx := must(l.Begin())
	must(tx.Append(pair("k", "v")))
	check(tx.Commit())
	compactAll(t, l)
	require.Equal(t, []int64{0, 1}, offsetsIn(l, log.ReadCommitted))

	must(l.Append(pair(likeACommitMarker, "later")))
	for range 3 {
		compactAll(t, l)
		c.advance(2 * day)
		require.Equal(t, []int64{2}, markersIn(t, l))
	}

	must(l.Append(pair("k", "supersedes the transaction")))
	for _, want := range [][]int64{{2}, {2}, nil} { // the data goes, the marker gets a horizon, it goes
		compactAll(t, l)
		c.advance(2 * day)
		require.Equal(t, want, markersIn(t, l))
	}
	requireOffsets(t, reopen(t, l), 0, 5, 5, 5)
}

func TestTombstoneLivesUntilTheHorizonInItsBatch(t *testing.T) {
	var c clock
	l := newLog(t, compacted(&c))
	must(l.Append(pair("k", "v")))
	must(l.Append(tombstone("k")))
	c.advance(30 * day)
	compactAll(t, l)
	horizon, _ := storedBatches(t, l)[0].DeleteHorizon()
	require.Equal(t, c.now().Add(day).UnixMilli(), horizon)

	c.advance(23 * time.Hour)
	l = reopen(t, l)
	compactAll(t, l)
	require.Equal(t, []record.Record{{Offset: 1, Key: []byte("k"), Timestamp: epoch}}, must(readAll(l, 0, log.ReadCommitted)))
	c.advance(time.Hour)
	compactAll(t, l)
	require.Empty(t, offsetsIn(l, log.ReadCommitted))
	requireOffsets(t, l, 0, 2, 2, 2)
}

func TestCollidingHashesAndAFullMapDropNoLiveRecord(t *testing.T) {
	for name, hash := range map[string]func([]byte) uint64{
		"all alike":  func([]byte) uint64 { return 0 },
		"by the end": func(key []byte) uint64 { return uint64(key[len(key)-1]) << 32 },
	} {
		for _, mapBytes := range []int64{0, 2000} {
			t.Run(fmt.Sprint(name, "/", mapBytes), func(t *testing.T) {
				hashed := 0
				log.HashKeysWith(t, func(key []byte) uint64 {
					hashed++
					return hash(key)
				})
				opts := compacted(new(clock))
				opts.SegmentBytes, opts.Compaction.KeyMapBytes = 4000, mapBytes
				l := newLog(t, opts)
				for i := range 500 {
					must(l.Append(pair(fmt.Sprint(i%200), "v")))
				}
				done := compactAll(t, l)
				require.Equal(t, span(300, 500), offsetsIn(l, log.ReadCommitted))
				require.EqualValues(t, 300, done.Records)
				require.Equal(t, mapBytes > 0, done.Passes > 1)
				require.GreaterOrEqual(t, hashed, 1000)
			})
		}
	}
}

func TestBatchThatLosesNothingIsCopiedAndOthersKeepTheirCodec(t *testing.T) {
	opts := compacted(new(clock))
	opts.Compression = record.Zstd
	l := newLog(t, opts)
	must(l.Append(pair("a", "old"), pair("b", "kept")))
	must(l.Append(pair("a", "new"), pair("c", "kept")))
	before := storedBatches(t, l)
	compactAll(t, l)

	after := storedBatches(t, l)
	require.Equal(t, before[1], after[1])
	require.Equal(t, decode(before[0])[1:], decode(after[0]))
	require.Equal(t, record.Zstd, after[0].Codec())
}

func TestMinLagSparesRecentSegments(t *testing.T) {
	var c clock
	opts := compacted(&c)
	opts.Compaction.MinLag = time.Hour
	l := newLog(t, opts)
	for _, want := range [][]int64{{0}, {0, 1}, {0, 1, 2}, {1, 2, 3}} {
		must(l.Append(pair("k", "v")))
		compactAll(t, l)
		require.Equal(t, want, offsetsIn(l, log.ReadCommitted))
		c.advance(40 * time.Minute)
	}
}

// throttled returns a log whose compaction reads a megabyte twice, in 20 seconds.
func throttled(t *testing.T, progress func(done, total int64)) *log.Log {
	l := newLog(t, log.Options{
		Sync: log.SyncNever, SegmentBytes: 200_000, Progress: progress,
		Compaction: log.Compaction{Enabled: true, BytesPerSecond: 100_000},
	})
	for range 100 {
		must(l.Append(pair("k", strings.Repeat("v", 10_000))))
	}
	check(l.Roll())
	return l
}

func TestThrottledCompactionTakesItsTimeAndBlocksNoAppend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done, total int64
		l := throttled(t, func(d, t int64) { done, total = d, t })
		size, started, finished := l.Stats().Bytes, time.Now(), make(chan error)
		go func() { finished <- errorOf(l.Clean(t.Context())) }()
		time.Sleep(15 * time.Second)
		must(l.Append(pair("k", "meanwhile")))
		require.Equal(t, 15*time.Second, time.Since(started))

		require.NoError(t, <-finished)
		require.InDelta(t, 20, time.Since(started).Seconds(), 1)
		require.Equal(t, []int64{99, 100}, offsetsIn(l, log.ReadCommitted))
		require.Equal(t, [2]int64{2 * size, 2 * size}, [2]int64{done, total})
	})
}

func TestInterruptedCompactionLosesNothingAndLeavesNoFile(t *testing.T) {
	for name, want := range map[string]error{"cancel": context.Canceled, "close": log.ErrClosed, "truncate": nil, "delete": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, last := throttled(t, nil), int64(99)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				finished := make(chan error)
				go func() { finished <- errorOf(l.Clean(ctx)) }()
				time.Sleep(11 * time.Second)
				require.NotEmpty(t, namesEnding(l.Dir(), layout.Cleaned))

				switch name {
				case "cancel":
					cancel()
				case "close":
					check(l.Close())
				case "truncate":
					last = 9 // superseded only by what is now gone
					check(l.TruncateTo(10))
				case "delete":
					check(l.DeleteBefore(50))
				}
				require.ErrorIs(t, <-finished, want)
				require.Empty(t, namesEnding(l.Dir(), layout.Cleaned))
				l = reopen(t, l)
				compactAll(t, l)
				require.Equal(t, []int64{last}, offsetsIn(l, log.ReadCommitted))
			})
		})
	}
}

func TestCleanThatWaitsForAnotherCanBeCancelled(t *testing.T) {
	l, first := throttled(t, nil), make(chan error, 1)
	reconfigure(t, l, func(o *log.Options) { o.Compaction.BytesPerSecond = 0 })
	begun, release := make(chan struct{}, 100), make(chan struct{})
	reconfigure(t, l, func(o *log.Options) {
		o.Progress = func(int64, int64) {
			begun <- struct{}{}
			<-release
		}
	})
	go func() { first <- errorOf(l.Clean(t.Context())) }()
	receive(t, begun)

	ctx, cancel := context.WithCancel(t.Context())
	second := make(chan error, 1)
	go func() { second <- errorOf(l.Clean(ctx)) }()
	cancel()
	defer func() { require.NoError(t, receive(t, first)) }()
	defer close(release)
	require.ErrorIs(t, receive(t, second), context.Canceled)
}
