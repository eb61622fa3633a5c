package cursor

import (
	"errors"
	"maps"
	"slices"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
)

// A file is the one writer's copy of a file of cursors. It serves one goroutine, and holds
// no descriptor between calls.
//
// Of each pair, the Slot is known to be on the disk and writes go to the other. So however
// they are torn, the last state that was synced survives.
type file struct {
	dir   vfs.Dir
	name  string
	pairs []state.CursorPair
	// unsynced has the pairs that have changed since the last sync.
	unsynced map[int]struct{}
	// anchored says that this process has synced what it had read.
	anchored bool
	// failure is that of a sync, after which nothing is known to be on the disk.
	failure error
}

func loadFile(dir vfs.Dir, name string) (*file, error) {
	pairs, err := state.ReadCursors(dir, name)
	return &file{dir: dir, name: name, pairs: pairs, unsynced: make(map[int]struct{})}, err
}

// anchor comes before the first change, since what was read may have come from the page
// cache alone. Writing the same bytes again makes sure of them without risking the others.
func (f *file) anchor() error {
	if f.anchored {
		return f.failure
	}
	err := f.use(vfs.WriteOrMake, func(opened vfs.File) error {
		rewritten := true
		for i, pair := range f.pairs {
			if pair.Name == "" {
				continue
			}
			if err := f.writeSlot(opened, i, pair.Slot); vfs.IsFull(err) {
				rewritten = false
			} else if err != nil {
				return err
			}
		}
		if len(f.pairs) > 0 {
			f.failure = opened.Sync()
		}
		for i := 0; i < len(f.pairs) && f.failure == nil && rewritten; i++ {
			if f.pairs[i].Name != "" { // a power loss may have taken the copy that follows a sync
				_ = f.writeSlot(opened, i, 1-f.pairs[i].Slot)
			}
		}
		return f.failure
	})
	if err != nil {
		return err
	}
	if err = f.dir.Sync(); !vfs.IsUnopened(err) {
		f.failure = err
	}
	f.anchored = err == nil
	return err
}

// grow adds unused pairs, and charges them to the disk, so that their changes need no room.
func (f *file) grow() error {
	err := f.use(vfs.Write, func(opened vfs.File) error {
		_, err := opened.WriteAt(make([]byte, state.CursorsSize(1)), state.CursorsSize(len(f.pairs)))
		return err
	})
	if err == nil {
		f.pairs = append(f.pairs, make([]state.CursorPair, state.CursorGroup)...)
	}
	return err
}

// set changes a pair in memory.
func (f *file) set(i int, c state.Cursor) {
	pair := &f.pairs[i]
	if pair.Name == "" {
		pair.Slot = 1 // an unused pair's second slot stays zero until the first is on the disk
	}
	pair.Cursor = c
	pair.Sequence++
	f.unsynced[i] = struct{}{}
}

// write makes the changes to some pairs survive the process.
func (f *file) write(changed []int) error {
	return f.use(vfs.Write, func(opened vfs.File) error {
		for _, i := range changed {
			if err := f.writeSlot(opened, i, 1-f.pairs[i].Slot); err != nil {
				return err
			}
		}
		return nil
	})
}

// sync makes all changes durable. It writes them again, since the kernel may forget a failed
// write to a file that nobody has open.
func (f *file) sync() error {
	if len(f.unsynced) == 0 {
		return f.failure
	}
	changed := slices.Sorted(maps.Keys(f.unsynced))
	return f.use(vfs.Write, func(opened vfs.File) error {
		for _, i := range changed {
			if err := f.writeSlot(opened, i, 1-f.pairs[i].Slot); err != nil {
				return err
			}
		}
		if f.failure = opened.Sync(); f.failure != nil {
			return f.failure
		}
		clear(f.unsynced)
		for _, i := range changed {
			f.pairs[i].Slot = 1 - f.pairs[i].Slot
			// The copy only keeps damage to the one slot from bringing an older state back.
			_ = f.writeSlot(opened, i, 1-f.pairs[i].Slot)
		}
		return nil
	})
}

// slot returns the bytes that write puts in the file for a pair, and their position.
func (f *file) slot(i int) (data []byte, position int64) {
	pair := &f.pairs[i]
	return state.AppendCursorSlot(nil, pair.Sequence, &pair.Cursor), state.CursorSlotAt(i, 1-pair.Slot)
}

func (f *file) writeSlot(opened vfs.File, i int, slot int64) error {
	data, _ := f.slot(i)
	_, err := opened.WriteAt(data, state.CursorSlotAt(i, slot))
	return err
}

func (f *file) use(mode vfs.Mode, work func(vfs.File) error) error {
	if f.failure != nil {
		return f.failure
	}
	opened, err := f.dir.Open(f.name, mode)
	if err != nil {
		return err
	}
	return errors.Join(work(opened), opened.Close())
}
