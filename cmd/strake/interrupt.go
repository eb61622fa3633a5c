package main

import (
	"os"
	"os/signal"
	"syscall"
)

var interrupts = []os.Signal{os.Interrupt, syscall.SIGTERM}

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
