//go:build race

package state

import (
	"sync/atomic"
	"unsafe"
)

// store sets a word of the lock file's page, after all earlier stores. The race detector
// makes atomic stores on a stack of its own, where no guard can recover from a fault.
func store(word *atomic.Int64, value int64) {
	var fence atomic.Int64
	fence.Add(1)
	*(*int64)(unsafe.Pointer(word)) = value
}
