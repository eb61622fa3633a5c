package vfs_test

import (
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
)

func load(mapped []byte, position int) (value byte, err error) {
	err = vfs.Guard(func() error {
		value = mapped[position]
		return nil
	})
	return value, err
}

func TestGuardTurnsAFaultIntoAnError(t *testing.T) {
	page := os.Getpagesize()
	file := fileOf(t, vfs.At(t.TempDir()), "f", strings.Repeat("x", 2*page))
	mapped := mapFile(t, file, int64(2*page), true).Bytes()
	require.EqualValues(t, 'x', must(load(mapped, page)))

	require.NoError(t, file.Truncate(int64(page)))
	require.ErrorIs(t, errOf(load(mapped, page)), vfs.ErrFault)
	require.ErrorIs(t, vfs.Guard(func() error {
		copy(mapped, make([]byte, 2*page))
		return nil
	}), vfs.ErrFault)
	require.NoError(t, errOf(load(mapped, page-1)))
	require.False(t, debug.SetPanicOnFault(false), "the goroutine's setting is restored")
}

func TestGuardReturnsTheError(t *testing.T) {
	require.Equal(t, io.EOF, vfs.Guard(func() error { return io.EOF }))
}

type addressed struct{}

func (addressed) Addr() uintptr { return 1 << 20 }

func TestGuardLetsOtherPanicsThrough(t *testing.T) {
	for _, cause := range []any{"text", io.EOF, addressed{}} {
		require.PanicsWithValue(t, cause, func() { _ = vfs.Guard(func() error { panic(cause) }) })
	}
	require.Panics(t, func() { _, _ = load(nil, 1) }, "an index out of range")
	var missing *error
	require.Panics(t, func() { _ = vfs.Guard(func() error { return *missing }) }, "a nil pointer")
}

func TestGuardLetsAGoroutineExit(t *testing.T) {
	returned := make(chan bool, 1)
	go func() {
		defer close(returned)
		_ = vfs.Guard(func() error {
			runtime.Goexit()
			return nil
		})
		returned <- true
	}()
	require.False(t, <-returned)
}
