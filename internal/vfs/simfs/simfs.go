// Package simfs is a file system in memory that can lose power, for tests.
//
// An FS is one incarnation of a process on a disk. It holds a live and a durable
// image of every file and directory, and the changes that lie between the two.
// [FS.Crash], [FS.Kill] and [FS.Clone] each return a further incarnation, which
// shares nothing mutable with the first and has a [FS.Root] of its own. Every
// call that changes something is a numbered [Step], at which a test can look,
// inject a [Fault] or die. The same seeds and calls give the same results.
//
// Mappings are plain memory, which differs from the kernel in three ways. They
// never fault. Stores are noticed at the next step, by comparison, so a store
// of the bytes that were already there dirties nothing, whereas WriteAt does.
// And a store is no step, so it can be neither failed nor interrupted.
package simfs

import (
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/vfs"
)

// Unlimited is the capacity of a new FS.
const Unlimited = math.MaxInt64

// rootPrefix lies below a device, so a path that escapes to the operating
// system can be neither found nor created.
const rootPrefix = "/dev/null/simfs-"

var incarnations atomic.Uint64

// FS implements [vfs.FS]. It is safe for concurrent use.
type FS struct {
	root string

	mu sync.Mutex
	machine
	names namespace

	files      []*file
	mappings   []*mapping
	background []func()
	timers     []func()

	trace      []Step
	hook       func(Step)
	stepFaults faults
	readFaults faults
	reads      int
	shortage   Shortage
	acquired   int
	dieAt      int
	dead       bool
}

// machine is what, beside the files, one incarnation hands to the next.
type machine struct {
	seed          uint64
	now           time.Time
	lastID        uint64
	capacity      int64
	ignored       omission
	copiesOnWrite bool
}

var _ vfs.FS = (*FS)(nil)

// New returns a file system that holds an empty root directory. The seed orders
// directory listings.
func New(seed uint64) *FS {
	start := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	return incarnate(machine{seed: seed, now: start, lastID: rootID, capacity: Unlimited}, newNamespace(start))
}

func incarnate(m machine, names namespace) *FS {
	return &FS{root: rootPrefix + strconv.FormatUint(incarnations.Add(1), 10), machine: m, names: names}
}

// Root returns the path of the root directory, which no other FS has. Its parent
// is outside the simulation, so a log belongs in a directory below it.
func (s *FS) Root() string { return s.root }

// Path returns the full path of a name relative to the root.
func (s *FS) Path(name string) string { return filepath.Join(s.root, name) }

// Mount makes [vfs.At] find this file system until unmount is called.
func (s *FS) Mount() (unmount func()) { return vfs.Mount(s.root, s) }

// SetClock sets the time that the next modification follows. It starts at the
// beginning of 2025, and each step adds a millisecond.
func (s *FS) SetClock(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.now = now
}

// Go implements [vfs.FS] by queueing work for RunBackground.
func (s *FS) Go(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.dead {
		s.background = append(s.background, work)
	}
}

// After implements [vfs.FS] by queueing work for RunTimers.
func (s *FS) After(_ time.Duration, work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timers = append(s.timers, work)
}

// RunTimers runs the work that After has queued so far, on the calling goroutine.
func (s *FS) RunTimers() {
	s.mu.Lock()
	due := s.timers
	s.timers = nil
	s.mu.Unlock()
	for _, work := range due {
		work()
	}
}

// RunBackground runs queued work in order on the calling goroutine until none
// is left, and returns how many functions it ran.
func (s *FS) RunBackground() (ran int) {
	for work := s.nextBackground(); work != nil; work = s.nextBackground() {
		work()
		ran++
	}
	return ran
}

func (s *FS) nextBackground() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.background) == 0 {
		return nil
	}
	work := s.background[0]
	s.background = slices.Delete(s.background, 0, 1)
	return work
}

// OpenFiles returns the number of files not yet closed.
func (s *FS) OpenFiles() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.files)
}

// Mappings returns the number of mappings not yet unmapped.
func (s *FS) Mappings() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.mappings)
}

// Leaks describes each open file and mapping.
func (s *FS) Leaks() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var leaks []string
	for _, f := range s.files {
		leaks = append(leaks, "open "+s.relative(f.path))
	}
	for _, m := range s.mappings {
		leaks = append(leaks, "mapped "+s.relative(m.file.path))
	}
	return leaks
}

// Files returns the live contents of every file, by path relative to the root.
func (s *FS) Files() map[string][]byte {
	copied := s.Clone()
	files := map[string][]byte{}
	copied.names.live.walk(rootID, "", func(path string, _ entry, node *inode) {
		if !node.isDir {
			files[path] = make([]byte, node.live.size)
			node.live.read(files[path], 0)
		}
	})
	return files
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
