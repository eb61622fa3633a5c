package simfs

import (
	"slices"
	"syscall"

	"github.com/strake/strake/internal/vfs"
)

// mapping implements vfs.Mapping.
type mapping struct {
	file     *file
	arena    *arena // the inode's window, until the incarnation dies
	bytes    []byte
	writable bool
}

func (f *file) Map(length int64, writable bool) (mapped vfs.Mapping, err error) {
	err = f.query("mmap", func() (err error) {
		if err := f.fs.acquire(Mapping); err != nil {
			return err
		}
		switch {
		case length <= 0:
			return syscall.EINVAL
		case length > maxSize:
			return syscall.ENOMEM
		case f.node.isDir:
			return syscall.ENODEV
		case writable && !f.writable:
			return syscall.EACCES
		case f.node.window == nil:
			if f.node.window, err = newArena(&f.node.live); err != nil {
				return err
			}
		}
		m := &mapping{file: f, arena: f.node.window, bytes: f.node.window.lend(length), writable: writable}
		f.fs.mappings, mapped = append(f.fs.mappings, m), m
		return nil
	})
	return mapped, err
}

func (m *mapping) Bytes() []byte { return m.bytes }

func (m *mapping) Populate(_, _ int64) {}

// Release has nothing to do: any unsynced sector may reach the disk anyway.
func (m *mapping) Release(_, _ int64) {}

func (m *mapping) Unmap() error {
	s := m.file.fs
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.mappings, m) {
		return pathError("munmap", m.file.path, syscall.EINVAL)
	}
	m.noticeStores()
	s.mappings = without(s.mappings, m)
	if !slices.ContainsFunc(s.mappings, func(other *mapping) bool { return other.arena == m.arena }) {
		m.file.node.window = nil
		m.arena.free()
	}
	if s.dead {
		return pathError("munmap", m.file.path, ErrDead)
	}
	return nil
}

func (m *mapping) noticeStores() {
	if node := m.file.node; m.writable && node.noticeStores() {
		node.modTime = m.file.fs.now
	}
}
