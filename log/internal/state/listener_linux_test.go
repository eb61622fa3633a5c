package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
)

func TestWriterWakesAListenerAndStopsTryingOnceThatHasGone(t *testing.T) {
	dir := vfs.At(t.TempDir())
	lock, err := Acquire(dir)
	require.NoError(t, err)
	defer func() { require.NoError(t, lock.Release()) }()
	lock.Announce(Announcement{End: 1, AppendedAt: 1})
	require.Zero(t, lock.wakesLeft)

	listener := NewListener(dir)
	defer listener.Close()
	require.False(t, listener.Wait(listener.Look(), 0))
	seen := listener.Look()
	lock.Announce(Announcement{End: 2, AppendedAt: 1})
	require.True(t, listener.Wait(seen, time.Hour), "it has missed nothing since it looked")

	seen, ended := listener.Look(), make(chan struct{})
	go func() {
		defer close(ended)
		for listener.Look().End == seen.End {
			listener.Wait(seen, time.Minute)
		}
	}()
	at := int64(1)
	require.Eventually(t, func() bool {
		at++
		lock.Announce(Announcement{End: 2, AppendedAt: at})
		return lock.wakesLeft == wakesInVain
	}, time.Minute, time.Millisecond)
	lock.Announce(Announcement{End: 3, AppendedAt: at})
	<-ended
	for range wakesInVain {
		lock.Announce(Announcement{End: 3, AppendedAt: at})
	}
	require.Zero(t, lock.wakesLeft)
}
