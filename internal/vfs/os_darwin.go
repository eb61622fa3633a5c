package vfs

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// F_OFD_SETLK and F_OFD_GETLK, which x/sys does not name on macOS.
const (
	setLock = 90
	getLock = 92
)

// Sync is F_FULLFSYNC, by way of package os. The kernel pushes out every dirty
// page of the file for it, those of shared mappings included.
func (f *osFile) Sync() error { return f.File.Sync() }

// Private cannot be found out here.
func (f *osFile) Private() bool { return false }

func (m *osMapping) Populate(from, to int64) {
	_ = unix.Madvise(m.pages(from, to), unix.MADV_WILLNEED)
}

func (m *osMapping) Release(from, to int64) {
	_ = unix.Msync(m.pages(from, to), unix.MS_ASYNC)
}

// Birth implements FS.
func (OS) Birth(path string) (time.Time, error) {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}, err
	}
	return time.Unix(info.Sys().(*syscall.Stat_t).Birthtimespec.Unix()), nil
}
