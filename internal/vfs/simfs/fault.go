package simfs

import (
	"errors"
	"path/filepath"
	"slices"
	"syscall"
)

// ErrDead is what every call returns once its incarnation has died.
var ErrDead = errors.New("the simulated process is dead")

// Fault makes a step fail without effect, with two exceptions: a short Write or
// Reserve, and a Sync, which drops the sectors that it should have written.
// Those stay readable, but reach the disk only if they are written again.
type Fault struct {
	At     int   // it strikes the first step from this number on
	Only   Op    // that is of one of these kinds; zero means any
	Err    error // such as syscall.ENOSPC; nil means syscall.EIO
	Short  bool  // a Write or Reserve does the first half of its work
	Onward bool  // it strikes all later steps too, until Heal
}

type faults []Fault

// strike returns the fault that a call meets, or a zero one.
func (list *faults) strike(number int, op Op) Fault {
	for i, fault := range *list {
		if number < fault.At || fault.Only != 0 && fault.Only&op == 0 {
			continue
		}
		if !fault.Onward {
			*list = slices.Delete(*list, i, i+1)
		}
		if fault.Err == nil {
			fault.Err = syscall.EIO
		}
		return fault
	}
	return Fault{}
}

// Inject adds a fault to those that wait for their step.
func (s *FS) Inject(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stepFaults = append(s.stepFaults, fault)
}

// InjectRead adds a fault whose At counts calls of ReadAt, SendTo's among them,
// instead of steps. Only and Short do not apply.
func (s *FS) InjectRead(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fault.Only = 0
	s.readFaults = append(s.readFaults, fault)
}

// Reads returns the number of the latest read.
func (s *FS) Reads() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reads
}

// Heal withdraws all injected faults and shortages.
func (s *FS) Heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stepFaults, s.readFaults, s.shortage = nil, nil, Shortage{}
}

// Ignore makes some of Sync, SyncDir and Truncate succeed without doing
// anything, to show that a test notices. It replaces the previous set, and holds
// for later incarnations too.
func (s *FS) Ignore(ops Op) { s.IgnoreFor("*", ops) }

// IgnoreFor is Ignore for the paths whose last element matches a pattern, as
// [filepath.Match] has it.
func (s *FS) IgnoreFor(pattern string, ops Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ignored = omission{ops & (Sync | SyncDir | Truncate), pattern}
}

// An omission is the steps that do nothing.
type omission struct {
	ops     Op
	pattern string
}

func (o omission) covers(step Step) bool {
	if o.ops&step.Op == 0 {
		return false
	}
	matched, _ := filepath.Match(o.pattern, filepath.Base(step.Path)) // a malformed pattern matches nothing
	return matched
}

// DieAt makes the step of that number, and every call after it, fail with
// ErrDead. Later mapped stores are lost and background work is dropped. Close
// and Unmap fail too, but still release. Crash or Kill gives the successor.
func (s *FS) DieAt(step int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dieAt = step
}

// Dead reports whether this incarnation has died.
func (s *FS) Dead() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dead
}

func (s *FS) die() {
	s.noticeStores()
	for _, m := range s.mappings {
		m.file.node.window = nil
	}
	s.dead, s.background = true, nil
}

// SetCapacity sets the size of the disk, for later incarnations too. A Write or
// Reserve that needs more does what fits and fails with ENOSPC.
func (s *FS) SetCapacity(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.capacity = bytes
}

// Capacity implements [vfs.FS].
func (s *FS) Capacity(string) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.capacity, nil
}

// CopyOnWrite makes the disk, in later incarnations too, one on which a Write
// needs room for all its bytes even where it replaces others, as on btrfs or ZFS.
func (s *FS) CopyOnWrite() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copiesOnWrite = true
}

// Used returns the space taken by files that have a name, or are open or mapped.
// A file takes up all that lies before its last written or reserved byte.
func (s *FS) Used() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used()
}

func (s *FS) used() (bytes int64) {
	held := map[*inode]bool{}
	for _, node := range s.names.live {
		held[node] = true
	}
	for _, f := range s.files {
		held[f.node] = true
	}
	for _, m := range s.mappings {
		held[m.file.node] = true
	}
	for node := range held {
		bytes += node.allocated
	}
	return bytes
}

// grant returns how far a step that fills a file from start to end gets, and
// what stops it.
func (s *FS) grant(node *inode, start, end int64, fault Fault) (reached int64, err error) {
	switch {
	case start < 0:
		return start, syscall.EINVAL
	case start > maxSize || end > maxSize:
		return start, syscall.EFBIG
	case fault.Err != nil && !fault.Short:
		return start, fault.Err
	case fault.Err != nil:
		end = start + (end-start)/2
	}
	if s.capacity != Unlimited && end > start {
		free := max(s.capacity-s.used(), 0)
		if s.copiesOnWrite && end-start > free {
			return start + free, syscall.ENOSPC
		}
		if end-node.allocated > free {
			return max(start, node.allocated+free), syscall.ENOSPC
		}
	}
	return end, fault.Err
}
