package state

import (
	"errors"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A VolumeLock makes its holder the only writer of a volume, and of the logs that are
// its members, whether or not those hold their own locks.
type VolumeLock struct {
	file   vfs.File
	broker vfs.File // Kafka's lock, if the volume is its data directory
}

// AcquireVolume locks a volume, and makes its directory if need be.
func AcquireVolume(dir vfs.Dir) (_ *VolumeLock, err error) {
	if err := checkpoint.CheckNewDir(dir, false); err != nil {
		return nil, err
	}
	l := new(VolumeLock)
	if l.broker, err = lockAgainstKafka(dir); err != nil {
		return nil, err
	}
	if err = dir.Make(); err == nil {
		l.file, err = lockFile(dir, layout.VolumeFile, true, "another writer has the volume")
	}
	if err != nil {
		return nil, errors.Join(err, l.Release())
	}
	return l, nil
}

// Note replaces what the lock's file holds, if it can. That is never synced.
func (l *VolumeLock) Note(data []byte) { _, _ = l.file.WriteAt(data, 0) }

// Release lets go of the volume.
func (l *VolumeLock) Release() error { return closeAll(l.file, l.broker) }

// VolumeRuns reports whether a volume's writer has emptied the journal that it found,
// which it shows by a lock on the first file. It changes nothing.
func VolumeRuns(dir vfs.Dir) (bool, error) {
	file, err := dir.Open(layout.JournalFiles[0], vfs.Read)
	if err != nil {
		return false, vfs.IgnoreMissing(err)
	}
	defer file.Close()
	return file.Locked()
}

// LeaveVolume makes a plain log of one that is locked and not open.
func LeaveVolume(dir vfs.Dir) error {
	stored, err := Read(dir)
	if err != nil {
		return err
	}
	file, err := Open(dir, stored)
	if err != nil {
		return err
	}
	_, err = file.Save(func(s *Superblock) { s.Membership = Membership{} })
	return errors.Join(err, file.Close())
}
