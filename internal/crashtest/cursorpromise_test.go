package crashtest

import (
	"fmt"
	"maps"
	"slices"
)

// noCursor is the position of one that does not exist.
const noCursor = -1

var cursorNames = []string{"billing", "audit", "mail"}

// A cursorPromise is where a cursor may be found.
type cursorPromise struct {
	// killed are the positions that it may have unless the power fails, and lasting those that it
	// may have in any case. A call that has failed leaves both its outcomes among them.
	killed, lasting []int64
	// seen is where it last was.
	seen int64
	// doubtful says that a consumer in another process has begun a change and not finished it.
	// Nothing that the writer does makes that durable.
	doubtful bool
}

func cursorAt(position int64) cursorPromise {
	return cursorPromise{killed: []int64{position}, lasting: []int64{position}, seen: position}
}

func union(a []int64, b ...int64) []int64 {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// or returns the promise that allows what either does.
func (c cursorPromise) or(other cursorPromise) cursorPromise {
	c.killed, c.lasting = union(c.killed, other.killed...), union(c.lasting, other.lasting...)
	return c
}

// cutTo returns the promise once the log has ended at an offset.
func (c cursorPromise) cutTo(end int64) cursorPromise {
	lower := func(positions []int64) (lowered []int64) {
		for _, position := range positions {
			lowered = append(lowered, min(position, end))
		}
		return slices.Compact(lowered)
	}
	c.killed, c.lasting, c.seen = lower(c.killed), lower(c.lasting), min(c.seen, end)
	return c
}

func (c cursorPromise) synced() cursorPromise {
	if !c.doubtful {
		c.lasting = c.killed
	}
	return c
}

// pinned returns the promise once the writer has made durable what it shows.
func (c cursorPromise) pinned() cursorPromise {
	c.killed = []int64{c.seen}
	return c.synced()
}

func (c cursorPromise) afterPowerLoss() cursorPromise {
	c.killed = c.lasting
	return c
}

// cursorPromises are by name, and lack the cursors that have never been made. They are shared, so
// nothing changes them in place.
type cursorPromises map[string]cursorPromise

func (cs cursorPromises) of(name string) cursorPromise {
	if c, made := cs[name]; made {
		return c
	}
	return cursorAt(noCursor)
}

func (cs cursorPromises) each(change func(cursorPromise) cursorPromise) cursorPromises {
	cs = maps.Clone(cs)
	for name, c := range cs {
		cs[name] = change(c)
	}
	return cs
}

func (cs cursorPromises) cutTo(end int64) cursorPromises {
	return cs.each(func(c cursorPromise) cursorPromise { return c.cutTo(end) })
}

func (p promise) withCursor(name string, c cursorPromise) promise {
	cursors := cursorPromises{}
	maps.Copy(cursors, p.cursors)
	cursors[name] = c
	p.cursors = cursors
	return p
}

// firstUnread returns the first offset from a position on that has a record which was not aborted.
func (p promise) firstUnread(position int64) int64 {
	if unread := p.written.committed(position, p.end); len(unread) > 0 {
		return unread[0].offset
	}
	return p.end
}

// matchCursors returns the promises, narrowed to a log whose batches reach up to end. Above that it
// has only markers of its own, which a cursor may pass.
func (p promise) matchCursors(o *observation, end int64) (cursorPromises, error) {
	for name := range o.cursors {
		if _, made := p.cursors[name]; !made {
			return nil, fmt.Errorf("cursor %q was never made", name)
		}
	}
	matched := maps.Clone(p.cursors)
	for name, c := range p.cursors {
		found, exists := o.cursors[name]
		if !exists {
			found = noCursor
		}
		explains := func(position int64) bool {
			return min(position, end) <= found && found <= min(position, o.LogEnd) ||
				position >= p.trimmed.lowest && position < found && found <= min(p.trimmed.highest, p.firstUnread(position))
		}
		switch {
		case !slices.ContainsFunc(c.killed, explains):
			return nil, fmt.Errorf("cursor %q is at %d, and not in %v", name, found, c.killed)
		case p.freesOnlyRead && exists && !c.doubtful && p.firstUnread(max(found, p.start.lowest)) < o.LogStart:
			return nil, fmt.Errorf("retention has freed a record that cursor %q at %d has yet to read", name, found)
		}
		c = c.cutTo(o.LogEnd).or(cursorAt(found))
		c.seen = found
		matched[name] = c
	}
	return matched, nil
}
