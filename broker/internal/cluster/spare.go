package cluster

import (
	"crypto/rand"
	"errors"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A spare gives up its bytes in steps, since producers take whatever is left over from one.
const spareBytes, spareStep = 1 << 20, 128 << 10

// A spare is a file that holds room for the membership and for Raft. Replicas fill their disks
// together, and without room for those two no node could start, and no topic be deleted. It is safe
// for concurrent use.
type spare struct {
	dir vfs.Dir
	mu  sync.Mutex // is held across changes to the file
}

// refill takes the room only if as much again stays free.
func (s *spare) refill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	info, _ := s.dir.Stat(layout.SpareFile) // One that is missing has no size.
	if info.Size >= spareBytes {
		return
	}
	file, err := s.dir.Open(layout.SpareFile, vfs.WriteOrMake)
	if err != nil {
		return
	}
	defer file.Close()
	// A file system may compress zeros away.
	filler := make([]byte, 2*spareBytes-info.Size)
	_, _ = rand.Read(filler) // It cannot fail.
	size := info.Size
	if _, err := file.WriteAt(filler, size); err == nil {
		size = spareBytes
	}
	_ = file.Truncate(size) // A longer file only holds more room.
}

// spendOn repeats a write for as long as it lacks room that the spare can give.
func (s *spare) spendOn(write func() error) error {
	for {
		if err := write(); !vfs.IsFull(err) || !s.shrink() {
			return err
		}
	}
}

func (s *spare) shrink() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	info, err := s.dir.Stat(layout.SpareFile)
	if err != nil || info.Size == 0 {
		return false
	}
	file, err := s.dir.Open(layout.SpareFile, vfs.Write)
	return err == nil && errors.Join(file.Truncate(max(info.Size-spareStep, 0)), file.Close()) == nil
}
