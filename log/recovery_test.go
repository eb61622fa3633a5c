package log_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// killedAt returns the directory of a process that died with unsynced offsets
// up to end, in reserved space, and the size of each batch.
func killedAt(t *testing.T, end int64) (dir string, batchSize int64) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fill(l, end)
	_, dir = kill(t, disk)
	return dir, l.Stats().Bytes / end
}

func TestTornTailIsCutReportedAndWrittenOver(t *testing.T) {
	dir, size := killedAt(t, 10)
	overwrite(dataFile(dir, 0), 9*size+size/2, make([]byte, size))

	l := openLog(t, dir, log.Options{})
	requireOffsets(t, l, 0, 9, 9, 9)
	require.Len(t, l.Recovery().Torn, 1)
	torn := l.Recovery().Torn[0]
	require.Equal(t, log.TornWrite{Path: dataFile(dir, 0), Position: 9 * size, Length: torn.Length, Offset: 9, SavedTo: torn.SavedTo}, torn)
	saved := must(vfs.At(dir).ReadFile(filepath.Base(torn.SavedTo)))
	require.Len(t, saved, int(torn.Length))
	require.EqualValues(t, 9, record.Batch(saved).BaseOffset())

	require.EqualValues(t, 9, must(l.Append(value("again"))).FirstOffset)
	l = reopen(t, l)
	require.Zero(t, l.Recovery())
	require.Equal(t, span(0, 10), offsetsIn(l, log.ReadCommitted))
}

func TestAppendsGoOnWhereTheBatchesEndNotTheReservedSpace(t *testing.T) {
	disk, dir := newDisk(t)
	for _, end := range []int64{10, 20, 30} {
		l := openLog(t, dir, log.Options{Sync: log.SyncNever})
		require.Zero(t, l.Recovery())
		fill(l, end)
		disk, dir = kill(t, disk)
		require.Greater(t, must(disk.Stat(dataFile(dir, 0))).Size, l.Stats().Bytes, "no space was reserved")
	}
	l := openLog(t, dir, log.Options{})
	require.Equal(t, span(0, 30), offsetsIn(l, log.ReadCommitted))
	batches := storedBatches(t, l)
	require.NoError(t, l.Close())
	require.Equal(t, []byte(slices.Concat(batches...)), must(vfs.At(dir).ReadFile(layout.Name(0, layout.Log))))
}

func TestHugeLengthFieldAllocatesNothingOfItsSize(t *testing.T) {
	dir, size := killedAt(t, 4)
	overwrite(dataFile(dir, 0), 3*size+8, binary.BigEndian.AppendUint32(nil, 2_000_000_000))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	l := openLog(t, dir, log.Options{SegmentBytes: 1 << 20})
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20))
	require.Equal(t, span(0, 3), offsetsIn(l, log.ReadCommitted))
}

func TestWhatWasAcceptedReopensUnderLowerLimits(t *testing.T) {
	large := record.Record{Value: bytes.Repeat([]byte("x"), 11<<20)}
	for _, codec := range []record.Codec{record.None, record.LZ4} {
		l := openLog(t, t.TempDir(), log.Options{Compression: codec})
		must(l.Append(large))
		require.NoError(t, l.Close())

		l = openLog(t, l.Dir(), log.Options{Compression: codec, MaxBatchBytes: 1 << 20, MaxDecompressedBytes: 1 << 20, SegmentBytes: 1 << 20})
		require.True(t, bytes.Equal(large.Value, must(readAll(l, 0, log.ReadCommitted))[0].Value))
		_, err := l.Append(large)
		require.ErrorIs(t, err, log.ErrTooLarge)
		require.EqualValues(t, 1, must(l.Append(value("small"))).FirstOffset)
	}
}

func TestGarbageIndexesAndEmptyCheckpointsAreRebuilt(t *testing.T) {
	for _, writer := range []string{"Strake", "Kafka"} {
		t.Run(writer, func(t *testing.T) {
			l := newLog(t, log.Options{Sync: log.SyncNever, IndexInterval: 100})
			for i := range int32(2) {
				check(l.BecomeLeader(3 + i))
				fill(l, 50*int64(i+1))
				check(l.Roll())
			}
			require.NoError(t, l.Close())
			files := vfs.At(l.Dir())
			for _, name := range namesEnding(l.Dir(), "index") {
				check(files.WriteFile(name, bytes.Repeat([]byte{0x7f}, 48)))
			}
			check(files.WriteFile(layout.EpochsFile, nil))
			if writer == "Kafka" {
				disown(l.Dir())
				check(files.Parent().WriteFile(layout.HighWatermarksFile, nil))
			}

			l = openLog(t, l.Dir(), log.Options{})
			if writer == "Kafka" {
				requireOffsets(t, l, 0, 0, 0, 100)
				require.NotEmpty(t, l.Recovery().Warnings)
			} else {
				requireOffsets(t, l, 0, 100, 100, 100)
			}
			for offset := range int64(100) {
				require.Equal(t, offset, must(readAll(l, offset, log.ReadReplica))[0].Offset)
			}
			found, endOffset := l.EndOffsetForEpoch(3)
			require.Equal(t, epochStart{3, 50}, epochStart{found, endOffset})
			require.EqualValues(t, 4, l.LatestEpoch())
		})
	}
}

func TestReadOnlyOpenLeavesEvidenceAsItIs(t *testing.T) {
	dir := t.TempDir()
	data := slices.Concat(replicated(0, 0, value("a")), replicated(1, 0, value("b")), replicated(2, 0, value("torn"))[:40])
	check(os.WriteFile(dataFile(dir, 0), data, 0o444))
	for _, extension := range []string{layout.Index, layout.TimeIndex} {
		path := filepath.Join(dir, layout.Name(0, extension))
		check(os.WriteFile(path, nil, 0o644))
		check(os.Truncate(path, 10<<20))
	}
	type file struct {
		size     int64
		modified time.Time
	}
	survey := func() map[string]file {
		files := map[string]file{".": {modified: must(os.Stat(dir)).ModTime()}}
		for _, e := range must(os.ReadDir(dir)) {
			info := must(e.Info())
			files[e.Name()] = file{info.Size(), info.ModTime()}
		}
		return files
	}
	before := survey()

	l := openLog(t, dir, log.Options{ReadOnly: true})
	require.Equal(t, span(0, 2), offsetsIn(l, log.ReadCommitted))
	require.Zero(t, listOffset(t, l, 0, log.ReadCommitted))
	require.Len(t, l.Recovery().Torn, 1)
	require.EqualValues(t, 2, l.Recovery().Torn[0].Offset)
	require.Empty(t, l.Recovery().Torn[0].SavedTo)
	require.NoError(t, l.Close())
	require.Equal(t, before, survey())
	require.Equal(t, []byte(data), must(os.ReadFile(dataFile(dir, 0))))
}

func TestReadOnlyLogTakesNoStepOnTheDisk(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fillSegments(l, 5, 10)
	must(must(l.Begin()).Append(value("left open")))
	disk, dir = kill(t, disk)

	l = openLog(t, dir, log.Options{ReadOnly: true, Retention: log.Retention{Bytes: 1}})
	require.Equal(t, span(0, 10), offsetsIn(l, log.ReadCommitted))
	require.Equal(t, 1, must(l.PlanClean(t.Context())).Deleted.Segments)
	for name, change := range changes(t, l) {
		require.ErrorIs(t, change(), log.ErrReadOnly, name)
	}
	require.NoError(t, l.Close())
	require.Empty(t, disk.Trace())
}

func TestSegmentCutToAFewBytesTakesAppendsFromItsBase(t *testing.T) {
	_, dir := newDisk(t)
	check(vfs.At(dir).Make())
	check(vfs.At(dir).WriteFile(layout.Name(3, layout.Log), replicated(3, 0, value("lost"))[:9]))

	l := openLog(t, dir, log.Options{})
	requireOffsets(t, l, 3, 3, 3, 3)
	require.EqualValues(t, 3, must(l.Append(value("new"))).FirstOffset)
	require.Equal(t, []int64{3}, offsetsIn(reopen(t, l), log.ReadCommitted))
}

func TestOldSegmentThatOverflowsItsIndexIsRead(t *testing.T) {
	const far = math.MaxInt32 + 10
	for _, readOnly := range []bool{true, false} {
		_, dir := newDisk(t)
		check(vfs.At(dir).Make())
		data := slices.Concat(replicated(0, 0, value("a")), replicated(far, 0, value("b")), replicated(far+1, 0, value("c")))
		check(vfs.At(dir).WriteFile(layout.Name(0, layout.Log), data))

		l := openLog(t, dir, log.Options{ReadOnly: readOnly, IndexInterval: 1})
		require.Equal(t, []int64{0, far, far + 1}, offsetsIn(l, log.ReadCommitted))
		if !readOnly {
			must(l.Append(value("d")))
			l = reopen(t, l)
			require.Equal(t, []int64{0, far + 2}, bases(t, l))
		}
		require.EqualValues(t, far, must(readAll(l, 10, log.ReadCommitted))[0].Offset)
		require.EqualValues(t, far+1, must(readAll(l, far+1, log.ReadCommitted))[0].Offset)
	}
}

func TestLocalTransactionLeftOpenIsAbortedAndABrokersIsNot(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{})
	must(must(l.Begin()).Append(value("local")))
	must(l.Append(value("plain")))
	must(l.AppendBatch(transactional(7, 0, 0, value("broker's"))))
	_, killed := kill(t, disk)

	recovered := openLog(t, killed, log.Options{})
	require.Equal(t, 1, recovered.Recovery().AbortedTransactions)
	for _, l := range []*log.Log{recovered, reopen(t, l)} {
		requireOffsets(t, l, 0, 2, 4, 4)
		end(l, 7, 0, true)
		require.Equal(t, []int64{1, 2}, offsetsIn(l, log.ReadCommitted))
	}
}

// inKafkaDir returns a closed log of the offsets up to 10, in a broker's data
// directory with these checkpoints.
func inKafkaDir(t *testing.T, logStarts, highWatermarks string) (dir string) {
	l := newLog(t, log.Options{})
	fill(l, 10)
	require.NoError(t, l.Close())
	disown(l.Dir())
	parent := vfs.At(l.Dir()).Parent()
	check(parent.WriteFile(layout.BrokerMetaFile, []byte("version=1\n")))
	check(parent.WriteFile(layout.LogStartsFile, []byte(logStarts)))
	check(parent.WriteFile(layout.HighWatermarksFile, []byte(highWatermarks)))
	return l.Dir()
}

func TestKafkasCheckpointsBoundItsDirectory(t *testing.T) {
	for name, c := range map[string]struct {
		logStarts, highWatermarks string
		start, highWatermark, end int64
	}{
		"listed":                    {"0\n1\norders 0 2\n", "0\n2\norders 1 3\norders 0 7\n", 2, 7, 10},
		"only others listed":        {"0\n1\norders 01x 2\n", "0\n2\norders 10 3\nreorders 0 7\n", 0, 10, 10},
		"watermark beyond the end":  {"0\n0\n", "0\n1\norders 0 99\n", 0, 10, 10},
		"watermark below the start": {"0\n1\norders 0 5\n", "0\n1\norders 0 1\n", 5, 5, 10},
		"start beyond the end":      {"0\n1\norders 0 50\n", "0\n1\norders 0 7\n", 50, 50, 50},
		"wrong count":               {"0\n0\n", "0\n2\norders 0 7\n", 0, 0, 10},
	} {
		t.Run(name, func(t *testing.T) {
			dir := inKafkaDir(t, c.logStarts, c.highWatermarks)
			requireOffsets(t, openLog(t, dir, log.Options{ReadOnly: true}), c.start, c.highWatermark, c.highWatermark, c.end)
			requireOffsets(t, openLog(t, dir, log.Options{ReadOnly: true, Mode: log.Standalone}), c.start, c.end, c.end, c.end)

			l := reopen(t, openLog(t, dir, log.Options{}))
			requireOffsets(t, l, c.start, c.highWatermark, c.highWatermark, c.end)
			fill(l, c.end+1) // only an append moves the high watermark
			requireOffsets(t, reopen(t, l), c.start, c.end+1, c.end+1, c.end+1)
		})
	}
}

func TestDeleteBeforeTellsKafkaTheLogStart(t *testing.T) {
	dir := inKafkaDir(t, "0\n2\norders 0 1\nother 3 9\n", "0\n0\n")
	require.NoError(t, openLog(t, dir, log.Options{}).DeleteBefore(4))
	require.Equal(t, "0\n2\nother 3 9\norders 0 4\n", string(must(vfs.At(dir).Parent().ReadFile(layout.LogStartsFile))))
}
