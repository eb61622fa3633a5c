package vfs_test

import (
	"bytes"
	"io"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
)

// onBoth runs a test in an empty directory of the operating system and in one of
// the simulator, which holds the simulator to the kernel's behaviour.
func onBoth(t *testing.T, test func(*testing.T, vfs.Dir)) {
	t.Run("os", func(t *testing.T) { test(t, vfs.At(t.TempDir())) })
	t.Run("simfs", func(t *testing.T) { test(t, mounted(t, simfs.New(1))) })
}

func mounted(t *testing.T, sim *simfs.FS) vfs.Dir {
	t.Cleanup(sim.Mount())
	t.Cleanup(func() { require.Empty(t, sim.Leaks()) })
	return vfs.At(sim.Root())
}

func open(t *testing.T, dir vfs.Dir, name string, mode vfs.Mode) vfs.File {
	t.Helper()
	file, err := dir.Open(name, mode)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func fileOf(t *testing.T, dir vfs.Dir, name, contents string) vfs.File {
	t.Helper()
	require.NoError(t, dir.WriteFile(name, []byte(contents)))
	return open(t, dir, name, vfs.Write)
}

func mapFile(t *testing.T, file vfs.File, length int64, writable bool) vfs.Mapping {
	t.Helper()
	mapping, err := file.Map(length, writable)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, mapping.Unmap()) })
	return mapping
}

func contents(t *testing.T, dir vfs.Dir, name string) string {
	t.Helper()
	data, err := dir.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

func errOf[T any](_ T, err error) error { return err }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPathErrors(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		fileOf(t, dir, "file", "x")
		require.NoError(t, vfs.At(dir.Join("full/empty")).Make())
		for name, c := range map[string]struct{ got, want error }{
			"read a missing file":       {errOf(dir.Open("none", vfs.Read)), fs.ErrNotExist},
			"write a missing file":      {errOf(dir.Open("none", vfs.Write)), fs.ErrNotExist},
			"create in a missing dir":   {errOf(dir.Open("none/x", vfs.WriteOrMake)), fs.ErrNotExist},
			"create below a file":       {errOf(dir.Open("file/x", vfs.WriteOrMake)), syscall.ENOTDIR},
			"create anew":               {errOf(dir.Open("file", vfs.WriteNewFile)), fs.ErrExist},
			"write a dir":               {errOf(dir.Open("full", vfs.Write)), syscall.EISDIR},
			"stat a missing file":       {errOf(dir.Stat("none")), fs.ErrNotExist},
			"list a missing dir":        {errOf(dir.FS.List(dir.Join("none"))), fs.ErrNotExist},
			"list a file":               {errOf(dir.FS.List(dir.Join("file"))), syscall.ENOTDIR},
			"mkdir again":               {dir.FS.Mkdir(dir.Join("full")), fs.ErrExist},
			"mkdir in a missing dir":    {dir.FS.Mkdir(dir.Join("none/x")), fs.ErrNotExist},
			"remove a missing file":     {dir.FS.Remove(dir.Join("none")), fs.ErrNotExist},
			"remove a full dir":         {dir.FS.Remove(dir.Join("full")), syscall.ENOTEMPTY},
			"rename a missing file":     {dir.Rename("none", "x"), fs.ErrNotExist},
			"rename over a dir":         {dir.Rename("file", "full/empty"), fs.ErrExist},
			"rename a dir over a file":  {dir.Rename("full", "file"), syscall.ENOTDIR},
			"rename a dir into itself":  {dir.Rename("full", "full/x"), syscall.EINVAL},
			"sync a missing dir":        {dir.FS.SyncDir(dir.Join("none")), fs.ErrNotExist},
			"set a missing file's time": {dir.SetModTime("none", time.Now()), fs.ErrNotExist},
		} {
			require.ErrorIs(t, c.got, c.want, name)
		}
		require.ElementsMatch(t, []string{"file", "full"}, must(dir.List()))
	})
}

func TestReadsAndWrites(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file := fileOf(t, dir, "f", "abc")
		require.Equal(t, 2, must(file.WriteAt([]byte("yz"), 5)))
		require.Zero(t, must(file.WriteAt(nil, 100)))
		open(t, dir, "f", vfs.WriteOrMake)
		require.Equal(t, "abc\x00\x00yz", contents(t, dir, "f"))

		buffer := make([]byte, 4)
		require.Equal(t, 4, must(file.ReadAt(buffer, 3)), "a read that ends with the file")
		n, err := file.ReadAt(buffer, 5)
		require.Equal(t, io.EOF, err)
		require.Equal(t, "yz", string(buffer[:n]))
		require.Equal(t, io.EOF, errOf(file.ReadAt(buffer, 50)))
		require.Error(t, errOf(file.ReadAt(buffer, -1)))
		require.Error(t, errOf(file.WriteAt(buffer, -1)))
	})
}

func TestTruncateAndReserveExtendWithZeros(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file := fileOf(t, dir, "f", "abcdef")
		require.NoError(t, file.Truncate(2))
		require.NoError(t, file.Truncate(3))
		require.NoError(t, file.Reserve(3, 5))
		require.NoError(t, file.Reserve(5, 5))
		require.NoError(t, file.Reserve(5, 1))
		require.Equal(t, "ab\x00\x00\x00", contents(t, dir, "f"))
	})
}

func TestReadOnlyFileRefusesChanges(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		fileOf(t, dir, "f", "abc")
		file := open(t, dir, "f", vfs.Read)
		require.Error(t, errOf(file.WriteAt([]byte("x"), 0)))
		require.Error(t, file.Truncate(0))
		require.Error(t, file.Reserve(3, 10))
		require.Error(t, errOf(file.Map(3, true)))
		require.Error(t, file.Lock(true))
		require.NoError(t, file.Sync())
		require.Equal(t, "abc", contents(t, dir, "f"))
	})
}

func TestClosedFileCannotReachTheNextUserOfItsDescriptor(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		closed := fileOf(t, dir, "closed", "abc")
		require.NoError(t, closed.Close())
		fileOf(t, dir, "next", "xyz")

		require.Error(t, closed.Sync())
		require.Error(t, closed.Reserve(3, 10))
		require.Error(t, closed.Lock(true))
		require.Error(t, errOf(closed.Map(3, false)))
		require.ErrorIs(t, errOf(closed.ReadAt(make([]byte, 1), 0)), fs.ErrClosed)
		require.ErrorIs(t, closed.Close(), fs.ErrClosed)
		require.Equal(t, "xyz", contents(t, dir, "next"))
	})
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		old, next := fileOf(t, dir, "f", "old"), fileOf(t, dir, "g", "next")
		require.NoError(t, dir.Rename("g", "f"))
		require.NoError(t, dir.Rename("f", "f"))
		require.Equal(t, []string{"f"}, must(dir.List()))
		require.Equal(t, must(next.Stat()).ID, must(dir.Stat("f")).ID)
		require.NotEqual(t, must(old.Stat()).ID, must(dir.Stat("f")).ID)

		var sent bytes.Buffer
		require.EqualValues(t, 3, must(old.SendTo(&sent, 0, 3)))
		require.Equal(t, "old", sent.String())
	})
}

func TestRenamedDirectoryKeepsItsFiles(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		require.NoError(t, vfs.At(dir.Join("a")).Make())
		fileOf(t, dir, "a/f", "abc")
		require.NoError(t, dir.Rename("a", "b"))
		require.True(t, must(dir.Stat("b")).IsDir)
		require.Equal(t, "abc", contents(t, dir, "b/f"))
		require.NoError(t, dir.Remove("b/f", "b"))
		require.Empty(t, must(dir.List()))
	})
}

func TestModTimeIsSetAndAdvancesOnWrite(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file, past := fileOf(t, dir, "f", "abc"), time.Unix(1e9, 0)
		require.NoError(t, dir.SetModTime("f", past))
		require.NoError(t, dir.Rename("f", "g"))
		require.True(t, must(dir.Stat("g")).ModTime.Equal(past))
		must(file.WriteAt([]byte("x"), 0))
		require.True(t, must(file.Stat()).ModTime.After(past))
	})
}

func TestMappingsAndFileShareTheirBytes(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file := fileOf(t, dir, "f", "abc")
		short := mapFile(t, file, 3, false).Bytes()
		reader, writer := mapFile(t, file, 1<<30, false).Bytes(), mapFile(t, file, 1<<30, true).Bytes()
		require.Len(t, writer, 1<<30)

		require.NoError(t, file.Reserve(3, 10_000))
		copy(writer[9_998:], "yz")
		writer[0] = 'A'
		must(file.WriteAt([]byte("B"), 1))
		require.Equal(t, "ABc", string(short))
		require.Equal(t, "yz", string(reader[9_998:10_000]))
		require.Equal(t, string(reader[:10_000]), contents(t, dir, "f"))

		require.NoError(t, file.Truncate(1))
		require.NoError(t, file.Reserve(1, 10_000))
		require.Equal(t, make([]byte, 9_999), reader[1:10_000])
		require.Error(t, errOf(file.Map(0, false)))
	})
}

func TestMappingOutlivesItsFileAndName(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file := fileOf(t, dir, "f", "abc")
		mapped := mapFile(t, file, 3, true).Bytes()
		require.NoError(t, file.Close())
		require.NoError(t, dir.Rename("f", "g"))
		mapped[0] = 'A'
		require.Equal(t, "Abc", contents(t, dir, "g"))
		require.NoError(t, dir.WriteFile("g", []byte("new")))
		require.Equal(t, "Abc", string(mapped))
	})
}

func TestStoresOutliveTheMappingUnlessPastTheEnd(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file := fileOf(t, dir, "f", "abc")
		mapping := must(file.Map(100, true))
		copy(mapping.Bytes()[2:], "XYZ")
		require.NoError(t, mapping.Unmap())
		require.Equal(t, "abX", contents(t, dir, "f"))
	})
}

func TestHintsTakeAnyRangeAndChangeNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		mapping := mapFile(t, fileOf(t, dir, "f", "abc"), 10_000, true)
		mapping.Bytes()[0] = 'A'
		for _, span := range [][2]int64{{0, 3}, {1, 1}, {5_000, 10_000}, {0, 20_000}, {20_000, 30_000}, {9_000, 1}} {
			mapping.Populate(span[0], span[1])
			mapping.Release(span[0], span[1])
		}
		require.Equal(t, "Abc", string(mapping.Bytes()[:3]))
	})
}

func TestLocksBelongToTheOpenFile(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		first, second := fileOf(t, dir, "f", ""), open(t, dir, "f", vfs.Write)
		reader := open(t, dir, "f", vfs.Read)
		require.NoError(t, first.Lock(false))
		require.NoError(t, second.Lock(false))
		require.False(t, must(reader.Locked()), "shared locks do not count")
		require.ErrorIs(t, first.Lock(true), vfs.ErrLocked)

		require.NoError(t, second.Close())
		require.NoError(t, first.Lock(true))
		require.NoError(t, open(t, dir, "f", vfs.Write).Close())
		require.True(t, must(reader.Locked()), "closing another descriptor releases nothing")
		require.False(t, must(first.Locked()), "its own lock does not count")
		require.ErrorIs(t, reader.Lock(false), vfs.ErrLocked)

		require.NoError(t, first.Close())
		require.False(t, must(reader.Locked()))
	})
}

func TestCloseReleasesTheLockOfAMappedFile(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file := fileOf(t, dir, "f", "abc")
		require.NoError(t, file.Lock(true))
		mapFile(t, file, 3, true)
		require.NoError(t, file.Close())
		require.NoError(t, open(t, dir, "f", vfs.Write).Lock(true))
	})
}
