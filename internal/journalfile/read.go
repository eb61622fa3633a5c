package journalfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// A Journal is what the two files of a volume hold together.
type Journal struct {
	// Volume is 0 if the directory has no journal, or nothing intact that names it.
	Volume int64
	Closed bool
	// Frames are the intact ones that are still needed, in order.
	Frames []Placed
	// Last is the greatest sequence number that is known to have been used.
	Last int64
	// Damage places what had been synced and cannot be read. A torn end is none.
	Damage []*segment.CorruptionError
}

// Placed is a frame, and the index in layout.JournalFiles of its file.
type Placed struct {
	Frame
	File int
}

// Read reads the journal of a volume that is not running. Its error matches
// errors.ErrUnsupported if a file has a newer version.
func Read(dir vfs.Dir) (*Journal, error) {
	mark, err := readMark(dir)
	if err != nil {
		return nil, err
	}
	j := &Journal{Closed: true}
	var checkpointed int64
	var missing []string
	for i, name := range layout.JournalFiles {
		file, err := readFile(dir, name)
		damage, damaged := errors.AsType[*segment.CorruptionError](err)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, name)
		case damaged:
			j.Damage = append(j.Damage, damage)
		case err != nil:
			return nil, err
		case !j.adopt(file.Header):
			j.Damage = append(j.Damage, damageAt(dir.Join(name), 0, 0, "it belongs to another volume than "+layout.JournalFiles[0]))
			continue
		}
		checkpointed = max(checkpointed, file.Checkpointed)
		for _, frame := range file.Frames {
			j.Frames = append(j.Frames, Placed{frame, i})
		}
	}
	if j.Volume == 0 && len(j.Damage) > 0 {
		j.Volume = mark.Volume
	}
	j.Frames = slices.DeleteFunc(j.Frames, func(f Placed) bool { return f.Sequence <= checkpointed })
	slices.SortStableFunc(j.Frames, func(a, b Placed) int { return cmp.Compare(a.Sequence, b.Sequence) })
	// A file that is alone and closed is what a crash leaves of making a journal.
	if len(missing) > 0 && j.Closed && len(j.Frames)+len(j.Damage) == 0 {
		return &Journal{Closed: true}, nil
	}
	for _, name := range missing {
		j.Damage = append(j.Damage, damageAt(dir.Join(name), 0, 0, "the volume has lost this file of its journal"))
	}
	if mark.Volume != j.Volume {
		mark = Mark{}
	}
	j.findGaps(dir, checkpointed, mark)
	j.Closed = j.Closed && len(j.Frames)+len(j.Damage) == 0
	return j, nil
}

// findGaps notes the frames that are missing, though a later frame or the mark proves
// that they were synced. It also sets Last.
func (j *Journal) findGaps(dir vfs.Dir, checkpointed int64, mark Mark) {
	explained := len(j.Damage) > 0 // by the loss of a whole file
	before := Placed{Frame{Sequence: checkpointed}, -1}
	afterMark := Placed{Frame{Sequence: mark.Sequence + 1, Position: mark.End}, int(mark.File)}
	for _, f := range append(slices.Clip(j.Frames), afterMark) {
		if f.Sequence > before.Sequence+1 && !explained {
			j.Damage = append(j.Damage, gapBetween(dir, before, f))
		}
		j.Last = max(before.Sequence, f.Sequence-1)
		before = f
	}
}

func gapBetween(dir vfs.Dir, before, after Placed) *segment.CorruptionError {
	file, position, length := after.File, int64(HeaderSize), after.Position-HeaderSize
	switch {
	case before.File == after.File:
		position, length = before.End, max(after.Position-before.End, 0)
	case length > 0: // the gap begins the file
	case before.File >= 0: // it ends the other
		file, position, length = before.File, before.End, 0
	default:
		file, length = 1-after.File, 0
	}
	reason := fmt.Sprintf("frames %d to %d of the journal were synced, and cannot be read", before.Sequence+1, after.Sequence-1)
	return damageAt(dir.Join(layout.JournalFiles[file]), position, length, reason)
}

func damageAt(path string, position, length int64, reason string) *segment.CorruptionError {
	return &segment.CorruptionError{Path: path, Position: position, Length: length, Offset: -1, EndOffset: -1, Reason: reason}
}

func readFile(dir vfs.Dir, name string) (File, error) {
	data, err := dir.ReadFile(name)
	if err != nil {
		return File{}, err
	}
	file, err := Parse(data)
	return file, headerError(dir.Join(name), err)
}

func headerError(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("%s: %w", path, err)
	}
	return damageAt(path, 0, 0, "the journal's header is damaged: "+err.Error())
}

// ParseMark reads the bytes of layout.VolumeFile. Its errors are those of [Parse].
func ParseMark(data []byte) (mark Mark, err error) {
	err = parseBlock(data, &mark)
	return mark, err
}

// readMark takes a damaged mark for none, which is what a power loss may leave too.
func readMark(dir vfs.Dir) (mark Mark, err error) {
	data, err := dir.ReadFile(layout.VolumeFile)
	if err != nil {
		return Mark{}, vfs.IgnoreMissing(err)
	}
	mark, err = ParseMark(data)
	if errors.Is(err, errors.ErrUnsupported) {
		return Mark{}, headerError(dir.Join(layout.VolumeFile), err)
	}
	if err != nil || mark.File != 0 && mark.File != 1 {
		mark = Mark{}
	}
	return mark, nil
}

// ReadHeader reads no more of a file than its header.
func ReadHeader(dir vfs.Dir, name string) (header Header, err error) {
	file, err := dir.Open(name, vfs.Read)
	if err != nil {
		return header, err
	}
	defer file.Close()
	data := make([]byte, HeaderSize)
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return header, err
	}
	err = parseBlock(data[:n], &header)
	return header, headerError(dir.Join(name), err)
}

// Identify returns the id that Read would, as far as the headers tell, or 0 if the directory
// has no journal. Its error is that of a header which it has had to do without.
func Identify(dir vfs.Dir) (volume int64, err error) {
	j := Journal{Closed: true}
	for _, name := range layout.JournalFiles {
		if header, headerErr := ReadHeader(dir, name); headerErr == nil {
			j.adopt(header)
		} else {
			err = cmp.Or(err, vfs.IgnoreMissing(headerErr))
		}
	}
	return j.Volume, err
}

// adopt reports false for a header of another journal than the one before it.
func (j *Journal) adopt(h Header) bool {
	if j.Volume != 0 && h.Volume != j.Volume {
		return false
	}
	j.Volume, j.Closed = h.Volume, j.Closed && h.Closed
	return true
}

// ReadSetAside returns the entries in a file that [Format] has made. A missing one
// has none.
func ReadSetAside(dir vfs.Dir, name string) ([]Entry, error) {
	file, err := readFile(dir, name)
	if err != nil {
		return nil, vfs.IgnoreMissing(err)
	}
	if len(file.Frames) != 1 {
		return nil, damageAt(dir.Join(name), HeaderSize, 0, "the entries that were set aside cannot be read")
	}
	return slices.Collect(file.Frames[0].Entries()), nil
}

// ByLog returns the entries of each log that has not left, in order.
func ByLog(frames []Placed) map[int64][]Entry {
	logs := make(map[int64][]Entry)
	for _, frame := range frames {
		for e := range frame.Entries() {
			if e.Kind == Leave {
				delete(logs, e.Log)
			} else {
				logs[e.Log] = append(logs[e.Log], e)
			}
		}
	}
	return logs
}
