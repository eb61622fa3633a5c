package log

import "syscall"

// wallClock returns Unix milliseconds. It is half the work of time.Now, which
// also reads the monotonic clock, and here it does not enter the kernel.
func wallClock() int64 {
	var now syscall.Timeval
	_ = syscall.Gettimeofday(&now) // it fails only for a bad address
	return now.Sec*1000 + now.Usec/1000
}
