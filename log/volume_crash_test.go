package log_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func TestReplayForOneLogHoldsUpOnlyThoseOfItsVolume(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	for _, name := range []string{"orders-0", "audit-0"} {
		fill(must(v.Open(name, log.Options{})), 3)
	}
	slow, other := powerCut(t, disk), powerCut(t, disk)
	openAlone := func(disk *simfs.FS, name string) <-chan error {
		outcome := make(chan error, 1)
		go func() {
			l, err := log.Open(disk.Path(name), log.Options{})
			if err == nil {
				err = l.Close()
			}
			outcome <- err
		}()
		return outcome
	}
	stalled, resume := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() {
		close(stalled)
		<-resume
	})
	slow.BeforeStep(func(simfs.Step) { stall() })

	first := openAlone(slow, "v/orders-0")
	receive(t, stalled)
	second := openAlone(slow, "v/audit-0")
	require.NoError(t, receive(t, openAlone(other, "v/orders-0")))
	close(resume)
	require.NoError(t, receive(t, first))
	require.NoError(t, receive(t, second))
}
