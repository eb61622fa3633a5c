package log_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// segmentFiles returns those that are named after an offset, and the summaries.
func segmentFiles(disk *simfs.FS) map[string][]byte {
	files := disk.Files()
	maps.DeleteFunc(files, func(path string, _ []byte) bool {
		return strings.HasSuffix(path, layout.StateFile) || strings.HasSuffix(path, layout.LockFile)
	})
	return files
}

// Only an unsynced append can take the short way.
func TestUnsyncedAppendsLeaveWhatSyncedOnesDo(t *testing.T) {
	run := func(policy log.SyncPolicy) (moments []any) {
		disk, dir := newDisk(t)
		var c clock
		l := openLog(t, dir, log.Options{Sync: policy, Clock: c.now, SegmentBytes: 20_000, IndexInterval: 500})
		var sequences [2]int32
		for i := range 400 {
			r := value(strings.Repeat("v", i*7%50))
			switch {
			case i%37 == 0:
				c.advance(time.Millisecond)
			case i%101 == 0:
				check(l.BecomeLeader(int32(i)))
			case i%29 == 0:
				end(l, 1, 0, i%2 == 0)
			case i%5 == 0:
				must(l.AppendBatch(transactional(1, 0, sequences[1], record.Record{Timestamp: c.now()})))
				sequences[1]++
			case i%7 == 0:
				sent := idempotent(0, 0, sequences[0], record.Record{Timestamp: epoch}, record.Record{Timestamp: epoch})
				moments = append(moments, must(l.AppendBatch(sent)), must(l.AppendBatch(sent)))
				sequences[0] += 2
			default:
				moments = append(moments, must(l.Append(r)), errorOf(l.AppendAt(0, r)))
			}
			stats := l.Stats()
			stats.Offsets.Durable = 0
			moments = append(moments, stats.Offsets, stats.Appended, stats.Bytes, must(l.Producers(t.Context())), listOffset(t, l, -3, log.ReadReplica))
		}
		check(l.Close())
		return append(moments, segmentFiles(disk))
	}
	require.Equal(t, run(log.SyncAlways), run(log.SyncNever))
}

func TestReadersBesideABusyWriterSeeOneConsistentLog(t *testing.T) {
	const count = 100_000 // enough for what counts them to be carried over
	var c clock
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever, Clock: c.now})
	stamped := func(offset int64) record.Record { return value(fmt.Sprintf("%06d", offset)) }
	size := int64(len(encode(record.Encoding{}, stamped(0))))
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for offset := range int64(count) {
			must(l.Append(stamped(offset)))
		}
	})
	for end := int64(0); end < count; {
		stats := l.Stats()
		require.GreaterOrEqual(t, stats.Offsets.LogEnd, end)
		end = stats.Offsets.LogEnd
		require.Equal(t, log.Offsets{LastStable: end, HighWatermark: end, LogEnd: end}, stats.Offsets)
		require.Equal(t, log.Throughput{Batches: end, Records: end, Bytes: end * size}, stats.Appended)
		m := must(l.Metadata(t.Context(), log.MetadataFilter{}))
		require.Equal(t, m.Offsets.LogEnd*size, m.Segments[0].Bytes)
		if end > 0 {
			require.Equal(t, stamped(end-1).Value, must(l.Get(t.Context(), end-1, log.ReadCommitted)).Value)
		}
	}
}

func TestFollowerThatBeginsToWaitMissesNoAppend(t *testing.T) {
	var c clock
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever, Clock: c.now})
	fill(l, 1)
	for offset := range slices.Values(span(1, 2000)) {
		var writing sync.WaitGroup
		writing.Go(func() { fill(l, offset+1) })
		changed := make(chan struct{}, 1)
		stop := l.Notify(changed)
		if l.Offsets().LogEnd == offset {
			receive(t, changed)
		}
		stop()
		writing.Wait()
	}
	require.EqualValues(t, 2000, l.Offsets().LogEnd)
}

func TestFollowerIsNotWokenIntoRecordsOfAWriterThatHasTurnedReplicated(t *testing.T) {
	for range 10 {
		l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever})
		fill(l, 1)
		reader := openLog(t, l.Dir(), log.Options{ReadOnly: true})
		ctx, cancel := context.WithCancel(t.Context())
		seen := make(chan int64, 100)
		go func() {
			defer close(seen)
			for r, err := range reader.Follow(ctx, 0, log.ReadCommitted) {
				if err == nil {
					seen <- r.Offset
				}
			}
		}()
		require.Zero(t, receive(t, seen))
		check(l.Close())
		l = openLog(t, l.Dir(), log.Options{Mode: log.Replicated})
		fill(l, 20)
		check(l.SetHighWatermark(2))
		require.EqualValues(t, 1, receive(t, seen))
		cancel()
		require.Zero(t, receive(t, seen), "the channel is closed")
	}
}
