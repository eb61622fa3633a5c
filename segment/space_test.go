package segment_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// A foreground runs background work at once, and counts the reservations outside it.
type foreground struct {
	vfs.OS
	inBackground bool
	reservations int
}

func (f *foreground) Go(work func()) {
	f.inBackground = true
	work()
	f.inBackground = false
}

func (f *foreground) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := f.OS.Open(path, mode)
	return foregroundFile{file, f}, err
}

type foregroundFile struct {
	vfs.File
	fs *foreground
}

func (f foregroundFile) Reserve(size, newSize int64) error {
	if !f.fs.inBackground && size > 2<<20 {
		f.fs.reservations++
	}
	return f.File.Reserve(size, newSize)
}

func TestBusyAppendsFindTheirSpaceReserved(t *testing.T) {
	dir, files := &segment.Dir{Path: t.TempDir()}, new(foreground)
	t.Cleanup(vfs.Mount(dir.Path, files))
	w, err := dir.Create(firstName, 1<<30)
	require.NoError(t, err)
	defer w.Segment().Retire()
	b := batchAt(t, 0, 1, make([]byte, 100<<10))
	for offset := range int64(200) {
		b.SetBaseOffset(offset)
		require.NoError(t, w.Stage(b, nil))
	}
	require.NoError(t, w.Close())
	require.Zero(t, files.reservations)
}

func TestReservedZerosNeverLandOnBatches(t *testing.T) {
	dir, random := &segment.Dir{Path: t.TempDir()}, rand.New(rand.NewPCG(1, 1))
	w, err := dir.Create(firstName, 1<<30)
	require.NoError(t, err)
	defer w.Segment().Retire()
	var written []byte
	for offset := range int64(300) {
		size := []int{100, 5000, 100 << 10, 300 << 10}[random.IntN(4)]
		b := batchAt(t, offset, 1, bytes.Repeat([]byte{0xff}, size))
		w.Buffered = random.IntN(3) == 0
		require.NoError(t, errors.Join(w.Stage(b[:record.HeaderSize], b[record.HeaderSize:]), w.Flush()))
		if random.IntN(30) == 0 {
			require.NoError(t, w.Discard())
			continue
		}
		w.Publish(1)
		written = append(written, b...)
	}
	require.NoError(t, errors.Join(w.Trim(), w.Close()))
	onDisk, err := os.ReadFile(w.Segment().Path())
	require.NoError(t, err)
	require.True(t, bytes.Equal(written, onDisk))
}
