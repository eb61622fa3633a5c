package segment_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

const firstName = "00000000000000000000.log"

var ctx = context.Background()

func batchAt(t require.TestingT, offset, timestamp int64, values ...[]byte) record.Batch {
	records := make([]record.Record, len(values))
	for i, value := range values {
		records[i] = record.Record{Timestamp: time.UnixMilli(timestamp), Value: value}
	}
	data, err := record.AppendBatch(nil, record.Encoding{}, records...)
	require.NoError(t, err)
	b := record.Batch(data)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(0)
	return b
}

func numbered(t require.TestingT, n int) (batches []record.Batch) {
	for i := range int64(n) {
		batches = append(batches, batchAt(t, i, 1000+i, fmt.Appendf(nil, "value %03d", i)))
	}
	return batches
}

func join(batches []record.Batch) (data []byte) {
	for _, b := range batches {
		data = append(data, b...)
	}
	return data
}

// sealed writes a finished segment and returns its summary.
func sealed(t require.TestingT, dir *segment.Dir, batches []record.Batch) segment.Summary {
	w, err := dir.Create(firstName, 1<<20)
	require.NoError(t, err)
	for _, b := range batches {
		require.NoError(t, w.Stage(b, nil))
	}
	require.NoError(t, w.Flush())
	w.Publish(5000)
	require.NoError(t, errors.Join(w.Trim(), w.Close()))
	defer w.Segment().Retire()
	summary, err := w.Segment().Seal(ctx, w.Staged().End, w.Staged().End)
	require.NoError(t, err)
	require.NoError(t, w.Segment().Commit(summary))
	return summary
}

func readFrom(s *segment.Segment, offset int64) (bases []int64, err error) {
	err = s.Read(ctx, func(c *segment.Cursor) error {
		if err := c.SeekOffset(offset); err != nil {
			return err
		}
		for {
			b, err := c.Next()
			if b == nil {
				return err
			}
			bases = append(bases, b.BaseOffset())
		}
	})
	return bases, err
}

func scanFile(t *testing.T, data []byte) (bases []int64, damage []*segment.CorruptionError) {
	path := filepath.Join(t.TempDir(), firstName)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	require.NoError(t, segment.Scan(ctx, path, func(p segment.Piece) bool {
		if p.Damage != nil {
			damage = append(damage, p.Damage)
		} else {
			bases = append(bases, p.Batch.BaseOffset())
		}
		return true
	}))
	return bases, damage
}

func TestSeeksAgreeWithAWalkOverEveryBatch(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		disk := simfs.New(1)
		defer disk.Mount()()
		dir := &segment.Dir{Path: disk.Root(), IndexInterval: rapid.Int64Range(1, 400).Draw(t, "interval"), Unmapped: rapid.Bool().Draw(t, "unmapped")}
		var batches []record.Batch
		next := int64(0)
		for range rapid.IntRange(1, 40).Draw(t, "batches") {
			next += rapid.SampledFrom([]int64{0, 0, 0, 0, 3}).Draw(t, "gap")
			b := batchAt(t, next, rapid.Int64Range(1, 30).Draw(t, "time"), make([][]byte, rapid.IntRange(1, 3).Draw(t, "records"))...)
			batches, next = append(batches, b), b.LastOffset()+1
		}
		summary := sealed(t, dir, batches)
		s, err := dir.Open(firstName, &summary, segment.NoRules())
		require.NoError(t, err)
		defer s.Retire()

		offset, timestamp := rapid.Int64Range(0, next).Draw(t, "offset"), rapid.Int64Range(0, 31).Draw(t, "timestamp")
		var from []int64
		firstLate, newest := int64(-1), int64(record.NoTimestamp)
		for _, b := range batches {
			if b.LastOffset() < offset {
				newest = max(newest, b.MaxTimestamp())
				continue
			}
			if from = append(from, b.BaseOffset()); firstLate < 0 && b.MaxTimestamp() >= timestamp {
				firstLate = b.BaseOffset()
			}
		}
		got, err := readFrom(s, offset)
		require.NoError(t, err)
		require.Equal(t, from, got)
		require.NoError(t, s.Read(ctx, func(c *segment.Cursor) error {
			below, err := c.MaxTimestampBelow(offset)
			require.NoError(t, err)
			require.Equal(t, newest, below)
			require.NoError(t, c.SeekTime(timestamp, offset))
			b, err := c.Next()
			for b != nil && b.MaxTimestamp() < timestamp {
				b, err = c.Next()
			}
			if b == nil {
				require.EqualValues(t, -1, firstLate)
			} else {
				require.Equal(t, firstLate, b.BaseOffset())
			}
			return err
		}))
	})
}

func TestReadersSeeOnlyWhatIsPublished(t *testing.T) {
	for _, buffered := range []bool{false, true} {
		dir, batches := &segment.Dir{Path: t.TempDir()}, numbered(t, 3)
		w, err := dir.Create(firstName, 1<<20)
		require.NoError(t, err)
		w.Buffered = buffered
		require.NoError(t, errors.Join(w.Stage(batches[0], nil), w.Flush()))
		w.Publish(1)
		require.NoError(t, errors.Join(w.Stage(batches[1], nil), w.Stage(batches[2], nil), w.Flush()))
		got, err := readFrom(w.Segment(), 0)
		require.NoError(t, err)
		require.Equal(t, []int64{0}, got)

		require.NoError(t, w.Discard())
		onDisk, err := os.ReadFile(w.Segment().Path())
		require.NoError(t, err)
		require.Equal(t, []byte(batches[0]), onDisk, "discarded batches are erased")
		require.Error(t, w.Stage(batches[0], nil), "offsets may not go back")
		require.NoError(t, w.Close())
		w.Segment().Retire()
	}
}

func TestLentBytesOutliveRetirementAndRemoval(t *testing.T) {
	dir, batches := &segment.Dir{Path: t.TempDir()}, numbered(t, 2)
	summary := sealed(t, dir, batches)
	s, err := dir.Open(firstName, &summary, segment.NoRules())
	require.NoError(t, err)
	var region *segment.Region
	require.NoError(t, s.Read(ctx, func(c *segment.Cursor) error {
		b, err := c.Next()
		require.NoError(t, err)
		region, err = c.Region(0)
		s.Retire()
		require.NoError(t, os.RemoveAll(dir.Path))
		require.Equal(t, batches[0], b)
		return err
	}))
	var sent bytes.Buffer
	_, err = region.WriteTo(&sent)
	require.NoError(t, errors.Join(err, region.Close()))
	require.Equal(t, []byte(batches[0]), sent.Bytes())
	_, err = readFrom(s, 0)
	require.ErrorIs(t, err, segment.ErrRetired)
}

func TestEveryFlippedBitCostsOnlyItsBatch(t *testing.T) {
	disk := simfs.New(1)
	defer disk.Mount()()
	batches := numbered(t, 5)
	summary, size := sealed(t, &segment.Dir{Path: disk.Root(), IndexInterval: 100}, batches), len(batches[0])
	for bit := range 8 * 5 * size {
		damaged := disk.Clone()
		unmount := damaged.Mount()
		data, victim := join(batches), int64(bit/8/size)
		data[bit/8] ^= 1 << (bit % 8)
		file, err := damaged.Open(damaged.Path(firstName), vfs.Write)
		require.NoError(t, err)
		_, err = file.WriteAt(data, 0)
		require.NoError(t, errors.Join(err, file.Close()))

		s, err := (&segment.Dir{Path: damaged.Root()}).Open(firstName, &summary, segment.NoRules())
		require.NoError(t, err)
		_, err = readFrom(s, 0)
		require.ErrorIs(t, err, segment.ErrCorrupt, "bit %d", bit)
		after, err := readFrom(s, victim+1)
		require.NoError(t, err, "bit %d", bit)
		require.Len(t, after, int(4-victim), "bit %d", bit)
		found, err := s.Check(ctx, nil)
		require.NoError(t, err)
		require.Len(t, found, 1, "bit %d", bit)
		require.Equal(t, [3]int64{victim * int64(size), victim, victim + 1}, [3]int64{found[0].Position, found[0].Offset, found[0].EndOffset}, "bit %d", bit)
		s.Retire()
		unmount()
	}
}

func TestScanDoesNotResumeInsideAValue(t *testing.T) {
	inner := batchAt(t, 2, 1, []byte("impostor"))
	outer := batchAt(t, 1, 1, []byte("a"), []byte("b"), inner)
	for name, after := range map[string][]record.Batch{"followed": {batchAt(t, 4, 1, []byte("real"))}, "last": nil} {
		t.Run(name, func(t *testing.T) {
			first := batchAt(t, 0, 1, []byte("first"))
			data := join(append([]record.Batch{first, outer}, after...))
			clear(data[len(first):][:record.HeaderSize])
			bases, damage := scanFile(t, data)
			require.Equal(t, []int64{0, 4}[:1+len(after)], bases)
			require.Len(t, damage, 1)
		})
	}
}

func TestScanGoesOnAfterSeveralWipedStretches(t *testing.T) {
	batches := numbered(t, 12)
	data, size := join(batches), len(batches[0])
	clear(data[2*size+30 : 4*size+10])
	clear(data[8*size : 9*size])
	bases, damage := scanFile(t, append(data, make([]byte, 5000)...))
	require.Equal(t, []int64{0, 1, 5, 6, 7, 9, 10, 11}, bases)
	require.Len(t, damage, 2)
}

func TestAHugeLengthIsRefusedWithoutAllocatingIt(t *testing.T) {
	for name, length := range map[string]uint32{"beyond the file": 2_000_000_000, "within the file": 100 << 20} {
		t.Run(name, func(t *testing.T) {
			path, data := filepath.Join(t.TempDir(), firstName), join(numbered(t, 2))
			binary.BigEndian.PutUint32(data[8:], length)
			require.NoError(t, errors.Join(os.WriteFile(path, data, 0o600), os.Truncate(path, 101<<20)))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			var pieces []bool
			require.NoError(t, segment.Scan(ctx, path, func(p segment.Piece) bool {
				pieces = append(pieces, p.Damage != nil)
				return true
			}))
			runtime.ReadMemStats(&after)
			require.Equal(t, []bool{true, false}, pieces)
			require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))
		})
	}
}

func TestDamagedIndexFilesAreRebuiltAndReported(t *testing.T) {
	var rebuilt int
	dir := &segment.Dir{Path: t.TempDir(), IndexInterval: 1, Rebuilt: func(*segment.Segment) { rebuilt++ }}
	summary := sealed(t, dir, numbered(t, 50))
	path := filepath.Join(dir.Path, "00000000000000000000.index")
	entries, err := os.ReadFile(path)
	require.NoError(t, err)
	entries[8*29+7] ^= 0x10
	require.NoError(t, os.WriteFile(path, entries, 0o600))

	s, err := dir.Open(firstName, &summary, segment.NoRules())
	require.NoError(t, err)
	defer s.Retire()
	got, err := readFrom(s, 30)
	require.NoError(t, err)
	require.Len(t, got, 20)
	require.Equal(t, 1, rebuilt)
}

func TestTailFollowsAFileAndNoticesARewrite(t *testing.T) {
	dir, batches := &segment.Dir{Path: t.TempDir(), Unmapped: true}, numbered(t, 3)
	path, data := filepath.Join(dir.Path, firstName), join(batches)
	require.NoError(t, os.WriteFile(path, data[:len(data)-5], 0o600))
	tail, err := dir.OpenTail(firstName)
	require.NoError(t, err)
	defer tail.Close()
	defer tail.Segment().Retire()
	read := func() error { return tail.Read(ctx, segment.NoRules(), math.MaxInt64, new(txn.State), nil) }

	require.NoError(t, read())
	rest, err := tail.Rest()
	require.NoError(t, err)
	require.EqualValues(t, 2, rest.Offset)
	require.NoError(t, errors.Join(os.WriteFile(path, data, 0o600), read()))
	got, err := readFrom(tail.Segment(), 0)
	require.NoError(t, err)
	require.Equal(t, []int64{0, 1, 2}, got)

	require.NoError(t, os.WriteFile(path, join(append(batches[:2], batchAt(t, 2, 9, []byte("other one")))), 0o600))
	require.ErrorIs(t, read(), segment.ErrRewritten)
}

func TestOpenFilesStayWithinTheBudget(t *testing.T) {
	disk := simfs.New(1)
	defer disk.Mount()()
	dir := &segment.Dir{Path: disk.Root(), Unmapped: true}
	summary := sealed(t, dir, numbered(t, 1))
	var segments []*segment.Segment
	for range 2000 {
		s, err := dir.Open(firstName, &summary, segment.NoRules())
		require.NoError(t, err)
		segments = append(segments, s)
	}
	for range 2 {
		for _, s := range segments {
			got, err := readFrom(s, 0)
			require.NoError(t, err)
			require.Len(t, got, 1)
		}
	}
	require.LessOrEqual(t, disk.OpenFiles(), 768)
	for _, s := range segments {
		s.Retire()
	}
	require.Zero(t, disk.OpenFiles())
}

func FuzzScan(f *testing.F) {
	f.Add(join(numbered(f, 3)))
	f.Add(append([]byte("junk"), join(numbered(f, 3))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		position, next := int64(0), int64(0)
		path := filepath.Join(t.TempDir(), firstName)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		require.NoError(t, segment.Scan(ctx, path, func(p segment.Piece) bool {
			require.Equal(t, position, p.Position, "pieces cover the file")
			if p.Damage != nil {
				position += p.Damage.Length
				return true
			}
			require.NoError(t, p.Batch.CheckCRC())
			require.GreaterOrEqual(t, p.Batch.BaseOffset(), next)
			position, next = position+int64(len(p.Batch)), p.Batch.LastOffset()+1
			return true
		}))
		require.Empty(t, bytes.Trim(data[position:], "\x00"))
	})
}

func FuzzSummary(f *testing.F) {
	summary := sealed(f, &segment.Dir{Path: f.TempDir()}, numbered(f, 3))
	seed, _ := summary.AppendBinary(nil)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var s segment.Summary
		if s.UnmarshalBinary(data) == nil {
			again, _ := s.AppendBinary(nil)
			require.Equal(t, data, again)
		}
	})
}
