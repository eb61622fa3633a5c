package journal

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
)

// needed returns the writes that a log's segments may lack, and the transactions that
// it must commit if they are open.
//
// Whatever drops or replaces batches first syncs them and saves the superblock, which
// so tells the entries that would bring them back.
func needed(entries []journalfile.Entry, s *state.Superblock) (writes []journalfile.Entry, decided []int64) {
	for _, e := range entries {
		switch {
		case e.Kind == journalfile.Cursor || isVoid(&e, s):
		case e.Kind == journalfile.Commit:
			decided = append(decided, e.Producer)
		case e.End > s.Durable:
			writes = append(writes, e)
		}
	}
	slices.Sort(decided)
	return writes, slices.Compact(decided)
}

// isVoid reports whether a superblock has dropped what an entry is about.
func isVoid(e *journalfile.Entry, s *state.Superblock) bool {
	return e.Kind != journalfile.Cursor && e.Truncations != s.Truncations || e.Kind == journalfile.Write && e.Base < s.LocalStart
}

// replayCursors makes the acknowledgements among a log's entries durable, and can be repeated.
func replayCursors(dir vfs.Dir, entries []journalfile.Entry) error {
	return state.ReplayCursors(dir, cursorSlots(entries))
}

// cursorSlots returns copies of the last slots that a log's entries have, by position.
func cursorSlots(entries []journalfile.Entry) map[int64][]byte {
	slots := make(map[int64][]byte)
	for _, e := range entries {
		if e.Kind == journalfile.Cursor {
			slots[e.Position] = e.Data
		}
	}
	for position, slot := range slots {
		slots[position] = slices.Clone(slot)
	}
	return slots
}

// secureSuperblock comes before entries are given up as void. A killed writer may not have
// synced the superblock, and a power loss would then bring back one that needs them.
func secureSuperblock(dir vfs.Dir, stored state.Stored) error {
	file, err := state.Open(dir, stored)
	if err != nil {
		return err
	}
	return file.Close()
}

// replay makes a log's writes durable in its segments, and can be repeated. It writes
// even what the files seem to have, which after a failed sync may be in memory alone.
func (j *Journal) replay(dir vfs.Dir, stored state.Stored, writes []journalfile.Entry) error {
	if len(writes) == 0 {
		return nil
	}
	for rest := writes; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Base == rest[0].Base {
			n++
		}
		if err := replaySegment(dir, rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	if err := dir.Sync(); err != nil || !isOriginal(j.dir, dir, stored.Membership) {
		return err
	}
	file, err := state.Open(dir, stored)
	if err != nil {
		return err
	}
	err = file.Note(func(s *state.Superblock) { noteReplayed(s, writes) })
	return errors.Join(err, file.Close())
}

// noteReplayed raises the durable offset, so that batches which are missing below it pass
// for no torn write.
func noteReplayed(s *state.Superblock, writes []journalfile.Entry) {
	for _, e := range writes {
		s.Durable, s.Epoch = max(s.Durable, e.End), max(s.Epoch, e.Epoch)
	}
}

func replaySegment(dir vfs.Dir, writes []journalfile.Entry) (err error) {
	name := layout.Name(writes[0].Base, layout.Log)
	file, err := dir.Open(name, vfs.WriteOrMake)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	for len(writes) > 0 {
		position := writes[0].Position
		w := bufio.NewWriterSize(io.NewOffsetWriter(file, position), 64<<10)
		for ; len(writes) > 0 && writes[0].Position == position; writes = writes[1:] {
			_, _ = w.Write(writes[0].Data) // Flush has the error
			position += int64(len(writes[0].Data))
		}
		if err := w.Flush(); err != nil {
			return err
		}
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return dir.SetModTime(name, before.ModTime)
}

// seemsReplayed reports whether the segments show all the writes, if perhaps from memory.
func seemsReplayed(dir vfs.Dir, writes []journalfile.Entry) bool {
	return !slices.ContainsFunc(writes, func(e journalfile.Entry) bool {
		file, err := dir.Open(layout.Name(e.Base, layout.Log), vfs.Read)
		if err != nil {
			return true
		}
		defer file.Close()
		shown := make([]byte, len(e.Data))
		_, err = file.ReadAt(shown, e.Position)
		return err != nil || !bytes.Equal(shown, e.Data)
	})
}
