package vfs

import (
	"path/filepath"
	"sync"
	"sync/atomic"
)

var (
	mounts     sync.Map // clean absolute directory to FS
	mountCount atomic.Int64
)

// Mount sends dir and every path below it to fsys until unmount is called.
func Mount(dir string, fsys FS) (unmount func()) {
	dir = filepath.Clean(dir)
	mounts.Store(dir, fsys)
	mountCount.Add(1)
	return sync.OnceFunc(func() {
		mounts.Delete(dir)
		mountCount.Add(-1)
	})
}

// For returns the file system that holds path.
func For(path string) FS {
	if mountCount.Load() == 0 {
		return OS{}
	}
	for {
		if fsys, ok := mounts.Load(path); ok {
			return fsys.(FS)
		}
		parent := filepath.Dir(path)
		if parent == path {
			return OS{}
		}
		path = parent
	}
}

func isMountPoint(dir string) bool {
	_, ok := mounts.Load(dir)
	return ok
}
