package vfs

import (
	"os"

	"github.com/tysonmote/gommap"
)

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

func (m *osMapping) Unmap() error { return os.NewSyscallError("munmap", m.bytes.UnsafeUnmap()) }

// pages cuts a range to the mapping, and widens it to start on a page as
// madvise demands.
func (m *osMapping) pages(from, to int64) gommap.MMap {
	from, to = max(from, 0), min(to, int64(len(m.bytes)))
	if from >= to {
		return nil
	}
	return m.bytes[from-from%pageSize : to]
}
