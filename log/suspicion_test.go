package log_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// An ambush acts just before a file is opened for reading.
type ambush struct {
	vfs.FS
	path string
	act  func()
}

func (a *ambush) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if act := a.act; act != nil && path == a.path && mode == vfs.Read {
		a.act = nil
		act()
		a.act = act
	}
	return a.FS.Open(path, mode)
}

func TestReadOnlyLogOutlastsOneCompactionAfterAnother(t *testing.T) {
	disk := simfs.New(1)
	dir := disk.Path("orders-0")
	files := &ambush{FS: disk, path: dataFile(dir, 0)}
	t.Cleanup(vfs.Mount(dir, files))
	t.Cleanup(disk.Mount())
	writer := openLog(t, dir, log.Options{Compaction: log.Compaction{Enabled: true, MinDirtyRatio: 0.01}})
	keys := []string{"a", "b", "c", "d"}
	for _, key := range append([]string{"kept"}, keys...) {
		must(writer.Append(pair(key, "old")))
	}
	require.NoError(t, writer.Roll())
	must(writer.Clean(t.Context()))
	reader := openLog(t, dir, log.Options{ReadOnly: true})

	files.act = func() {
		if len(keys) > 0 {
			must(writer.Append(pair(keys[0], "new")))
			check(writer.Roll())
			must(writer.Clean(t.Context()))
			keys = keys[1:]
		}
	}
	require.Equal(t, []int64{0}, offsetsIn(reader, log.ReadUncommitted), "the rest lies beyond the bound")
	require.Empty(t, keys)
	require.Equal(t, []int64{0, 5, 6, 7, 8}, offsetsIn(reader, log.ReadUncommitted))
}

// A listWatch calls listed whenever a directory is listed.
type listWatch struct {
	vfs.OS
	listed func()
}

func (w *listWatch) List(dir string) ([]string, error) {
	if w.listed != nil {
		w.listed()
	}
	return w.OS.List(dir)
}

func TestDamageIsReportedBesideAWriterThatKeepsTrimming(t *testing.T) {
	const loads = 100
	for name, look := range map[string]func(dir string) bool{
		"read": func(dir string) bool {
			l := must(log.Open(dir, log.Options{ReadOnly: true}))
			defer l.Close()
			_, err := readAll(l, 1000, log.ReadUncommitted)
			return errors.Is(err, log.ErrCorrupt)
		},
		"verify": func(dir string) bool { return len(must(log.Verify(t.Context(), dir, log.Options{})).Damage) > 0 },
	} {
		t.Run(name, func(t *testing.T) {
			dir, files := t.TempDir(), new(listWatch)
			t.Cleanup(vfs.Mount(dir, files))
			w := openLog(t, dir, log.Options{Sync: log.SyncNever})
			fillSegments(w, 1000, 1010, 1020)
			w = reopen(t, w)
			overwrite(dataFile(dir, 1000), 70, []byte("damage"))
			var start int64
			files.listed = func() { // the log start moves, though no file does
				if start < loads {
					start++
					check(w.DeleteBefore(start))
				}
			}
			require.True(t, look(dir))
			files.listed = nil
			require.Less(t, start, int64(loads), "it answered only once the writer had stopped")
		})
	}
}
