package quorum

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/raftstore"
)

// A steadyStore keeps trouble with the disk from Raft, which panics if it cannot store its term or
// read an entry.
type steadyStore struct {
	*raftstore.Store
	quorum *Quorum
}

// SetUint64 waits for room. Once the quorum is closing no answer leaves the node, so that a term
// which is not stored is as if it had never come.
func (s steadyStore) SetUint64(key []byte, value uint64) error {
	warn := sync.OnceFunc(func() { s.quorum.config.Logger.Error("cannot store Raft's term, and will keep trying") })
	for s.write(func() error { return s.Store.SetUint64(key, value) }) != nil && pause.For(s.quorum.ctx, retryDelay) == nil {
		warn()
	}
	return nil
}

func (s steadyStore) Set(key, value []byte) error {
	return s.write(func() error { return s.Store.Set(key, value) })
}

func (s steadyStore) StoreLogs(entries []*raft.Log) error {
	return s.write(func() error { return s.Store.StoreLogs(entries) })
}

func (s steadyStore) write(write func() error) error {
	s.quorum.writingSince.Store(new(time.Now()))
	defer s.quorum.writingSince.Store(nil)
	err := s.quorum.config.WithRoom(write)
	if errors.Is(err, log.ErrFailed) {
		s.quorum.config.Fail(fmt.Errorf("store the cluster's state: %w", err))
	}
	return err
}

// GetLog waits out a shortage, and stops the node at an entry that cannot be read. It then ends the
// goroutine of Raft's that has asked, since no answer is safe: an error is a panic or is retried for
// ever, and a stand-in for the entry could reach other nodes.
func (s steadyStore) GetLog(index uint64, entry *raft.Log) error {
	err := s.Store.GetLog(index, entry)
	for vfs.IsShortage(err) && pause.For(s.quorum.ctx, retryDelay) == nil {
		err = s.Store.GetLog(index, entry)
	}
	if hasStarted := s.quorum.transport.raft.Load() != nil; err != nil && !errors.Is(err, raft.ErrLogNotFound) && hasStarted {
		if s.quorum.ctx.Err() == nil {
			s.quorum.config.Fail(unreadable(index, err))
		}
		runtime.Goexit()
	}
	return err
}

// checkReplay reads the entries after the snapshot, as Raft is about to.
func (s steadyStore) checkReplay(snapshots raft.SnapshotStore) error {
	newest, err := snapshots.List()
	if err != nil {
		return err
	}
	last, err := s.LastIndex()
	if err != nil {
		return err
	}
	first := uint64(1)
	if len(newest) > 0 {
		first = min(newest[0].Index+1, max(last, 1)) // Raft reads the last entry in any case.
	}
	for index := first; index <= last; index++ {
		err := s.Store.GetLog(index, new(raft.Log))
		if errors.Is(err, raft.ErrLogNotFound) {
			err = fmt.Errorf("%w: it is gone, and so is the snapshot that had it", log.ErrCorrupt)
		}
		if err != nil {
			return unreadable(index, err)
		}
	}
	return nil
}

func unreadable(index uint64, err error) error {
	return fmt.Errorf("read entry %d of the cluster's state: %w", index, err)
}
