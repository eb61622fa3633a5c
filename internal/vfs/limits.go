package vfs

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ProcessLimits returns how many descriptors, and how many bytes of mappings, the process
// may have.
func ProcessLimits() (descriptors, addresses uint64) {
	return processLimit(unix.RLIMIT_NOFILE), min(processLimit(unix.RLIMIT_AS), addressSpace())
}

func processLimit(resource int) uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(resource, &limit) // it fails only for an unknown resource
	return limit.Cur
}

// addressSpace returns the size of the space in which the kernel places mappings. Linux
// starts at its top, which is as low as 512 GiB on some ARM boards. macOS starts at the
// bottom of 128 TiB.
func addressSpace() uint64 {
	const usual, least = 1 << 47, 1 << 38
	page, err := unix.Mmap(-1, 0, 1, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return usual
	}
	address := uint64(uintptr(unsafe.Pointer(&page[0])))
	_ = unix.Munmap(page) // nothing was written to it
	if address < least {
		return usual
	}
	return 1 << bits.Len64(address)
}
