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
