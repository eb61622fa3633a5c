package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	setLock = unix.F_OFD_SETLK
	getLock = unix.F_OFD_GETLK
)

func (f *osFile) Sync() error {
	return f.wrap("fdatasync", uninterrupted(func() error { return unix.Fdatasync(f.fd) }))
}

func (f *osFile) allocate(size, newSize int64) error {
	err := uninterrupted(func() error { return unix.Fallocate(f.fd, 0, size, newSize-size) })
	if errors.Is(err, unix.EOPNOTSUPP) {
		return f.writeZeros(size, newSize)
	}
	return f.wrap("fallocate", err)
}

func (m *osMapping) Populate(from, to int64) {
	advice := unix.MADV_POPULATE_READ
	if m.writable {
		advice = unix.MADV_POPULATE_WRITE
	}
	_ = unix.Madvise(m.pages(from, to), advice) // kernels before 5.14 refuse, and pages fault in instead
}

// Release drops the page table entries first: writing back pages that are
// still mapped interrupts the appending core once for each.
func (m *osMapping) Release(from, to int64) {
	_ = unix.Madvise(m.pages(from, to), unix.MADV_DONTNEED)
	// Without a wait flag this leaves any write error for Sync to report.
	_ = unix.SyncFileRange(m.fd, from, to-from, unix.SYNC_FILE_RANGE_WRITE)
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
