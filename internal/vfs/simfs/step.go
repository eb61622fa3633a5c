package simfs

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// Op is a kind of step, or with | a set of them.
type Op uint

// The calls that are steps.
const (
	Create Op = 1 << iota // Open in a mode that may create
	Mkdir
	Rename
	Remove
	SetModTime
	SyncDir
	Write
	Reserve
	Truncate
	Sync
)

var opNames = [...]string{"create", "mkdir", "rename", "remove", "setmodtime", "syncdir", "write", "reserve", "truncate", "sync"}

func (o Op) String() string {
	if bits.OnesCount(uint(o)) != 1 || o > Sync {
		return fmt.Sprintf("Op(%#b)", uint(o))
	}
	return opNames[bits.TrailingZeros(uint(o))]
}

// Step is one call that changes, or tries to change, the file system.
type Step struct {
	Number int // from 1 in each incarnation
	Op     Op
	Path   string // relative to the root; for an open file, the path it was opened by
	To     string // of a Rename
	// Start and End bound the bytes of a Write or Reserve. End is also the size
	// that a Truncate asks for.
	Start, End int64
	Err        error // once the step is over
}

func (s Step) String() string {
	text := fmt.Sprintf("%d %v %s", s.Number, s.Op, s.Path)
	switch s.Op {
	case Rename:
		text += " to " + s.To
	case Write, Reserve:
		text += fmt.Sprintf(" [%d, %d)", s.Start, s.End)
	case Truncate:
		text += fmt.Sprintf(" to %d", s.End)
	}
	if s.Err != nil {
		text += ": " + s.Err.Error()
	}
	return text
}

// Trace is a list of steps that prints one to a line.
type Trace []Step

func (t Trace) String() string {
	var text strings.Builder
	for _, step := range t {
		fmt.Fprintln(&text, step)
	}
	return text.String()
}

// Trace returns the steps of this incarnation.
func (s *FS) Trace() Trace {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.trace)
}

// Steps returns the number of the latest step.
func (s *FS) Steps() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.trace)
}

// BeforeStep sets the function that runs before each step takes effect, or with
// nil removes it. The hook runs on the goroutine that makes the call and may
// use the FS, or block while others do. A sync has begun by then, so it does
// not cover what is written during its hook.
func (s *FS) BeforeStep(hook func(Step)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// query makes a call that is no step.
func (s *FS) query(op, path string, call func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead {
		return pathError(op, path, ErrDead)
	}
	return pathError(op, path, call())
}

// mutate takes a step that has no effect if a fault strikes it.
func (s *FS) mutate(step Step, path string, effect func() error) error {
	return s.finish(s.begin(step, path), path, func(fault Fault) error {
		if fault.Err != nil {
			return fault.Err
		}
		return effect()
	})
}

// begin numbers a step, and takes the lock that finish releases. In between, a
// sync notes what it covers.
func (s *FS) begin(step Step, path string) Step {
	s.mu.Lock()
	if !s.dead {
		step.Number, step.Path = len(s.trace)+1, s.relative(path)
		s.trace = append(s.trace, step)
		s.now = s.now.Add(time.Millisecond)
		s.noticeStores()
	}
	return step
}

// finish runs the hook and then the effect, which is given the fault that
// strikes the step, or else a zero one.
func (s *FS) finish(step Step, path string, effect func(Fault) error) error {
	if hook := s.hook; hook != nil && !s.dead {
		s.mu.Unlock()
		hook(step)
		s.mu.Lock()
		s.noticeStores()
	}
	defer s.mu.Unlock()
	if s.dieAt > 0 && step.Number >= s.dieAt {
		s.die()
	}
	var err error
	switch {
	case s.dead:
		err = ErrDead
	case !s.ignored.covers(step):
		err = effect(s.stepFaults.strike(step.Number, step.Op))
	}
	if step.Number > 0 {
		s.trace[step.Number-1].Err = err
	}
	return pathError(step.Op.String(), path, err)
}

func (s *FS) noticeStores() {
	for _, m := range s.mappings {
		m.noticeStores()
	}
}
