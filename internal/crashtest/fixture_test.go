package crashtest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// mounted mounts a disk until the test ends.
func mounted(t *testing.T, disk *simfs.FS) *simfs.FS {
	t.Cleanup(disk.Mount())
	return disk
}

// mustOpen opens a log until the test ends.
func mustOpen(t *testing.T, disk *simfs.FS, options log.Options) *log.Log {
	t.Helper()
	l, err := open(disk, options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() }) // the test may have failed the disk
	return l
}

func afterPowerLoss(t *testing.T, disk *simfs.FS) *simfs.FS {
	return mounted(t, disk.Crash(simfs.LoseAll))
}

func numbered(offset int64) record.Record {
	return record.Record{Value: fmt.Appendf(nil, "record %04d", offset)}
}

// appendUpTo appends a batch for each offset below end.
func appendUpTo(t *testing.T, l *log.Log, end int64) {
	t.Helper()
	for offset := l.Offsets().LogEnd; offset < end; offset++ {
		_, err := l.AppendAt(offset, numbered(offset))
		require.NoError(t, err)
	}
}

// offsetsIn returns the offsets of the records that appendUpTo has written.
func offsetsIn(t *testing.T, l *log.Log) (offsets []int64) {
	t.Helper()
	entries, err := read(l, log.Earliest, log.ReadCommitted)
	require.NoError(t, err)
	for _, e := range entries {
		require.Equal(t, string(numbered(e.offset).Value), e.value)
		offsets = append(offsets, e.offset)
	}
	return offsets
}

func segmentName(base int64) string { return logDir + "/" + layout.Name(base, layout.Log) }

// specimenOf takes the files of a disk as they would be after a power loss.
func specimenOf(disk *simfs.FS, seed uint64) *specimen {
	disk = disk.Crash(seed)
	return &specimen{disk: disk, files: disk.Files()}
}

// blemished returns a copy of the disk with some blemishes, until the test ends.
func (s *specimen) blemished(t *testing.T, blemishes ...blemish) *simfs.FS {
	disk, unmount := s.with(t, blemishes...)
	t.Cleanup(unmount)
	return disk
}

// flipIn flips a bit in one byte of the batch at an offset.
func (s *specimen) flipIn(offset int64, at int) blemish {
	name, position := s.place(offset)
	return s.flip(name, position+at, 0)
}

// inRecords is a byte of a batch that belongs to its first record.
const inRecords = record.HeaderSize + 6
