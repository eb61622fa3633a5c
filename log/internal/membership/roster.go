package membership

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
)

// A Roster knows which of a volume's directories are in use, as their own locks cannot
// tell once they are parked. It is safe for concurrent use.
type Roster[L any] struct {
	mu sync.Mutex // guards all below, and is never held over I/O
	// logs has a nil for a name that is being opened or removed, and busy counts those.
	logs map[string]*entry[L]
	busy sync.WaitGroup
	open map[int64]*entry[L] // by incarnation
	// places has the path without links of each name in use, and taken is the set of those.
	places map[string]string
	taken  map[string]bool
	// left has the names that are not in use, and may still be members.
	left   map[string]bool
	closed bool
}

type entry[L any] struct {
	log         L
	dir         vfs.Dir
	incarnation int64
}

// NewRoster takes the names that the journal knows as members.
func NewRoster[L any](members []string) *Roster[L] {
	r := &Roster[L]{
		logs: make(map[string]*entry[L]), open: make(map[int64]*entry[L]),
		places: make(map[string]string), taken: make(map[string]bool), left: make(map[string]bool),
	}
	for _, name := range members {
		r.left[name] = true
	}
	return r
}

// Reserve must be followed by Arrive or Depart.
func (r *Roster[L]) Reserve(name, place string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return view.ErrClosed
	}
	if _, inUse := r.logs[name]; inUse || r.taken[place] {
		return fmt.Errorf("%w: it is open in the volume", state.ErrLocked)
	}
	r.logs[name], r.places[name], r.taken[place] = nil, place, true
	r.busy.Add(1)
	return nil
}

// CheckAlias refuses a directory that is open under another name, as in another letter
// case. A copy of one has its incarnation too, and is let through.
func (r *Roster[L]) CheckAlias(dir vfs.Dir) error {
	stored, err := Read(dir)
	if err != nil {
		return err
	}
	r.mu.Lock()
	other := r.open[stored.Membership.Incarnation]
	r.mu.Unlock()
	if other == nil {
		return nil
	}
	this, err := dir.Stat(".")
	if that, otherErr := other.dir.Stat("."); err == nil && (otherErr != nil || this.ID == that.ID) {
		return fmt.Errorf("%w: %s is open in the volume as %s", state.ErrLocked, dir.Path, other.dir.Path)
	}
	return err
}

// Arrive notes the log that has been opened under a reserved name.
func (r *Roster[L]) Arrive(name string, log L, dir vfs.Dir, incarnation int64) {
	l := &entry[L]{log, dir, incarnation}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logs[name], r.open[l.incarnation] = l, l
	delete(r.left, name)
	r.busy.Done()
}

// Depart frees a name that was reserved, or whose log has closed.
func (r *Roster[L]) Depart(name string, stillMember bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.logs[name]; l != nil {
		delete(r.open, l.incarnation)
	} else {
		r.busy.Done()
	}
	delete(r.taken, r.places[name])
	delete(r.places, name)
	delete(r.logs, name)
	delete(r.left, name)
	if stillMember {
		r.left[name] = true
	}
}

// Shut refuses later reservations, waits for those under way, and returns the open logs.
func (r *Roster[L]) Shut() (logs []L) {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.busy.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(r.logs)) {
		logs = append(logs, r.logs[name].log)
	}
	return logs
}

// Members returns the names that are not in use, and may still be members.
func (r *Roster[L]) Members() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.left))
}

// Len counts the open logs.
func (r *Roster[L]) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.open)
}

// IsClosed reports whether Shut has been called.
func (r *Roster[L]) IsClosed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.closed
}
