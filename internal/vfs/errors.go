package vfs

import (
	"errors"
	"io/fs"
	"syscall"
)

// IsFull reports whether err means that the disk, or a quota on it, is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsShortage reports whether err means that descriptors or memory have run out.
func IsShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// IsDiskError reports whether err means that the disk has failed a call, as it may not again.
func IsDiskError(err error) bool { return errors.Is(err, syscall.EIO) }

// IsUnopened reports whether an error of [Dir.Sync] came before the sync, from
// opening the directory. Nothing is then lost, and the sync can be tried again.
func IsUnopened(err error) bool {
	var failure *fs.PathError
	return errors.As(err, &failure) && failure.Op == "open"
}

// IsNoDir reports whether err means that a path leads through a file, or round in links.
func IsNoDir(err error) bool {
	return errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

// IgnoreMissing returns err, unless that says that a file does not exist.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
