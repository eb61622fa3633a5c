package state

import (
	"encoding/binary"
	"sync"
	"time"
	"unsafe"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A reader in another process sleeps on the lower half of the announced end, where the
// kernel can do that. It changes no file, so it cannot tell the writer that it is there.
// The writer finds out by trying: it wakes at the first append of each millisecond, and
// then at every announcement until it has met nobody wakesInVain times in a row.
const wakesInVain = 64

// bellAt is the position of that half in the page.
var bellAt = int64(unsafe.Offsetof(page{}.end)) + 4*int64(binary.NativeEndian.Uint16([]byte{0, 1})&1)

// ring wakes the listeners, if there may be any.
func (l *Lock) ring(clockMoved bool) {
	if l.bell == nil || !clockMoved && l.wakesLeft == 0 {
		return
	}
	if l.bell.Wake(bellAt) {
		l.wakesLeft = wakesInVain
	} else if l.wakesLeft > 0 {
		l.wakesLeft--
	}
}

// A Listener waits for the announcements of a directory's writer. It serves one goroutine,
// but for Interrupt.
type Listener struct {
	dir    vfs.Dir
	fileID uint64
	bell   vfs.Bell

	mu      sync.Mutex // keeps the mapping in place for Interrupt
	mapping vfs.Mapping
	closed  chan struct{}
}

// NewListener returns one that must be closed, or nil if that cannot be had.
func NewListener(dir vfs.Dir) *Listener {
	file, err := dir.Open(layout.LockFile, vfs.Read)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size < plainPageSize {
		return nil
	}
	mapping, err := file.Map(pageSize, false)
	if err != nil {
		return nil
	}
	bell, rings := mapping.(vfs.Bell)
	if !rings {
		_ = mapping.Unmap() // nothing was written through it
		return nil
	}
	return &Listener{dir: dir, fileID: info.ID, bell: bell, mapping: mapping, closed: make(chan struct{})}
}

// Look returns the announcement, which is zero if there is none and may be a dead writer's.
func (l *Listener) Look() (a Announcement) {
	_ = vfs.Guard(func() error { // the file may have been cut
		a = pageIn(l.mapping).read()
		return nil
	})
	return a
}

// Wait reports whether it was woken, or the end has moved from what was seen, before a time
// is up. If the file has been cut, it returns at once.
func (l *Listener) Wait(seen Announcement, longest time.Duration) bool {
	woken, err := l.bell.Wait(bellAt, uint32(seen.End), longest)
	if err != nil {
		l.fileID = 0
	}
	return woken
}

// IsCurrent reports whether a writer would announce in the file that it listens to.
func (l *Listener) IsCurrent() bool {
	info, err := l.dir.Stat(layout.LockFile)
	return err == nil && info.ID == l.fileID
}

// Interrupt wakes the listener again and again, until its goroutine has closed it.
func (l *Listener) Interrupt() {
	for {
		l.mu.Lock()
		if l.mapping != nil {
			l.bell.Wake(bellAt)
		}
		l.mu.Unlock()
		select {
		case <-l.closed:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

// Close lets go of the file.
func (l *Listener) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.mapping.Unmap() // nothing was written through it
	l.mapping = nil
	close(l.closed)
}
