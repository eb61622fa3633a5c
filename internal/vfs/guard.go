package vfs

import (
	"errors"
	"runtime"
	"runtime/debug"
	"unsafe"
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
func Guard(touch func() error) error { return GuardOnly(nil, touch) }

// An Owner knows the addresses of its mappings.
type Owner interface{ Maps(address uintptr) bool }

// Within reports whether an address lies in a mapping.
func Within(m Mapping, address uintptr) bool {
	return address-uintptr(unsafe.Pointer(unsafe.SliceData(m.Bytes()))) < uintptr(len(m.Bytes()))
}

// GuardOnly is Guard for a touch that runs someone else's code. Unless owner is
// nil, a fault outside its mappings is let through too.
func GuardOnly(owner Owner, touch func() error) (err error) {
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
			if owner != nil && !owner.Maps(cause.Addr()) {
				panic(cause)
			}
			err = ErrFault
		default:
			panic(cause)
		}
	}()
	err = touch()
	returned = true
	return err
}
