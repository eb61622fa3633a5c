package state

import (
	"encoding/binary"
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

// A Listener waits for the announcements of a directory's writer. It serves one goroutine.
type Listener struct {
	dir      vfs.Dir
	mapping  vfs.Mapping // nil unless it is a vfs.Bell
	timeouts int
}

// NewListener returns one that must be closed.
func NewListener(dir vfs.Dir) *Listener { return &Listener{dir: dir} }

// Look returns the announcement, which is zero if there is none and may be a dead writer's.
// A Wait that is given it misses nothing from now on.
func (l *Listener) Look() (seen Announcement) {
	if l.mapping == nil {
		l.open()
	}
	if l.mapping == nil {
		return seen
	}
	err := vfs.Guard(func() error {
		seen = pageIn(l.mapping).read()
		return nil
	})
	if err != nil {
		l.Close()
	}
	return seen
}

// open may fail, since waiting then only takes longer.
func (l *Listener) open() {
	file, err := l.dir.Open(layout.LockFile, vfs.Read)
	if err != nil {
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size < plainPageSize {
		return
	}
	l.mapping, _ = file.Map(pageSize, false)
	if _, rings := l.mapping.(vfs.Bell); !rings {
		l.Close()
	}
}

// Wait reports whether there has been an announcement before a time is up. It may notice
// only then that stop is closed.
func (l *Listener) Wait(seen Announcement, longest time.Duration, stop <-chan struct{}) bool {
	if bell, ok := l.mapping.(vfs.Bell); ok {
		woken, err := bell.Wait(bellAt, uint32(seen.End), longest)
		if woken {
			return true
		}
		const timeoutsBeforeReopening = 40
		if l.timeouts++; err != nil || l.timeouts%timeoutsBeforeReopening == 0 {
			l.Close() // another file may have taken its place
		}
		if err == nil {
			return false
		}
	}
	select {
	case <-time.After(longest):
	case <-stop:
	}
	return false
}

// Close lets go of the file until the next Look.
func (l *Listener) Close() {
	if l.mapping != nil {
		_ = l.mapping.Unmap() // nothing was written through it
		l.mapping = nil
	}
}
