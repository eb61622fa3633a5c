package simfs

import (
	"maps"
	"path"
	"slices"
	"time"
)

const rootID = 1

// An entry is a name in a directory.
type entry struct {
	dir  uint64
	name string
}

var (
	noEntry   = entry{}
	rootEntry = entry{name: "/"}
)

// entries is the contents of all directories.
type entries map[entry]*inode

// A move takes an inode from one entry to another at a stroke. A creation comes
// from noEntry, and a removal goes there.
type move struct {
	serial   int
	from, to entry
	node     *inode
}

// A namespace is to names what an inode is to bytes. Moves that share an entry
// reach the disk in order, since a rename could otherwise lose its file to the
// next user of the old name. All other moves are independent.
type namespace struct {
	live     entries
	durable  entries
	unsynced []move // oldest first
	serial   int    // of the latest move
}

func newNamespace(now time.Time) namespace {
	return settled(entries{rootEntry: {id: rootID, isDir: true, modTime: now}})
}

func settled(e entries) namespace { return namespace{live: e, durable: maps.Clone(e)} }

func (ns *namespace) record(m move) {
	ns.serial++
	m.serial = ns.serial
	ns.live.apply(m)
	ns.unsynced = append(ns.unsynced, m)
}

// sync makes a directory's moves up to a serial number durable, along with the
// moves that must precede them.
func (ns *namespace) sync(dir uint64, through int) {
	var due, rest []move
	for _, m := range slices.Backward(ns.unsynced) {
		covered := m.serial <= through && (m.from.dir == dir || m.to.dir == dir)
		if covered || slices.ContainsFunc(due, m.sharesEntry) {
			due = append(due, m)
		} else {
			rest = append(rest, m)
		}
	}
	for _, m := range slices.Backward(due) {
		ns.durable.apply(m)
	}
	slices.Reverse(rest)
	ns.unsynced = rest
}

// clone copies the namespace, passing each inode through copyNode once.
func (ns *namespace) clone(copyNode func(*inode) *inode) namespace {
	copies := make(map[*inode]*inode, len(ns.live))
	copyOf := func(node *inode) *inode {
		if copies[node] == nil {
			copies[node] = copyNode(node)
		}
		return copies[node]
	}
	c := namespace{live: maps.Clone(ns.live), durable: maps.Clone(ns.durable), unsynced: slices.Clone(ns.unsynced), serial: ns.serial}
	for _, e := range []entries{c.live, c.durable} {
		for at, node := range e {
			e[at] = copyOf(node)
		}
	}
	for i, m := range c.unsynced {
		c.unsynced[i].node = copyOf(m.node)
	}
	return c
}

func (m move) sharesEntry(other move) bool {
	touches := func(e entry) bool { return e != noEntry && (e == other.from || e == other.to) }
	return touches(m.from) || touches(m.to)
}

func (e entries) apply(m move) {
	delete(e, m.from)
	if m.to != noEntry {
		e[m.to] = m.node
	}
}

// list returns the names in a directory, sorted.
func (e entries) list(dir uint64) []string {
	names := []string{}
	for at := range e {
		if at.dir == dir {
			names = append(names, at.name)
		}
	}
	slices.Sort(names)
	return names
}

// walk visits all that lies below a directory, in no particular order.
func (e entries) walk(dir uint64, dirPath string, visit func(path string, at entry, node *inode)) {
	for at, node := range e {
		if at.dir != dir {
			continue
		}
		nodePath := path.Join(dirPath, at.name)
		visit(nodePath, at, node)
		if node.isDir {
			e.walk(node.id, nodePath, visit)
		}
	}
}
