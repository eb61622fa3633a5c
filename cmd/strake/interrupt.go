package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

var interrupts = []os.Signal{os.Interrupt, syscall.SIGTERM}

// unlessInterrupted fails a read of the input that only seemed to go well. Ctrl-C
// also ends the program that feeds the pipe, and that end of input can overtake
// the signal.
func unlessInterrupted(ctx context.Context, read func() error) error {
	interrupted := watchInterrupts()
	err := read()
	if (interrupted() || ctx.Err() != nil) && err == nil {
		return context.Canceled
	}
	return err
}

// watchInterrupts returns a function, to be called once, that reports whether an
// interrupt has been sent meanwhile, even one that is still on its way.
func watchInterrupts() (interrupted func() bool) {
	seen := make(chan os.Signal, 1)
	signal.Notify(seen, interrupts...)
	return func() bool {
		// Pending signals are delivered lowest first, so the interrupts have left the
		// kernel once a harmless, higher one is back. Stop waits for their handlers.
		echo := make(chan os.Signal, 1)
		signal.Notify(echo, syscall.SIGWINCH)
		defer signal.Stop(echo)
		if syscall.Kill(os.Getpid(), syscall.SIGWINCH) == nil {
			<-echo
		}
		signal.Stop(seen)
		return len(seen) > 0
	}
}
