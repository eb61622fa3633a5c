package vfs

import (
	"math"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The operations of futex(2). Without FUTEX_PRIVATE_FLAG they work across processes.
const futexWait, futexWake = 0, 1

// Wait implements Bell.
func (m *osMapping) Wait(position int64, seen uint32, longest time.Duration) (woken bool, err error) {
	timeout := unix.NsecToTimespec(int64(longest))
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&m.bytes[position])), futexWait, uintptr(seen), uintptr(unsafe.Pointer(&timeout)), 0, 0)
	switch errno {
	case 0, unix.EAGAIN, unix.EINTR:
		return true, nil
	case unix.ETIMEDOUT:
		return false, nil
	}
	return false, os.NewSyscallError("futex", errno)
}

// Wake implements Bell. The call does not block, so the scheduler need not know of it.
func (m *osMapping) Wake(position int64) bool {
	woken, _, errno := unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&m.bytes[position])), futexWake, math.MaxInt32)
	return errno == 0 && woken > 0
}
