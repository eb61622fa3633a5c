package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/strake/strake/log"
)

// flushDelay is how long a followed record waits for others to share its write.
const flushDelay = 2 * time.Millisecond

// followLog prints records until it is interrupted, which is its normal end.
func (c *consumeCommand) followLog(ctx context.Context, l *log.Log, out *printer) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var mu sync.Mutex // guards out
	flush := func() error {
		mu.Lock()
		defer mu.Unlock()
		return out.flush()
	}
	timer := time.AfterFunc(flushDelay, func() {
		if flush() != nil {
			cancel()
		}
	})
	defer timer.Stop()

	for r, readErr := range l.Follow(ctx, c.from, c.isolation) {
		if err = readErr; err != nil {
			break
		}
		mu.Lock()
		if out.isEmpty() {
			timer.Reset(flushDelay)
		}
		more := c.print(out, r)
		mu.Unlock()
		if !more {
			break
		}
	}
	if ctx.Err() != nil && !errors.Is(err, log.ErrCorrupt) {
		err = nil
	}
	return cmp.Or(err, flush())
}

// onHangUp calls gone once the reader of a pipe has left, which a writer with
// nothing to write would never learn.
func onHangUp(pipe *os.File, gone func()) {
	if info, err := pipe.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return
	}
	watched := []unix.PollFd{{Fd: int32(pipe.Fd())}}
	for {
		if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
		gone()
	}
}
