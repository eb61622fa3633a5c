package log_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var keyed = log.Options{KeyIndex: true}

// newestOf returns the offset of a key's newest record, or log.Absent.
func newestOf(t *testing.T, l *log.Log, key string) int64 {
	t.Helper()
	r, err := l.Lookup(t.Context(), []byte(key))
	if errors.Is(err, log.ErrNoRecord) {
		return log.Absent
	}
	require.NoError(t, err)
	require.Equal(t, key, string(r.Key))
	return r.Offset
}

func requireNewest(t *testing.T, l *log.Log, want map[string]int64) {
	t.Helper()
	for key, offset := range want {
		require.Equal(t, offset, newestOf(t, l, key), key)
	}
}

// requireFilled checks the keys that fill has written.
func requireFilled(t *testing.T, l *log.Log) {
	t.Helper()
	for _, offset := range span(l.Offsets().LogStart, l.Offsets().LogEnd) {
		require.Equal(t, offset, newestOf(t, l, fmt.Sprintf("k%04d", offset)))
	}
}

func appendIf(t *testing.T, l *log.Log, key string, offset int64) error {
	return errorOf(l.AppendIf(t.Context(), []byte(key), offset, pair(key, "v")))
}

func TestLookupFindsTheNewestRecordOfAKey(t *testing.T) {
	l := newLog(t, keyed)
	must(l.Append(pair("a", "1"), pair("b", "1"), value("no key"), pair("a", "2")))
	must(l.Append(tombstone("b"), pair("", "empty")))
	want := map[string]int64{"a": 3, "b": 4, "": 5, "c": log.Absent}
	requireNewest(t, l, want)
	require.Nil(t, must(l.Lookup(t.Context(), []byte("b"))).Value)
	require.ErrorIs(t, errorOf(l.Lookup(t.Context(), nil)), log.ErrNoRecord)
	requireNewest(t, openLog(t, l.Dir(), log.Options{KeyIndex: true, ReadOnly: true}), want)
	requireNewest(t, reopen(t, l), want)
	require.ErrorIs(t, errorOf(l.Lookup(t.Context(), []byte("a"))), log.ErrClosed)
}

func TestKeysNeedTheOption(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 3)
	require.ErrorIs(t, errorOf(l.Lookup(t.Context(), []byte("k0001"))), log.ErrInvalidOptions)
	require.ErrorIs(t, appendIf(t, l, "a", log.Absent), log.ErrInvalidOptions)
	require.ErrorIs(t, l.Reconfigure(keyed), log.ErrInvalidOptions)
	check(l.Close())
	require.Empty(t, namesEnding(l.Dir(), layout.Keys))
	require.ErrorIs(t, appendIf(t, openLog(t, l.Dir(), log.Options{KeyIndex: true, ReadOnly: true}), "a", log.Absent), log.ErrReadOnly)
}

func TestAppendIfComparesWithTheNewestRecord(t *testing.T) {
	l := newLog(t, keyed)
	for _, wrong := range []int64{0, log.Latest, log.Earliest} {
		require.ErrorIs(t, appendIf(t, l, "a", wrong), log.ErrUnexpectedOffset)
	}
	check(appendIf(t, l, "a", log.Absent))
	require.ErrorIs(t, appendIf(t, l, "a", log.Absent), log.ErrUnexpectedOffset)
	must(l.AppendIf(t.Context(), []byte("a"), 0, pair("other", "v"), tombstone("a")))
	require.ErrorIs(t, appendIf(t, l, "a", 0), log.ErrUnexpectedOffset)
	check(appendIf(t, l, "a", 2))
	require.ErrorIs(t, errorOf(l.AppendIf(t.Context(), []byte("a"), 3, pair("b", "v"))), record.ErrInvalid)
	require.ErrorIs(t, errorOf(l.AppendIf(t.Context(), nil, log.Absent, value("v"))), record.ErrInvalid)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, errorOf(l.AppendIf(cancelled, []byte("a"), 3, pair("a", "v"))), context.Canceled)
	require.EqualValues(t, 4, l.Offsets().LogEnd)
}

func TestOpenTransactionHidesAndBlocksOnlyItsOwnKeys(t *testing.T) {
	l := newLog(t, log.Options{KeyIndex: true})
	must(l.Append(pair("a", "v"), pair("b", "v")))
	must(l.AppendBatch(transactional(7, 0, 0, pair("a", "v"), pair("late", "v"))))
	aborted := must(l.Begin())
	must(aborted.Append(pair("b", "v")))
	must(l.Append(pair("c", "v"), pair("late", "v")))
	requireNewest(t, l, map[string]int64{"a": 0, "b": 1, "c": 5})
	require.ErrorIs(t, appendIf(t, l, "b", 1), log.ErrUnexpectedOffset)
	check(aborted.Abort())
	check(appendIf(t, l, "b", 1))

	l = reopen(t, l) // so that the transaction commits in a later file than it began in
	require.ErrorIs(t, appendIf(t, l, "a", 0), log.ErrUnexpectedOffset)
	end(l, 7, 0, true)
	want := map[string]int64{"a": 2, "b": 8, "late": 6}
	requireNewest(t, l, want)
	requireNewest(t, reopen(t, l), want)
}

func TestAppendIfCountsRecordsAboveTheHighWatermark(t *testing.T) {
	l := newLog(t, log.Options{KeyIndex: true, Mode: log.Replicated})
	check(appendIf(t, l, "a", log.Absent))
	require.EqualValues(t, log.Absent, newestOf(t, l, "a"))
	require.ErrorIs(t, appendIf(t, l, "a", log.Absent), log.ErrUnexpectedOffset)
	check(appendIf(t, l, "a", 0))
	check(l.SetHighWatermark(1))
	require.Zero(t, newestOf(t, l, "a"))
	check(l.TruncateTo(1))
	check(appendIf(t, l, "a", 0))
}

func TestConditionalWritersShareASyncAndOneWinsEachKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, keyed)
		release := holdSyncs(disk)
		defer release()
		const writers = 16
		var won [writers]atomic.Int32
		var all sync.WaitGroup
		for i := range 2 * writers {
			all.Go(func() {
				if err := appendIf(t, l, fmt.Sprint(i%writers), log.Absent); err == nil {
					won[i%writers].Add(1)
				} else if !errors.Is(err, log.ErrUnexpectedOffset) {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		release()
		all.Wait()
		for i := range won {
			require.EqualValues(t, 1, won[i].Load())
		}
		require.Equal(t, 2, dataSyncs(disk))
	})
}

func TestConditionalWritersMeetConflictsOnlyOnSharedKeys(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{KeyIndex: true, SegmentBytes: 20 << 10})
	const writers, rounds = 16, 40
	var all sync.WaitGroup
	for i := range writers {
		all.Go(func() {
			own, offset := fmt.Append(nil, "own", i), int64(log.Absent)
			for range rounds {
				offset = must(l.AppendIf(t.Context(), own, offset, record.Record{Key: own})).LastOffset
			}
		})
	}
	must(l.Append(record.Record{Key: []byte("counter"), Value: []byte{0}}))
	for range 4 {
		all.Go(func() {
			for done := 0; done < rounds; {
				r := must(l.Lookup(t.Context(), []byte("counter")))
				r.Value[0]++
				if _, err := l.AppendIf(t.Context(), r.Key, r.Offset, r); err == nil {
					done++
				} else if !errors.Is(err, log.ErrUnexpectedOffset) {
					panic(err)
				}
			}
		})
	}
	all.Wait()
	require.EqualValues(t, 4*rounds, must(l.Lookup(t.Context(), []byte("counter"))).Value[0])
}

func TestFailedAppendLeavesItsKeyFree(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, keyed)
	disk.Inject(simfs.Fault{At: disk.Steps(), Only: simfs.Write | simfs.Reserve, Err: syscall.ENOSPC, Onward: true})
	require.ErrorIs(t, appendIf(t, l, "a", log.Absent), syscall.ENOSPC)
	disk.Heal()
	check(appendIf(t, l, "a", log.Absent))
}

// collidingKeys returns two keys with one xxhash. Of 16 bytes, the second word can undo any
// difference that the first has made.
func collidingKeys(t *testing.T) (a, b string) {
	const prime1, prime2, prime4, prime5 = 0x9e3779b185ebca87, 0xc2b2ae3d27d4eb4f, 0x85ebca77c2b2ae63, 0x27d4eb2f165667c5
	inverse := func(odd uint64) uint64 {
		x := odd
		for range 5 {
			x *= 2 - odd*x
		}
		return x
	}
	afterFirst := func(word uint64) uint64 {
		return bits.RotateLeft64((prime5+16)^bits.RotateLeft64(word*prime2, 31)*prime1, 27)*prime1 + prime4
	}
	second := bits.RotateLeft64((afterFirst(1)^afterFirst(2))*inverse(prime1), -31) * inverse(prime2)
	le := binary.LittleEndian
	a, b = string(le.AppendUint64(le.AppendUint64(nil, 1), 0)), string(le.AppendUint64(le.AppendUint64(nil, 2), second))
	require.Equal(t, xxhash.Sum64String(a), xxhash.Sum64String(b))
	return a, b
}

func TestKeysWithOneHashAreToldApart(t *testing.T) {
	var c clock
	opts := compacted(&c)
	opts.KeyIndex = true
	l := newLog(t, opts)
	a, b := collidingKeys(t)
	check(appendIf(t, l, a, log.Absent))
	check(appendIf(t, l, b, log.Absent))
	requireNewest(t, l, map[string]int64{a: 0, b: 1})
	must(l.Append(tombstone(b), pair("last", "v")))
	compactAll(t, l)

	// Without the option, compaction leaves the index with an entry for the tombstone.
	check(l.Close())
	l = openLog(t, l.Dir(), compacted(&c))
	c.advance(2 * day)
	require.EqualValues(t, 1, compactAll(t, l).Records)
	check(l.Close())
	requireNewest(t, openLog(t, l.Dir(), opts), map[string]int64{a: 0, b: log.Absent})
}

func indexBytes(dir string) (size int64) {
	for _, name := range namesEnding(dir, layout.Keys) {
		size += must(vfs.At(dir).Stat(name)).Size
	}
	return size
}

func TestIndexShrinksWithTheLog(t *testing.T) {
	t.Run("compaction", func(t *testing.T) {
		var c clock
		opts := compacted(&c)
		opts.KeyIndex = true
		l := newLog(t, opts)
		fill(l, 500)
		for i := range 499 {
			must(l.Append(tombstone(fmt.Sprintf("k%04d", i))))
		}
		compactAll(t, l)
		require.Greater(t, indexBytes(l.Dir()), int64(8000))
		c.advance(2 * day)
		compactAll(t, l)
		require.Less(t, indexBytes(l.Dir()), int64(300))
		requireNewest(t, l, map[string]int64{"k0000": log.Absent, "k0499": 499})
	})
	t.Run("retention", func(t *testing.T) {
		l := newLog(t, log.Options{KeyIndex: true, Retention: log.Retention{Bytes: 1}})
		fill(l, 500)
		l = reopen(t, l)
		fillSegments(l, 500, 501)
		must(l.Clean(t.Context()))
		require.Zero(t, indexBytes(l.Dir()))
		requireNewest(t, l, map[string]int64{"k0499": log.Absent, "k0500": 500})
		check(appendIf(t, l, "k0499", log.Absent))
	})
}

func TestTruncationBringsBackAKeysOlderRecord(t *testing.T) {
	for _, meanwhile := range []log.Options{keyed, {}} {
		l := newLog(t, keyed)
		must(l.Append(pair("a", "old")))
		must(l.Append(pair("a", "new"), pair("b", "v")))
		check(l.Close())
		l = openLog(t, l.Dir(), meanwhile)
		check(l.TruncateTo(1))
		must(l.Append(pair("c", "v"), pair("d", "v"), pair("e", "v")))
		check(l.Close())
		requireNewest(t, openLog(t, l.Dir(), keyed), map[string]int64{"a": 0, "b": log.Absent, "c": 1, "e": 3})
	}
}

func TestIndexThatOutlivesItsRecordsIsNotUsed(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, keyed)
	fill(l, 5)
	check(l.Close())
	earlier := disk.Clone()
	l = openLog(t, dir, keyed)
	fill(l, 10)
	check(l.Close())
	// As after a power loss that has taken unsynced records, and spared the index.
	t.Cleanup(earlier.Mount())
	older := vfs.At(earlier.Path("orders-0"))
	for _, name := range namesEnding(dir, layout.Keys) {
		check(older.WriteFile(name, must(vfs.At(dir).ReadFile(name))))
	}
	l = openLog(t, older.Path, log.Options{})
	must(l.Append(slices.Repeat([]record.Record{pair("new", "v")}, 5)...))
	check(l.Close())
	requireNewest(t, openLog(t, older.Path, keyed), map[string]int64{"new": 9, "k0004": 4, "k0005": log.Absent})
}

func TestIndexIsBuiltAgainWhateverHappensToItsFiles(t *testing.T) {
	for name, harm := range map[string]func(dir vfs.Dir, file string){
		"removed":      func(dir vfs.Dir, file string) { check(dir.Remove(file)) },
		"emptied":      func(dir vfs.Dir, file string) { check(dir.WriteFile(file, nil)) },
		"header":       func(dir vfs.Dir, file string) { overwrite(dir.Join(file), 30, []byte("?")) },
		"zeroed slots": func(dir vfs.Dir, file string) { overwrite(dir.Join(file), 128, make([]byte, 256)) },
		"Kafka":        func(dir vfs.Dir, _ string) { disown(dir.Path) },
	} {
		for n := range 3 {
			l := newLog(t, keyed)
			for _, end := range []int64{20, 40, 60} {
				fill(l, end)
				l = reopen(t, l)
			}
			check(l.Close())
			harm(vfs.At(l.Dir()), namesEnding(l.Dir(), layout.Keys)[n])
			if name != "removed" && name != "Kafka" {
				require.Len(t, must(log.Verify(t.Context(), l.Dir(), log.Options{})).Rebuildable, 1, name)
			}
			requireFilled(t, openLog(t, l.Dir(), log.Options{KeyIndex: true, ReadOnly: true}))
			l = reopen(t, l)
			requireFilled(t, l)
			check(l.Close())
			require.Empty(t, must(log.Verify(t.Context(), l.Dir(), log.Options{})).Rebuildable, name)
		}
	}
}

func TestNewerIndexIsRefused(t *testing.T) {
	l := newLog(t, keyed)
	fill(l, 3)
	check(l.Close())
	raiseVersion(l.Dir(), namesEnding(l.Dir(), layout.Keys)[0])
	require.ErrorIs(t, errorOf(reopen(t, l).Lookup(t.Context(), []byte("k"))), log.ErrNewerFormat)
}

func TestLookupReadsNoOtherSegmentThanItsRecords(t *testing.T) {
	l := newLog(t, keyed)
	fillSegments(l, 10, 20, 30, 30)
	for range 9 { // more than the log remembers
		fill(l, 31)
		check(l.TruncateTo(30))
		l = reopen(t, l)
	}
	check(l.Close())
	for _, base := range []int64{0, 20} {
		overwrite(dataFile(l.Dir(), base), 70, []byte("damage"))
	}
	requireNewest(t, reopen(t, l), map[string]int64{"k0015": 15, "missing": log.Absent})
}

func TestEvictedKeysAreIndexedWithoutTheStore(t *testing.T) {
	l, store := newTieredLog(t, keyed)
	require.NotZero(t, must(l.Clean(t.Context())).Evicted.Segments)
	requireFilled(t, l)
	store.suffer(down)
	reader := openLog(t, l.Dir(), log.Options{KeyIndex: true, ReadOnly: true, Tier: l.Options().Tier})
	requireNewest(t, reader, map[string]int64{"k0034": 34, "missing": log.Absent})
	check(appendIf(t, l, "missing", log.Absent))
}

func TestManyKeysAreMergedIntoFewFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the race detector")
	}
	l := openLog(t, t.TempDir(), log.Options{KeyIndex: true, Sync: log.SyncNever})
	reader := openLog(t, l.Dir(), log.Options{KeyIndex: true, ReadOnly: true})
	const keys, perBatch, writes = 500_000, 1000, 700_000
	records := make([]record.Record, perBatch)
	for offset := 0; offset < writes; offset += perBatch {
		for i := range records {
			records[i].Key = binary.BigEndian.AppendUint32(records[i].Key[:0], uint32((offset+i)%keys))
		}
		must(l.Append(records...))
	}
	for _, l := range []*log.Log{reader, reopen(t, l)} {
		for n := 0; n < keys; n += 97 {
			require.EqualValues(t, n+(writes-1-n)/keys*keys, newestOf(t, l, string(binary.BigEndian.AppendUint32(nil, uint32(n)))))
		}
	}
	require.LessOrEqual(t, len(namesEnding(l.Dir(), layout.Keys)), 4)
}

func TestShortOpensLeaveFewFiles(t *testing.T) {
	l := newLog(t, keyed)
	for end := range int64(70) {
		fill(l, end)
		l = reopen(t, l)
	}
	require.LessOrEqual(t, len(namesEnding(l.Dir(), layout.Keys)), 8)
	requireFilled(t, l)
}

func TestIndexWithNoRoomStaysInMemory(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{KeyIndex: true, Compaction: log.Compaction{Enabled: true}})
	must(l.Append(pair("k0001", "older")))
	fill(l, 10)
	disk.BeforeStep(func(s simfs.Step) {
		if s.Op == simfs.Write && strings.HasSuffix(s.Path, layout.Keys) {
			disk.Inject(simfs.Fault{At: s.Number, Only: simfs.Write, Err: syscall.ENOSPC})
		}
	})
	check(l.Roll())
	_, _ = l.Clean(t.Context()) // it may report the index
	requireNewest(t, l, map[string]int64{"k0001": 1, "k0009": 9})
	require.Empty(t, namesEnding(dir, layout.Keys))
	disk.BeforeStep(nil)
	check(l.Close())
	require.NotEmpty(t, namesEnding(dir, layout.Keys))
}

func TestResetAtTheEndFreesTheKeysOfOpenTransactions(t *testing.T) {
	l := newLog(t, keyed)
	must(must(l.Begin()).Append(pair("a", "v")))
	require.ErrorIs(t, appendIf(t, l, "a", log.Absent), log.ErrUnexpectedOffset)
	check(l.ResetAt(l.Offsets().LogEnd))
	require.NoError(t, appendIf(t, l, "a", log.Absent))
}

func TestCloseEndsALookupThatWaitsForTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, store := newTieredLog(t, log.Options{})
		require.NotZero(t, must(l.Clean(t.Context())).Evicted.Segments)
		check(l.Close())
		l = openLog(t, l.Dir(), log.Options{KeyIndex: true, Tier: l.Options().Tier})
		store.suffer(hanging)
		failure := make(chan error, 1)
		go func() { failure <- errorOf(l.Lookup(t.Context(), []byte("k0034"))) }()
		synctest.Wait()
		began := time.Now()
		check(l.Close())
		require.Zero(t, time.Since(began))
		require.ErrorIs(t, <-failure, log.ErrClosed)
	})
}

func TestReadOnlyIndexLearnsOfACompaction(t *testing.T) {
	var c clock
	opts := compacted(&c)
	opts.KeyIndex = true
	l := newLog(t, opts)
	fill(l, 10)
	must(l.Append(tombstone("k0009")))
	compactAll(t, l)
	reader := openLog(t, l.Dir(), log.Options{KeyIndex: true, ReadOnly: true})
	requireNewest(t, reader, map[string]int64{"k0009": 10})
	c.advance(2 * day)
	require.EqualValues(t, 1, compactAll(t, l).Records)
	requireNewest(t, reader, map[string]int64{"k0009": log.Absent})
	// Only a look-up that still reads the whole log meets this.
	overwrite(dataFile(l.Dir(), 0), 70, []byte("damage"))
	requireNewest(t, reader, map[string]int64{"k0009": log.Absent})
}

func TestKeyIsBlockedUntilAllItsTransactionsHaveEnded(t *testing.T) {
	l := newLog(t, keyed)
	first, second := must(l.Begin()), must(l.Begin())
	must(first.Append(pair("a", "v"), pair("a", "v")))
	must(second.Append(pair("a", "v")))
	must(must(l.Begin()).Append(pair("other", "v")))
	check(first.Commit())
	require.ErrorIs(t, appendIf(t, l, "a", 1), log.ErrUnexpectedOffset)
	check(second.Abort())
	require.NoError(t, appendIf(t, l, "a", 1))
}
