package cluster

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

func TestASpareGivesUpOnlyTheRoomThatAWriteLacks(t *testing.T) {
	s := spare{dir: vfs.At(t.TempDir())}
	size := func() int64 {
		info, err := s.dir.Stat(layout.SpareFile)
		require.NoError(t, err)
		return info.Size
	}
	needing := func(room int64) func() error {
		return func() error {
			if spareBytes-size() < room {
				return syscall.ENOSPC
			}
			return nil
		}
	}
	s.refill()
	require.ErrorIs(t, s.spendOn(func() error { return syscall.EIO }), syscall.EIO)
	require.EqualValues(t, spareBytes, size())
	require.NoError(t, s.spendOn(needing(spareStep+1)))
	require.EqualValues(t, spareBytes-2*spareStep, size())
	require.ErrorIs(t, s.spendOn(needing(spareBytes+1)), syscall.ENOSPC)
	require.Zero(t, size())
	s.refill()
	require.EqualValues(t, spareBytes, size())
}
