package log

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/strake/strake/internal/vfs"
)

// A roster knows which of a volume's directories are in use, as their own locks cannot
// tell once they are parked. It is safe for concurrent use.
type roster struct {
	mu sync.Mutex // guards all below, and is never held over I/O
	// logs has a nil for a name that is being opened or removed, and busy counts those.
	logs map[string]*Log
	busy sync.WaitGroup
	open map[int64]*Log // by incarnation
	// places has the path without links of each name in use, and taken is the set of those.
	places map[string]string
	taken  map[string]bool
	// left has the names that are not in use, and may still be members.
	left   map[string]bool
	closed bool
}

func (r *roster) init(members []string) {
	r.logs, r.open, r.left = make(map[string]*Log), make(map[int64]*Log), make(map[string]bool)
	r.places, r.taken = make(map[string]string), make(map[string]bool)
	for _, name := range members {
		r.left[name] = true
	}
}

// reserve must be followed by arrive or depart.
func (r *roster) reserve(name, place string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrClosed
	}
	if _, inUse := r.logs[name]; inUse || r.taken[place] {
		return fmt.Errorf("%w: it is open in the volume", ErrLocked)
	}
	r.logs[name], r.places[name], r.taken[place] = nil, place, true
	r.busy.Add(1)
	return nil
}

// checkAlias refuses a directory that is open under another name, as in another letter
// case. A copy of one has its incarnation too, and is let through.
func (r *roster) checkAlias(dir vfs.Dir) error {
	stored, err := readMembership(dir)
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
		return fmt.Errorf("%w: %s is open in the volume as %s", ErrLocked, dir.Path, other.dir.Path)
	}
	return err
}

func (r *roster) arrive(name string, l *Log) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logs[name], r.open[l.incarnation] = l, l
	delete(r.left, name)
	r.busy.Done()
}

// depart frees a name that was reserved, or whose log has closed.
func (r *roster) depart(name string, stillMember bool) {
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

// shut refuses later reservations, waits for those under way, and returns the open logs.
func (r *roster) shut() (logs []*Log) {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.busy.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(r.logs)) {
		logs = append(logs, r.logs[name])
	}
	return logs
}

func (r *roster) members() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.left))
}

func (r *roster) len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.open)
}

func (r *roster) isClosed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.closed
}
