package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/record"
)

// dumpJournal prints a file of a journal, one that was set aside, or a copy of either.
func (d *dumper) dumpJournal(ctx context.Context, path string, _ int64) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	dir, name := filepath.Dir(path), filepath.Base(path)
	file, err := journalfile.Parse(data)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("%s: %w", path, asNewerFormat(err))
	case err != nil:
		d.damagef(0, "the journal's header is damaged: %v", err)
		// Each frame begins with the salt that the header had.
		if first := data[min(journalfile.HeaderSize, len(data)):]; len(first) >= 8 && binary.BigEndian.Uint64(first) != 0 {
			file.Frames = journalfile.FindFrames(data, binary.BigEndian.Uint64(first))
		}
	default:
		fmt.Fprintf(d.out, "header volume=%016x salt=%016x checkpointed=%d closed=%t\n", file.Volume, file.Salt, file.Checkpointed, file.Closed)
	}
	running := isJournalFile(name) && isRunning(dir)
	end := int64(journalfile.HeaderSize)
	for _, frame := range file.Frames {
		if frame.Position > end && running { // the frame between was being written
			break
		} else if frame.Position > end {
			d.damagef(end, "%s: no intact frame is there", countOf(frame.Position-end, "byte"))
		}
		d.dumpFrame(frame, d.logNames(dir))
		end = frame.End
		if _, err := d.out.Write(nil); err != nil || ctx.Err() != nil {
			return ctx.Err()
		}
	}
	switch {
	case running:
		d.notef("the volume in %s is running, so %s may have changed while it was read", dir, name)
	case isJournalFile(name):
		return d.dumpLostEnd(dir, name, end)
	case isSetAsideFile(name) && len(file.Frames) == 0:
		d.damagef(end, "the entries that were set aside cannot be read")
	}
	return nil
}

// dumpLostEnd shows the damage after a file's last frame, which only the volume's other
// files tell from a torn end.
func (d *dumper) dumpLostEnd(dir, name string, end int64) error {
	journal, err := readJournal(dir)
	if err != nil {
		return err
	}
	for _, damage := range journal.Damage {
		if filepath.Base(damage.Path) == name && damage.Position >= end {
			d.damagef(damage.Position, "%s", damage.Reason)
		}
	}
	return nil
}

// noteLostFiles says if a volume lacks a file of its journal that it needs.
func (d *dumper) noteLostFiles(dir string) error {
	if has(dir, layout.JournalFiles[0]) && has(dir, layout.JournalFiles[1]) {
		return nil
	}
	s, err := surveyVolume(dir)
	if s != nil && len(s.damage) > 0 {
		d.notef("%v", s.damage[0])
		d.damaged++
	}
	return err
}

// logNames returns the names of the logs in a volume, by incarnation.
func (d *dumper) logNames(dir string) map[int64]string {
	if d.names[dir] == nil {
		d.names[dir] = make(map[int64]string)
		for _, name := range logsBelow(dir) {
			if id := seam.Incarnation(filepath.Join(dir, name)); id != 0 && d.names[dir][id] == "" {
				d.names[dir][id] = name
			}
		}
	}
	return d.names[dir]
}

func (d *dumper) dumpFrame(frame journalfile.Frame, names map[int64]string) {
	fmt.Fprintf(d.out, "frame position=%d sequence=%d size=%d\n", frame.Position, frame.Sequence, frame.End-frame.Position)
	for e := range frame.Entries() {
		owner := fmt.Sprintf("incarnation=%016x", e.Log)
		if name, known := names[e.Log]; known {
			owner += fmt.Sprintf(" log=%q", name)
		}
		switch e.Kind {
		case journalfile.Write:
			fmt.Fprintf(d.out, "write %s truncations=%d segment=%d position=%d size=%d end_offset=%d leader_epoch=%d\n",
				owner, e.Truncations, e.Base, e.Position, len(e.Data), e.End, e.Epoch)
			if d.batches || d.records {
				d.dumpWrite(e)
			}
		case journalfile.Commit:
			fmt.Fprintf(d.out, "commit %s truncations=%d producer_id=%d\n", owner, e.Truncations, e.Producer)
		case journalfile.Cursor:
			fmt.Fprintf(d.out, "cursor %s position=%d size=%d\n", owner, e.Position, len(e.Data))
		case journalfile.Leave:
			fmt.Fprintf(d.out, "leave %s\n", owner)
		}
	}
}

// dumpWrite gives the batches the positions that they have in their segment.
func (d *dumper) dumpWrite(e journalfile.Entry) {
	for data, position := e.Data, e.Position; len(data) > 0; {
		batch, rest, err := record.Split(data)
		if err == nil {
			err = batch.CheckCRC()
		}
		if err != nil {
			d.damagef(position, "%v", err)
			return
		}
		d.dumpBatch(batch, position)
		data, position = rest, position+int64(len(batch))
	}
}

// dumpMark prints the volume's lock file. It is never synced, so nothing in it is damage.
func (d *dumper) dumpMark(_ context.Context, path string, _ int64) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	switch mark, err := journalfile.ParseMark(data); {
	case errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("%s: %w", path, asNewerFormat(err))
	case err != nil, mark.File != 0 && mark.File != 1:
		fmt.Fprintln(d.out, "last_sync unknown")
	default:
		fmt.Fprintf(d.out, "last_sync volume=%016x sequence=%d file=%s end=%d\n", mark.Volume, mark.Sequence, layout.JournalFiles[mark.File], mark.End)
	}
	return nil
}

// noteMembership says, once for each log, that its segments may not be all that it holds.
func (d *dumper) noteMembership(dir string) {
	dir = filepath.Clean(dir)
	if d.noted[dir] {
		return
	}
	d.noted[dir] = true
	if m, ok := asMember(dir); ok {
		d.notef("warning: %s", m.caveat(dir))
		if m.hasLostJournal() {
			d.damaged++
		}
	}
}
