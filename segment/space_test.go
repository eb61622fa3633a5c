package segment_test

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// A blockWatch counts the writes that reach a block which none has before.
type blockWatch struct {
	vfs.OS
	blocks, firstWrites int64
}

func (w *blockWatch) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := w.OS.Open(path, mode)
	return watchedFile{file, w}, err
}

type watchedFile struct {
	vfs.File
	watch *blockWatch
}

func (f watchedFile) WriteAt(p []byte, position int64) (int, error) {
	if blocks := (position + int64(len(p)) + 4095) / 4096; blocks > f.watch.blocks {
		f.watch.blocks = blocks
		f.watch.firstWrites++
	}
	return f.File.WriteAt(p, position)
}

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

func TestBusyAppendsFindTheirBlocksReserved(t *testing.T) {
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

func TestSmallBufferedWritesSeldomEnterAFreshBlock(t *testing.T) {
	dir, watch := &segment.Dir{Path: t.TempDir()}, new(blockWatch)
	t.Cleanup(vfs.Mount(dir.Path, watch))
	w, err := dir.Create(firstName, 1<<30)
	require.NoError(t, err)
	defer w.Segment().Retire()
	var written []byte
	for offset := range int64(200) {
		b := batchAt(t, offset, 1, make([]byte, 5000))
		w.Buffered = offset%50 != 49 // zeros must not land on a mapped store
		require.NoError(t, errors.Join(w.Stage(b, nil), w.Flush()))
		w.Publish(1)
		written = append(written, b...)
	}
	require.LessOrEqual(t, watch.firstWrites, int64(8))

	require.NoError(t, errors.Join(w.Trim(), w.Close()))
	onDisk, err := os.ReadFile(w.Segment().Path())
	require.NoError(t, err)
	require.Equal(t, written, onDisk)
}
