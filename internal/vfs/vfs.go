// Package vfs is the one way in which the engine touches files, mappings and
// locks. A test mounts another FS over a path to inject faults or to simulate
// power loss; every other path goes to the operating system.
package vfs

import (
	"errors"
	"io"
	"time"
)

// ErrLocked means that another open file holds a conflicting lock.
var ErrLocked = errors.New("locked")

// Mode says how to open a file.
type Mode int

// The ways to open a file.
const (
	Read         Mode = iota
	Write             // read and write an existing file
	WriteOrMake       // the same, creating the file if need be
	WriteNewFile      // create the file, which must not exist
)

// Info describes a file or directory.
type Info struct {
	Size    int64
	ModTime time.Time
	ID      uint64 // tells a file from another that has taken its name
	IsDir   bool
}

// FS is a file system. Errors match those of package io/fs. Nothing is durable
// before a sync: File.Sync covers a file's bytes and length, and SyncDir the
// names in a directory.
type FS interface {
	Open(path string, mode Mode) (File, error)
	Stat(path string) (Info, error)
	// Birth returns when a file was made, which no copy of it shares, or the zero
	// time where the file system does not say.
	Birth(path string) (time.Time, error)
	// Capacity returns the size of the disk that has a path.
	Capacity(path string) (int64, error)
	// List returns the names in a directory, in any order.
	List(dir string) ([]string, error)
	Mkdir(dir string) error
	Rename(from, to string) error
	// RenameNew is Rename for a file whose new name must be free. Its error is
	// errors.ErrUnsupported where that cannot be ensured.
	RenameNew(from, to string) error
	// Remove deletes a file or an empty directory.
	Remove(path string) error
	SetModTime(path string, t time.Time) error
	SyncDir(dir string) error
	// Go starts background work on this file system. Callers never wait for
	// it and stay correct if it runs late or never, so a simulator can decide
	// when it runs.
	Go(work func())
	// After is Go once a time has passed.
	After(wait time.Duration, work func())
}

// File is an open file. Its methods may be called concurrently, except Close.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Stat() (Info, error)
	// Sync makes writes and mapped stores durable.
	Sync() error
	Truncate(size int64) error
	// Reserve extends the file from its present size with zeros that are
	// charged to the disk. Unless the file system copies on write, a mapped store
	// then cannot meet a full disk.
	Reserve(size, newSize int64) error
	// Map maps the first length bytes, which may reach past the end of the
	// file. The mapping outlives the File.
	Map(length int64, writable bool) (Mapping, error)
	// Lock locks the whole file until Close, or fails at once with ErrLocked.
	// The lock conflicts with those that Java takes.
	Lock(exclusive bool) error
	// Locked reports whether another open file holds an exclusive lock.
	Locked() (bool, error)
	// Private reports whether the file is known to have one name, and to be open in no
	// process but through this File. On some file systems a mapping does not count.
	Private() bool
	// SendTo copies n bytes from position to w, in the kernel where it can.
	SendTo(w io.Writer, position, n int64) (int64, error)
}

// Mapping is a shared memory mapping. Its bytes are touched only inside Guard.
type Mapping interface {
	Bytes() []byte
	// Populate faults a range in by a system call, which the Go scheduler can
	// see, unlike a page fault. It is a hint.
	Populate(from, to int64)
	// Release lets go of a range of a writable mapping that takes no more
	// stores. It is a hint.
	Release(from, to int64)
	Unmap() error
}

// A Bell is a Mapping through whose aligned 32-bit words processes can wake each other.
type Bell interface {
	// Wait sleeps until Wake is called for the word, unless that is no longer what was
	// seen, or until a time is up. It may also end for no reason, as if woken.
	Wait(position int64, seen uint32, longest time.Duration) (woken bool, err error)
	// Wake ends every Wait for the word, and reports whether there was one.
	Wake(position int64) bool
}
