// Package room readies a file for the batches that are about to be appended: it keeps its
// length, and the pages of its mapping, ahead of them.
package room

import (
	"sync"
	"sync/atomic"

	"github.com/strake/strake/internal/vfs"
)

// A file grows in steps that double from the one to the other.
const (
	minReserve = 64 << 10
	maxReserve = 256 << 10
)

// A Space owns the length of a writer's file, which it keeps ahead of the batches.
// So no mapped store meets a full disk, and most syncs find the file's length and
// blocks as they were, which spares them a second trip to the disk. It is safe for
// concurrent use.
type Space struct {
	file     vfs.File
	capacity int64

	mu  sync.Mutex // held over changes to the length
	end atomic.Int64
}

// NewSpace returns that of a file with a size, which may grow to a capacity.
func NewSpace(file vfs.File, size, capacity int64) *Space {
	s := &Space{file: file, capacity: capacity}
	s.end.Store(size)
	return s
}

// SetFile replaces the open file, by nil while it is closed. Nothing else may be under way.
func (s *Space) SetFile(file vfs.File) { s.file = file }

// End returns the file's length.
func (s *Space) End() int64 { return s.end.Load() }

// Capacity returns the most that it may be.
func (s *Space) Capacity() int64 { return s.capacity }

// Reserve makes the file reach end, and the end of that step if there is room.
func (s *Space) Reserve(end int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end <= s.end.Load() {
		return nil
	}
	step := int64(minReserve)
	for step < min(end, maxReserve) {
		step *= 2
	}
	err := s.growLocked(min((end+step-1)/step*step, s.capacity))
	if vfs.IsFull(err) {
		err = s.growLocked(end)
	}
	return err
}

func (s *Space) growLocked(end int64) error {
	err := s.file.Reserve(s.end.Load(), end)
	if err == nil {
		s.end.Store(end)
	} else if vfs.IsFull(err) {
		// A failed attempt may keep what it got, which the rest of the disk needs.
		if cutErr := s.file.Truncate(s.end.Load()); cutErr != nil {
			return cutErr
		}
	}
	return err
}

// Write needs no reserved space. After an error the file must be cut.
func (s *Space) Write(data []byte, position int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.file.WriteAt(data, position)
	s.end.Store(max(s.end.Load(), position+int64(n)))
	return err
}

// Cut gives back all from end on.
func (s *Space) Cut(end int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.file.Truncate(end)
	if err == nil {
		s.end.Store(end)
	}
	return err
}
