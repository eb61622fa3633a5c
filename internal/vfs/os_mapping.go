package vfs

import (
	"os"
	"sync/atomic"

	"github.com/tysonmote/gommap"
)

// Quarantine makes Unmap leave the addresses reserved and inaccessible, so that
// a reader who outlives its pin faults instead of seeing another file. It leaks
// address space and is for tests.
var Quarantine atomic.Bool

var pageSize = int64(os.Getpagesize())

type osMapping struct {
	file     *osFile
	bytes    gommap.MMap
	writable bool
}

func (f *osFile) Map(length int64, writable bool) (Mapping, error) {
	protection := gommap.PROT_READ
	if writable {
		protection |= gommap.PROT_WRITE
	}
	bytes, err := gommap.MapRegion(uintptr(f.fd), 0, length, protection, gommap.MAP_SHARED)
	if err != nil {
		return nil, f.wrap("mmap", err)
	}
	return &osMapping{file: f, bytes: bytes, writable: writable}, nil
}

func (m *osMapping) Bytes() []byte { return m.bytes }

func (m *osMapping) Unmap() error {
	if Quarantine.Load() {
		return m.file.wrap("mprotect", m.bytes.Protect(gommap.PROT_NONE))
	}
	return m.file.wrap("munmap", m.bytes.UnsafeUnmap())
}

// pages cuts a range to the mapping, and widens it to start on a page as
// madvise demands.
func (m *osMapping) pages(from, to int64) gommap.MMap {
	from, to = max(from, 0), min(to, int64(len(m.bytes)))
	if from >= to {
		return nil
	}
	return m.bytes[from-from%pageSize : to]
}
