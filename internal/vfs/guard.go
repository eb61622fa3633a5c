package vfs

import (
	"errors"
	"runtime"
	"runtime/debug"
)

// ErrFault means that the kernel could not supply a mapped page.
var ErrFault = errors.New("fault in a mapped file: it was cut short, or its disk failed or is full")

// memoryFault is what the runtime panics with at a bad address other than nil.
type memoryFault interface {
	runtime.Error
	Addr() uintptr
}

// Guard runs touch and returns ErrFault if it faults in a mapping. It covers
// the calling goroutine only, and lets every other panic through.
func Guard(touch func() error) (err error) {
	previous := debug.SetPanicOnFault(true)
	returned := false
	defer func() {
		debug.SetPanicOnFault(previous)
		if returned {
			return
		}
		switch cause := recover().(type) {
		case nil: // runtime.Goexit
		case memoryFault:
			err = ErrFault
		default:
			panic(cause)
		}
	}()
	err = touch()
	returned = true
	return err
}
