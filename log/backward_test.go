package log_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/codec"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func offsetsBackward(l *log.Log, from int64, isolation log.Isolation) (offsets []int64, err error) {
	for r, err := range l.Backward(from, isolation) {
		if err != nil {
			return offsets, err
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets, nil
}

func reversed(offsets []int64) []int64 {
	slices.Reverse(offsets)
	return offsets
}

func TestBackwardIsRecordsInReverseFromEveryOffset(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	l := newLog(t, log.Options{Sync: log.SyncNever, SegmentBytes: 300 << 10})
	for range 60 {
		// Sizes that vary this much make a window too large or too small for its neighbours.
		records := slices.Repeat([]record.Record{{Value: make([]byte, 1<<random.IntN(16))}}, 1+random.IntN(4))
		if random.IntN(3) > 0 {
			must(l.Append(records...))
			continue
		}
		txn := must(l.Begin())
		must(txn.Append(records...))
		must(l.Append(value("between")))
		check([]func() error{txn.Commit, txn.Abort}[random.IntN(2)]())
	}
	must(must(l.Begin()).Append(value("open")))
	must(l.Append(value("after")))
	check(l.DeleteBefore(2))
	for _, isolation := range []log.Isolation{log.ReadUncommitted, log.ReadCommitted} {
		all := offsetsIn(l, isolation)
		require.Equal(t, reversed(slices.Clone(all)), must(offsetsBackward(l, log.Latest, isolation)))
		for from := int64(2); from <= l.Offsets().LogEnd; from++ {
			n, _ := slices.BinarySearch(all, from+1)
			require.Equal(t, reversed(slices.Clone(all[:n])), append([]int64{}, must(offsetsBackward(l, from, isolation))...), "from %d", from)
		}
	}
}

func TestBackwardRefusesAnOffsetOutsideTheLog(t *testing.T) {
	l := newLog(t, log.Options{})
	require.Empty(t, must(offsetsBackward(l, log.Latest, log.ReadCommitted)))
	fill(l, 5)
	check(l.DeleteBefore(2))
	require.Equal(t, []int64{2}, must(offsetsBackward(l, log.Earliest, log.ReadCommitted)))
	for _, from := range []int64{-3, 1, 6} {
		require.ErrorIs(t, errorOf(offsetsBackward(l, from, log.ReadCommitted)), log.ErrOffsetOutOfRange)
	}
	require.ErrorIs(t, errorOf(offsetsBackward(l, 2, 7)), log.ErrInvalidOptions)
}

func TestBackwardCrossesGapsAndTiers(t *testing.T) {
	tiered, _ := newTieredLog(t, log.Options{})
	require.NotZero(t, must(tiered.Clean(t.Context())).Evicted.Segments)
	require.Equal(t, reversed(span(0, 35)), must(offsetsBackward(tiered, log.Latest, log.ReadCommitted)))

	replica := newLog(t, log.Options{Mode: log.Replicated})
	offsets := []int64{0, 1 << 20, 1 << 40, 1<<40 + 1, 1 << 60}
	for _, offset := range offsets {
		must(replica.AppendReplica(replicated(offset, 0, value("v"))))
	}
	require.Empty(t, must(offsetsBackward(replica, log.Latest, log.ReadUncommitted)))
	require.Equal(t, reversed(offsets), must(offsetsBackward(replica, log.Latest, log.ReadReplica)))
}

func TestBackwardEndsAtATrimAndFailsAtATruncation(t *testing.T) {
	l := newLog(t, log.Options{})
	fillSegments(l, 10, 20, 30)
	var seen []int64
	for r, err := range l.Backward(log.Latest, log.ReadCommitted) {
		require.NoError(t, err)
		seen = append(seen, r.Offset)
		check(l.DeleteBefore(15))
	}
	require.Equal(t, reversed(span(15, 30)), seen)

	var last error
	for r, err := range l.Backward(24, log.ReadCommitted) {
		if last = err; err == nil {
			require.Greater(t, r.Offset, int64(22))
			check(l.TruncateTo(r.Offset + 1))
		}
	}
	require.Equal(t, &log.TruncatedError{Offset: 24}, last)
}

func TestBackwardHoldsLittleOfALongLog(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever})
	const records = 20_000
	large := record.Record{Value: bytes.Repeat([]byte("v"), 1<<10)}
	for range records {
		must(l.Append(large))
	}
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, next := heap(), int64(records-1)
	for r, err := range l.Backward(log.Latest, log.ReadCommitted) {
		require.NoError(t, err)
		require.Equal(t, next, r.Offset)
		if next--; r.Offset%5000 == 0 {
			require.Less(t, heap()-before, int64(1<<20))
		}
	}
	require.EqualValues(t, -1, next)
}

// legacyMessage returns one of magic 1 with no key.
func legacyMessage(offset int64, codec record.Codec, value []byte) []byte {
	be := binary.BigEndian
	body := be.AppendUint32(be.AppendUint64([]byte{1, byte(codec)}, 1000), math.MaxUint32)
	body = append(be.AppendUint32(body, uint32(len(value))), value...)
	head := be.AppendUint32(be.AppendUint64(nil, uint64(offset)), uint32(4+len(body)))
	return append(be.AppendUint32(head, crc32.ChecksumIEEE(body)), body...)
}

func TestBackwardDecodesALegacyWrapperOnlyAFewTimes(t *testing.T) {
	const wrappers, perWrapper, valueBytes = 3, 500, 100
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueBytes)
	var data []byte
	for n := range int64(wrappers) {
		var inner []byte
		for offset := range int64(perWrapper) {
			must(random.Read(value))
			inner = append(inner, legacyMessage(offset, 0, value)...)
		}
		data = append(data, legacyMessage((n+1)*perWrapper-1, record.Gzip, must(codec.AppendGzip(nil, inner)))...)
	}
	dir := t.TempDir()
	check(os.WriteFile(dataFile(dir, 0), data, 0o600))
	l := openLog(t, dir, log.Options{ReadOnly: true})

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	offsets := must(offsetsBackward(l, log.Latest, log.ReadCommitted))
	runtime.ReadMemStats(&after)
	require.Equal(t, reversed(span(0, wrappers*perWrapper)), offsets)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100*len(data)))
}
