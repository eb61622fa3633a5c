package state

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

func TestTheLockPageIsOfVersionOneAndALaterOneIsRefused(t *testing.T) {
	dir := vfs.At(t.TempDir())
	lock, err := Acquire(dir)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, lock.Release()) })
	lock.Announce(Announcement{End: 42, AppendedAt: 7})
	stored, err := dir.ReadFile(layout.LockFile)
	require.NoError(t, err)
	var fields [3]int64
	_, err = binary.Decode(stored, binary.NativeEndian, &fields)
	require.NoError(t, err)
	require.Equal(t, [3]int64{1, 42, 7}, fields)

	lock.page.version.Store(pageVersion + 1)
	_, _, err = Listen(dir)
	require.ErrorIs(t, err, ErrNewer)
}
