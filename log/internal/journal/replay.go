package journal

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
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
		case e.Truncations != s.Truncations:
		case e.Kind == journalfile.Commit:
			decided = append(decided, e.Producer)
		case e.End > s.Durable && e.Base >= s.LocalStart:
			writes = append(writes, e)
		}
	}
	slices.Sort(decided)
	return writes, slices.Compact(decided)
}

// replay makes a log's writes durable in its segments, and can be repeated. It writes
// even what the files seem to have, which after a failed sync may be in memory alone.
func replay(dir vfs.Dir, stored state.Stored, writes []journalfile.Entry) error {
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
	if err := dir.Sync(); err != nil {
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

// MaxDepth is how many elements the name of a log in a volume may have.
const MaxDepth = 3

// visitMembers calls visit for each log of the volume in and below a directory, which
// has that name in it. A log that cannot be read is passed over, and keeps its entries.
func (j *Journal) visitMembers(name string, depth int, visit func(name string, stored state.Stored)) error {
	children, err := j.dir.FS.List(j.dir.Join(name))
	if err != nil {
		return unlessForeign(err)
	}
	slices.Sort(children)
	for _, child := range children {
		child = filepath.Join(name, child)
		stored, isLog, err := state.ReadOwned(vfs.At(j.dir.Join(child)))
		switch {
		case err != nil:
			err = unlessForeign(err)
		case isLog && stored.Membership.Volume == j.volume:
			visit(child, stored)
		case !isLog && depth+1 < MaxDepth:
			err = j.visitMembers(child, depth+1, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// unlessForeign drops the errors that a stray file, or a log beyond use, would cause.
func unlessForeign(err error) error {
	for _, foreign := range [...]error{fs.ErrNotExist, fs.ErrPermission, state.ErrLost, state.ErrNewer} {
		if errors.Is(err, foreign) || vfs.IsNoDir(err) {
			return nil
		}
	}
	return err
}
