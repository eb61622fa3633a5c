package journal

import (
	"cmp"
	"sync/atomic"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/vfs"
)

// growth is the step in which a file is filled with zeros ahead of its frames, so that
// most syncs find its length and blocks as they were.
const growth = 256 << 10

// A file is one of the journal's two.
type file struct {
	vfs.File
	salt uint64
	// end is where the next frame goes, and size the file's length.
	end, size int64
	taken     *atomic.Int64 // the sum of both files' sizes
	// last is the sequence number of the last frame.
	last int64
	// full says that the file takes no frame until a checkpoint has emptied it.
	full    bool
	members []*Member
}

func (f *file) isEmpty() bool { return f.end == journalfile.HeaderSize }

func (f *file) enlist(m *Member, index int) {
	if !m.in[index].Load() {
		m.in[index].Store(true)
		f.members = append(f.members, m)
	}
}

// write puts a frame after the last. If that fails, what it leaves is no frame.
func (f *file) write(frame []byte, limit int64) error {
	if end := f.end + int64(len(frame)); end > f.size {
		err := f.grow(min(end+growth-end%growth, limit))
		if vfs.IsFull(err) {
			err = f.grow(end)
		}
		if err != nil {
			return err
		}
	}
	_, err := f.WriteAt(frame, f.end)
	return err
}

// replaceHeader undoes a short write, since a part of each header would be damage.
func (f *file) replaceHeader(header journalfile.Header) (touched bool, err error) {
	next := header.Append(nil)
	old := make([]byte, len(next))
	if _, err := f.ReadAt(old, 0); err != nil {
		return false, err
	}
	written, err := f.WriteAt(next, 0)
	if err != nil && written > 0 {
		_, _ = f.WriteAt(old[:written], 0) // or else the next attempt mends it
	}
	return written > 0, err
}

func (f *file) grow(size int64) error {
	if err := f.Reserve(f.size, size); err != nil {
		// A failed attempt may keep what it got, which the rest of the disk needs.
		return cmp.Or(f.Truncate(f.size), err)
	}
	f.setSize(size)
	return nil
}

// shrink gives back all from size on.
func (f *file) shrink(size int64) error {
	if f.size <= size {
		return nil
	}
	err := f.Truncate(size)
	if err == nil {
		f.setSize(size)
	}
	return err
}

func (f *file) setSize(size int64) {
	f.taken.Add(size - f.size)
	f.size = size
}
