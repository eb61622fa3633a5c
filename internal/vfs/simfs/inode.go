package simfs

import (
	"slices"
	"time"

	"github.com/strake/strake/internal/vfs"
)

// An inode is a file or directory, whatever its names.
type inode struct {
	id      uint64
	isDir   bool
	modTime time.Time

	live      image
	durable   image
	unsynced  []change // oldest first; only appended to or replaced, as clones share it
	serial    int      // of the latest change
	allocated int64    // bytes that count against the capacity

	// window is what mappings see, while there are any. It is ahead of live by
	// the stores that noticeStores has yet to find.
	window *arena
}

// A change gives a sector new contents or the file a new size.
type change struct {
	serial int
	index  int // of the sector, or resized
	data   *sector
	size   int64
}

const resized = -1

func (c change) applyTo(m *image) {
	if c.index == resized {
		m.resize(c.size)
	} else {
		m.set(c.index, c.data)
	}
}

func (n *inode) info() vfs.Info {
	return vfs.Info{Size: n.live.size, ModTime: n.modTime, ID: n.id, IsDir: n.isDir}
}

// clone returns an unmapped copy that knows of all stores so far.
func (n *inode) clone() *inode {
	c := *n
	c.live, c.durable, c.unsynced = n.live.clone(), n.durable.clone(), slices.Clip(n.unsynced)
	c.noticeStores()
	c.window = nil
	return &c
}

func (n *inode) record(c change) {
	n.serial++
	c.serial = n.serial
	c.applyTo(&n.live)
	n.unsynced = append(n.unsynced, c)
}

// noticeStores records the sectors that mapped stores have changed, and reports
// whether there were any.
func (n *inode) noticeStores() (found bool) {
	if n.window == nil {
		return false
	}
	for index := range sectorsIn(n.live.size) {
		start := sectorStart(index)
		mapped := n.window.bytes[start:min(start+SectorSize, n.live.size)]
		if string(mapped) != string(n.live.sector(index)[:len(mapped)]) {
			n.record(change{index: index, data: newSector(mapped)})
			found = true
		}
	}
	return found
}

func (n *inode) read(p []byte, position int64) {
	if n.window != nil {
		copy(p, n.window.bytes[position:])
	} else {
		n.live.read(p, position)
	}
}

func (n *inode) write(p []byte, position int64) {
	if len(p) == 0 {
		return
	}
	n.extend(position + int64(len(p)))
	if n.window != nil {
		n.window.store(p, position)
	}
	for len(p) > 0 {
		index := int(position / SectorSize)
		data := *n.live.sector(index)
		copied := copy(data[position%SectorSize:], p)
		n.record(change{index: index, data: &data})
		p, position = p[copied:], position+int64(copied)
	}
}

// extend makes the file at least size bytes long, all of them allocated.
func (n *inode) extend(size int64) {
	n.allocated = max(n.allocated, size)
	if size > n.live.size {
		n.truncate(size)
	}
}

// truncate records the clearing of each sector that it cuts off apart from the
// new size, so that a crash can keep any of them without the others.
func (n *inode) truncate(size int64) {
	old := n.live.size
	if size == old {
		return
	}
	if n.window != nil {
		n.window.zero(min(size, old), max(size, old))
	}
	if size < old {
		for index := int(size / SectorSize); index < len(n.live.sectors); index++ {
			if data := n.live.sectors[index]; data != nil {
				n.record(change{index: index, data: newSector(data[:max(size-sectorStart(index), 0)])})
			}
		}
	}
	n.record(change{index: resized, size: size})
	n.allocated = min(n.allocated, size)
}

// sync makes the changes up to a serial number durable.
func (n *inode) sync(through int) {
	for len(n.unsynced) > 0 && n.unsynced[0].serial <= through {
		n.unsynced[0].applyTo(&n.durable)
		n.unsynced = n.unsynced[1:]
	}
}

// failSync forgets that sectors up to a serial number were dirty, as Linux
// does. Sizes are the journal's business, and wait for the next sync.
func (n *inode) failSync(through int) {
	n.unsynced = slices.DeleteFunc(slices.Clone(n.unsynced), func(c change) bool {
		return c.serial <= through && c.index != resized
	})
}
