package vfs

import (
	"os"
	"sync/atomic"

	"github.com/tysonmote/gommap"
)

// Quarantine makes Unmap leave the addresses reserved and inaccessible, so that
// a reader who outlives its pin faults instead of seeing another file. Only the
// last few thousand are kept so. It is for tests.
var Quarantine atomic.Bool

var quarantined = make(chan gommap.MMap, 8192)

var pageSize = int64(os.Getpagesize())

type osMapping struct {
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
	return &osMapping{bytes: bytes, writable: writable}, nil
}

func (m *osMapping) Bytes() []byte { return m.bytes }

func (m *osMapping) Unmap() error {
	if !Quarantine.Load() {
		return os.NewSyscallError("munmap", m.bytes.UnsafeUnmap())
	}
	if err := m.bytes.Protect(gommap.PROT_NONE); err != nil {
		return os.NewSyscallError("mprotect", err)
	}
	for {
		select {
		case quarantined <- m.bytes:
			return nil
		default:
			if err := (<-quarantined).UnsafeUnmap(); err != nil {
				return os.NewSyscallError("munmap", err)
			}
		}
	}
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
