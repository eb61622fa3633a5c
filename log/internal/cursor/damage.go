package cursor

import (
	"errors"
	"fmt"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// eachPair shows visit the pairs of all the files of cursors in a directory.
func eachPair(dir vfs.Dir, visit func(name string, i int, pair *state.CursorPair) error) error {
	names, err := consumersFiles(dir)
	if err != nil {
		return err
	}
	for _, name := range append(names, layout.CursorsFile) {
		pairs, err := state.ReadCursors(dir, name)
		for i := 0; i < len(pairs) && err == nil; i++ {
			err = visit(name, i, &pairs[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Check returns the cursors that are lost, and those that have only one intact slot.
func Check(dir vfs.Dir) (lost, flawed []*segment.CorruptionError, err error) {
	err = eachPair(dir, func(name string, i int, pair *state.CursorPair) error {
		if pair.Lost {
			lost = append(lost, lostError(dir.Join(name), i))
		} else if pair.Flawed {
			damage := state.Damage(dir.Join(name), fmt.Sprintf("one of the two copies of cursor %q fails its checksum", pair.Name))
			damage.Position = state.CursorSlotAt(i, 1-pair.Slot)
			flawed = append(flawed, damage)
		}
		return nil
	})
	return lost, flawed, err
}

// Mend gives each cursor two intact slots again, and gives up those that are lost, with a
// warning for each. The caller has locked the log, unless this is a dry run.
func Mend(dir vfs.Dir, dry bool) (warnings []error, err error) {
	err = eachPair(dir, func(name string, i int, pair *state.CursorPair) error {
		data, slots := state.AppendCursorSlot(nil, pair.Sequence, &pair.Cursor), []int64{1 - pair.Slot}
		if pair.Lost {
			data, slots = make([]byte, state.CursorSlotSize), []int64{0, 1}
			warnings = append(warnings, fmt.Errorf("a cursor is given up, and will begin again at the log's start: %w", lostError(dir.Join(name), i)))
		}
		if dry || !pair.Flawed {
			return nil
		}
		file, err := dir.Open(name, vfs.Write)
		if err != nil {
			return err
		}
		for _, slot := range slots {
			if _, err := file.WriteAt(data, state.CursorSlotAt(i, slot)); err != nil {
				return errors.Join(err, file.Close())
			}
		}
		return errors.Join(file.Sync(), file.Close())
	})
	return warnings, err
}
