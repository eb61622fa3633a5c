package journal

import (
	"slices"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
)

// A local transaction has no coordinator, so the marker of a commit across logs has a tag in
// the place of that one's epoch. By it a backup tells the commits before its cut from those after.
const (
	// LateTag is that of a marker which was owed, and so does not know its decision's frame.
	LateTag  = 1
	firstTag = 2
	tagCount = 1 << 30
)

// Tag returns that of the decisions in a frame.
func Tag(frame int64) int32 { return int32(firstTag + frame%tagCount) }

// IsTagged reports whether a marker's coordinator epoch comes from Tag.
func IsTagged(epoch int32) bool { return epoch >= firstTag }

// IsAfter reports whether a tag is that of a later frame than one which is not far from it.
func IsAfter(tag int32, frame int64) bool {
	ahead := (int64(tag) - int64(Tag(frame)) + tagCount) % tagCount
	return ahead > 0 && ahead < tagCount/2
}

// A Watch tells another process how far a volume's journal has come. It changes nothing.
type Watch struct {
	dir    vfs.Dir
	volume int64
	// floor is a frame that had been written, which the mark may lag after a power loss.
	floor int64
}

// NewWatch returns one for the volume in dir.
func NewWatch(dir vfs.Dir) (*Watch, error) {
	w := &Watch{dir: dir}
	if running, err := state.VolumeRuns(dir); err != nil {
		return nil, err
	} else if !running {
		found, err := journalfile.Read(dir)
		if err != nil {
			return nil, newer(err)
		}
		w.volume, w.floor = found.Volume, found.Last
		return w, nil
	}
	for _, name := range layout.JournalFiles {
		if header, err := journalfile.ReadHeader(dir, name); err == nil { // the other may be in the writing
			w.volume, w.floor = header.Volume, max(w.floor, header.Checkpointed)
		}
	}
	return w, nil
}

// LastFrame returns a frame after which no decision has been acted on yet.
func (w *Watch) LastFrame() (int64, error) {
	const attempts = 100 // a read can see half of a write
	for range attempts {
		data, err := w.dir.ReadFile(layout.VolumeFile)
		if len(data) == 0 {
			return w.floor, vfs.IgnoreMissing(err)
		}
		if mark, err := journalfile.ParseMark(data); err == nil && (mark.Volume == w.volume || w.volume == 0) {
			return max(mark.Sequence, w.floor), nil
		}
	}
	return w.floor, nil
}

// Decisions returns the commit entries up to a frame, by incarnation. Those that it lacks had
// their markers written before it returned.
func (w *Watch) Decisions(frame int64) (map[int64][]journalfile.Entry, error) {
	// What looks like damage in a running volume is a checkpoint. Any other stops its logs.
	found, err := journalfile.Read(w.dir)
	if err != nil {
		return nil, newer(err)
	}
	decisions := make(map[int64][]journalfile.Entry)
	keep := func(e journalfile.Entry) {
		if e.Kind == journalfile.Commit {
			decisions[e.Log] = append(decisions[e.Log], e)
		}
	}
	for _, f := range slices.DeleteFunc(found.Frames, func(f journalfile.Placed) bool { return f.Sequence > frame }) {
		for e := range f.Entries() {
			keep(e)
		}
	}
	ids, err := setAsideLogs(w.dir)
	for _, id := range ids {
		entries, _ := journalfile.ReadSetAside(w.dir, layout.SetAsideFile(id)) // opening that log reports it
		for _, e := range entries {
			keep(e)
		}
	}
	return decisions, err
}
