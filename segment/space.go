package segment

import (
	"sync"
	"sync/atomic"

	"github.com/strake/strake/internal/vfs"
)

const (
	minReserve = 64 << 10
	maxReserve = 64 << 20
)

// A space owns the length of a writer's file. Blocks are reserved before they are
// stored to, so that no store meets a full disk. It is safe for concurrent use.
type space struct {
	file     vfs.File
	capacity int64

	mu  sync.Mutex // held over changes to the length
	end atomic.Int64
}

// reserve makes the file reach end, in growing steps.
func (s *space) reserve(end int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end <= s.end.Load() {
		return nil
	}
	err := s.growLocked(max(end, s.nextStep()))
	if vfs.IsFull(err) {
		err = s.growLocked(end)
	}
	return err
}

// reserveAhead takes the next step early if little is left beyond position. The
// file system may have to wait for the disk to find blocks, and so behind the
// flush of another segment; this keeps that wait from an append.
func (s *space) reserveAhead(position int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end := s.end.Load(); end < s.capacity && end-position < min(2*position, maxReserve) {
		_ = s.growLocked(s.nextStep()) // the append that needs the room meets the error itself
	}
}

func (s *space) nextStep() int64 {
	end := s.end.Load()
	return min(end+min(max(end, minReserve), maxReserve), s.capacity)
}

func (s *space) growLocked(end int64) error {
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

// cut gives back the blocks from end on.
func (s *space) cut(end int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.file.Truncate(end)
	if err == nil {
		s.end.Store(end)
	}
	return err
}
