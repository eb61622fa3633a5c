package simfs

import "syscall"

// A Resource is something that the kernel hands out, and can run out of.
type Resource syscall.Errno

// The resources, each as the error by which the kernel refuses it.
const (
	Descriptor = Resource(syscall.EMFILE) // for Open, List and SyncDir
	Mapping    = Resource(syscall.ENOMEM) // for Map
)

// A Shortage refuses a resource. Most calls that need one are no steps, so they
// have a count of their own.
type Shortage struct {
	Of     Resource
	At     int  // it strikes the first acquisition from this number on
	Onward bool // it strikes all later ones too, until Heal
}

// InjectShortage replaces the shortage that waits for its acquisition.
func (s *FS) InjectShortage(shortage Shortage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shortage = shortage
}

// Acquisitions returns the number of the latest call that needed a resource.
func (s *FS) Acquisitions() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.acquired
}

// acquire needs the lock.
func (s *FS) acquire(resource Resource) error {
	s.acquired++
	if s.shortage.Of != resource || s.acquired < s.shortage.At {
		return nil
	}
	if !s.shortage.Onward {
		s.shortage = Shortage{}
	}
	return syscall.Errno(resource)
}
