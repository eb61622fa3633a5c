package log_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/index"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// removals take offset 5 from a log whose first segment ends at 10.
var removals = map[string]func(*log.Log) error{
	"DeleteBefore": func(l *log.Log) error { return l.DeleteBefore(10) },
	"TruncateTo":   func(l *log.Log) error { return l.TruncateTo(2) },
	"ResetAt":      func(l *log.Log) error { return l.ResetAt(100) },
	"Close":        (*log.Log).Close,
}

func TestLentBytesOutliveTheirSegment(t *testing.T) {
	for name, remove := range removals {
		t.Run(name, func(t *testing.T) {
			l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever}) // real mappings, which can fault
			fillSegments(l, 10, 20)
			want := slices.Concat(storedBatches(t, l)[5:10]...)
			fetched := must(l.Fetch(t.Context(), log.FetchRequest{Offset: 5}))
			defer fetched.Close()

			var seen string
			require.NoError(t, l.Scan(t.Context(), 5, log.ReadUncommitted, func(v *record.View) bool {
				require.NoError(t, remove(l))
				_, _ = l.Append(value("in its place")) // unless closed
				seen = string(v.Value)
				return false
			}))
			require.Equal(t, "v0005", seen)
			require.Equal(t, []byte(want), must(fetched.Bytes()))
			_, err := readAll(l, 5, log.ReadUncommitted)
			require.True(t, errors.Is(err, log.ErrOffsetOutOfRange) || name == "Close" && errors.Is(err, log.ErrClosed), err)
		})
	}
}

func TestMappingGoesWithItsLastReader(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{})
	fillSegments(l, 10, 20)
	disk.RunBackground()
	require.NoError(t, l.Scan(t.Context(), 5, log.ReadUncommitted, func(*record.View) bool {
		require.NoError(t, l.Close())
		require.Positive(t, disk.Mappings())
		return false
	}))
	require.Zero(t, disk.Mappings())
}

func TestRecordsHoldsNoMappingWhileTheCallerRuns(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{})
	fill(l, 1)
	next, stop := iter.Pull2(l.Records(0, log.ReadUncommitted))
	defer stop()
	r, _, _ := next()
	require.NoError(t, l.Close())
	require.Empty(t, disk.Leaks())
	require.Equal(t, "v0000", string(r.Value))
}

func TestTimeLookupFindsTheFirstRecordNotOlder(t *testing.T) {
	var records []record.Record
	for _, at := range []int64{100, 500, 200, 300, 600} {
		records = append(records, record.Record{Timestamp: time.UnixMilli(at)})
	}
	for name, c := range map[string]struct {
		perBatch int
		opts     log.Options
	}{
		"five batches":         {1, log.Options{IndexInterval: 1}},
		"five segments":        {1, log.Options{SegmentBytes: 100}},
		"one compressed batch": {5, log.Options{Compression: record.Zstd}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLog(t, c.opts)
			for batch := range slices.Chunk(records, c.perBatch) {
				must(l.Append(batch...))
			}
			for range 2 {
				for spec, want := range map[int64]log.ListedOffset{
					250: {Offset: 1, Timestamp: 500}, 400: {Offset: 1, Timestamp: 500}, 501: {Offset: 4, Timestamp: 600},
					601: {Offset: -1, Timestamp: -1, LeaderEpoch: -1}, log.MaxTimestamp: {Offset: 4, Timestamp: 600},
				} {
					require.Equal(t, want, must(l.ListOffset(t.Context(), spec, log.ReadUncommitted)), spec)
				}
				l = reopen(t, l)
			}
		})
	}
}

func TestEachIsolationLevelGetsItsOwnAnswer(t *testing.T) {
	l := newLog(t, log.Options{})
	must(l.AppendBatch(transactional(7, 0, 0, value("aborted"))))
	require.EqualValues(t, 1, listOffset(t, l, log.Latest, log.ReadUncommitted))
	require.Zero(t, listOffset(t, l, log.Latest, log.ReadCommitted))
	end(l, 7, 0, false)

	require.Equal(t, []int64{0}, offsetsIn(l, log.ReadUncommitted))
	require.Empty(t, offsetsIn(l, log.ReadCommitted))
	for isolation, want := range map[log.Isolation][]index.Aborted{
		log.ReadUncommitted: nil,
		log.ReadCommitted:   {{ProducerID: 7, FirstOffset: 0, LastOffset: 1, LastStableOffset: 2}},
	} {
		f := must(l.Fetch(t.Context(), log.FetchRequest{Isolation: isolation}))
		require.Len(t, split(must(f.Bytes())), 2)
		require.Equal(t, want, f.Aborted)
		require.NoError(t, f.Close())
	}
}

func TestAbortIsFoundManySegmentsLater(t *testing.T) {
	l := newLog(t, log.Options{Sync: log.SyncNever, SegmentBytes: 4000})
	aborted, want := must(l.Begin()), []int64(nil)
	for range 1500 { // more offsets than a reader looks up at once
		must(aborted.Append(value("aborted")))
		want = append(want, must(l.Append(value("kept"))).FirstOffset)
	}
	require.NoError(t, aborted.Abort())
	l = reopen(t, l)
	require.Equal(t, want, offsetsIn(l, log.ReadCommitted))
	require.Len(t, must(readAll(l, 2000, log.ReadCommitted)), 500)
}

func TestCommittedReadsNeverPassATransactionThatOpensMeanwhile(t *testing.T) {
	l := newLog(t, log.Options{Sync: log.SyncNever, Mode: log.Replicated})
	fill(l, 10)
	check(l.SetHighWatermark(10))
	late := record.Record{Value: []byte("undecided"), Timestamp: time.Now().Add(time.Hour)}

	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for sequence := range int32(300) {
			check(l.SetHighWatermark(must(l.AppendBatch(transactional(7, 0, sequence, late))).LastOffset + 1))
		}
	})
	for highWatermark := int64(0); highWatermark < 310; {
		f := must(l.Fetch(t.Context(), log.FetchRequest{Offset: 5, Isolation: log.ReadCommitted}))
		require.NoError(t, f.Close())
		require.Equal(t, [2]int64{10, 10}, [2]int64{f.Offsets.LastStable, f.NextOffset})
		require.EqualValues(t, -1, listOffset(t, l, late.Timestamp.UnixMilli(), log.ReadCommitted))
		highWatermark = f.Offsets.HighWatermark
	}
	require.EqualValues(t, 10, listOffset(t, l, late.Timestamp.UnixMilli(), log.ReadUncommitted))
}

func TestRecordsStopsWhereTheBoundWasWhenItBegan(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 3)
	for r, err := range l.Records(log.Earliest, log.ReadUncommitted) {
		require.NoError(t, err)
		must(l.Append(r))
	}
	require.EqualValues(t, 6, l.Offsets().LogEnd)
}

func TestReaderForgetsWhatItHadReadAheadOfATruncation(t *testing.T) {
	for position := range int64(9) {
		l := newLog(t, log.Options{Sync: log.SyncNever})
		fill(l, 12)
		var got []record.Record
		for r, err := range l.Records(0, log.ReadUncommitted) {
			require.NoError(t, err)
			if got = append(got, r); r.Offset == position {
				check(l.TruncateTo(position + 1))
				must(l.Append(value("new"), value("new")))
			}
		}
		require.Equal(t, must(readAll(l, 0, log.ReadUncommitted)), got)
	}
}

// following returns what a loop over Follow yields on another goroutine.
func following(ctx context.Context, l *log.Log, from int64, isolation log.Isolation) (offsets <-chan int64, failure <-chan error) {
	seen, failed := make(chan int64, 100), make(chan error, 1)
	go func() {
		for r, err := range l.Follow(ctx, from, isolation) {
			if err != nil {
				failed <- err
			} else {
				seen <- r.Offset
			}
		}
	}()
	return seen, failed
}

func TestFollowWaitsForCommitsAndSaysWhyItEnds(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		for _, want := range []error{context.Canceled, log.ErrClosed, log.ErrTruncated} {
			writer := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever})
			l := writer
			if readOnly {
				l = openLog(t, writer.Dir(), log.Options{ReadOnly: true})
			}
			ctx, cancel := context.WithCancel(t.Context())
			offsets, failure := following(ctx, l, log.Earliest, log.ReadCommitted)
			for _, finish := range []func(*log.Txn) error{(*log.Txn).Abort, (*log.Txn).Commit} {
				tx := must(writer.Begin())
				must(tx.Append(value("v")))
				check(writer.Roll())
				check(finish(tx))
			}
			require.EqualValues(t, 2, receive(t, offsets))
			map[error]func(){
				context.Canceled: cancel,
				log.ErrClosed:    func() { check(l.Close()) },
				log.ErrTruncated: func() { check(writer.TruncateTo(2)); fill(writer, 10) },
			}[want]()
			require.ErrorIs(t, receive(t, failure), want)
			require.Empty(t, offsets)
			cancel()
		}
	}
}

func TestWatchSaysWhichLogChangedUntilStopped(t *testing.T) {
	a, b := newLog(t, log.Options{}), newLog(t, log.Options{})
	var aChanged, bChanged atomic.Bool
	stop := a.Watch(func() { aChanged.Store(true) })
	defer b.Watch(func() { bChanged.Store(true) })()
	fill(a, 1)
	require.True(t, aChanged.Swap(false))
	require.False(t, bChanged.Load())
	stop()
	fill(a, 1)
	require.NoError(t, b.Close())
	require.False(t, aChanged.Load())
	require.True(t, bChanged.Load())
}

func TestNotifyServesManyLogsUntilStopped(t *testing.T) {
	a, b := newLog(t, log.Options{Mode: log.Replicated}), newLog(t, log.Options{})
	changed := make(chan struct{}, 1)
	stop := a.Notify(changed)
	defer b.Notify(changed)()
	signalled := func() bool {
		select {
		case <-changed:
			return true
		default:
			return false
		}
	}
	require.False(t, signalled())
	for i, change := range []func(){
		func() { fill(a, 5) }, // which must not block on the full channel
		func() { fill(b, 1) },
		func() { check(a.SetHighWatermark(3)) },
		func() { check(a.DeleteBefore(1)) },
		func() { check(a.TruncateTo(4)) },
		func() { check(b.Close()) },
	} {
		change()
		require.True(t, signalled(), i)
	}
	stop()
	stop()
	fill(a, 10)
	require.False(t, signalled())
}

func TestFetchReturnsWholeBatchesWithinItsLimit(t *testing.T) {
	l := newLog(t, log.Options{})
	fillSegments(l, 4, 8)
	size := l.Stats().Bytes / 8
	for _, c := range []struct {
		request       log.FetchRequest
		batches, next int64
	}{
		{log.FetchRequest{MaxBytes: 1}, 1, 1},
		{log.FetchRequest{MaxBytes: size - 1, Strict: true}, 0, 0},
		{log.FetchRequest{MaxBytes: size, Strict: true}, 1, 1},
		{log.FetchRequest{MaxBytes: 3*size - 1}, 2, 2},
		{log.FetchRequest{Offset: log.Earliest}, 4, 4},
		{log.FetchRequest{Offset: 7}, 1, 8},
		{log.FetchRequest{Offset: log.Latest}, 0, 8},
	} {
		f := must(l.Fetch(t.Context(), c.request))
		require.Equal(t, [2]int64{c.batches * size, c.next}, [2]int64{f.Size(), f.NextOffset}, "%+v", c.request)
		require.NoError(t, f.Close())
		require.NoError(t, f.Close())
		require.Zero(t, f.Size())
	}
}

// A watchedSocket counts the bytes that come through the program's memory.
type watchedSocket struct {
	*net.TCPConn
	copied int
}

func (s *watchedSocket) Write(p []byte) (int, error) {
	s.copied += len(p)
	return s.TCPConn.Write(p)
}

func TestFetchSendsStoredBytesToASocketWithoutCopying(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever})
	fill(l, 3000)
	want := []byte(slices.Concat(storedBatches(t, l)[100:]...))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client := must(net.Dial("tcp", listener.Addr().String()))
	defer client.Close()
	server := &watchedSocket{TCPConn: must(listener.Accept()).(*net.TCPConn)}
	received := make(chan []byte, 1)
	go func() { received <- must(io.ReadAll(client)) }()

	f := must(l.Fetch(t.Context(), log.FetchRequest{Offset: 100}))
	require.EqualValues(t, len(want), must(f.WriteTo(server)))
	require.NoError(t, errors.Join(f.Close(), l.TruncateTo(101), server.Close()))
	require.True(t, bytes.Equal(want, receive(t, received)))
	require.Zero(t, server.copied)
}

func TestReadsRefuseWhatTheyCannotAnswer(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 5)
	check(l.DeleteBefore(2))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx       context.Context
		from      int64
		isolation log.Isolation
		want      error
	}{
		{t.Context(), 1, log.ReadCommitted, log.ErrOffsetOutOfRange},
		{t.Context(), 6, log.ReadCommitted, log.ErrOffsetOutOfRange},
		{t.Context(), -3, log.ReadCommitted, log.ErrOffsetOutOfRange},
		{t.Context(), 2, 9, log.ErrInvalidOptions},
		{cancelled, 2, log.ReadCommitted, context.Canceled},
	} {
		_, err := l.Fetch(c.ctx, log.FetchRequest{Offset: c.from, Isolation: c.isolation})
		require.ErrorIs(t, err, c.want)
		require.ErrorIs(t, l.Scan(c.ctx, c.from, c.isolation, func(*record.View) bool { return true }), c.want)
		_, failure := following(c.ctx, l, c.from, c.isolation)
		require.ErrorIs(t, receive(t, failure), c.want)
	}
	_, err := l.ListOffset(t.Context(), -7, log.ReadCommitted)
	require.ErrorIs(t, err, log.ErrInvalidTimestamp)
}
