package journal

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// An Overlay shows a reader a log's directory as a replay would leave it, and changes
// nothing. It is safe for concurrent use, and for reading only.
type Overlay struct {
	vfs.FS
	dir vfs.Dir
	// salvage goes on without what is damaged or lost, as a repair would.
	salvage bool
	patches atomic.Pointer[map[string]patch] // by path
}

// A patch is the writes that a segment's file lacks. They ascend, and so do their ends.
type patch []journalfile.Entry

func endOf(e *journalfile.Entry) int64 { return e.Position + int64(len(e.Data)) }

func (p patch) size() int64 { return endOf(&p[len(p)-1]) }

// NewOverlay returns one that shows dir as it is, until the first Update.
func NewOverlay(dir vfs.Dir, salvage bool) *Overlay {
	o := &Overlay{FS: dir.FS, dir: dir, salvage: salvage}
	o.patches.Store(new(map[string]patch))
	return o
}

// Update reads what the journal has for the log, and changes its superblock as a replay
// would. The warnings are of what it has gone on without.
func (o *Overlay) Update(s *state.Superblock) (warnings []error, err error) {
	var entries []journalfile.Entry
	if s.Membership.Volume != 0 {
		entries, err = readEntries(o.dir, s.Membership)
	}
	if o.salvage && errors.Is(err, segment.ErrCorrupt) {
		warnings, err = []error{GivenUp(err, "")}, nil
	}
	if err != nil {
		return nil, err
	}
	writes, _ := needed(entries, s)
	noteReplayed(s, writes)
	patches := make(map[string]patch)
	for _, e := range writes {
		path := o.dir.Join(layout.Name(e.Base, layout.Log))
		if p := patches[path]; len(p) == 0 || endOf(&e) > p.size() { // or else it has come before
			e.Data = slices.Clone(e.Data) // lest it keep the whole file in memory
			patches[path] = append(p, e)
		}
	}
	o.patches.Store(&patches)
	return warnings, nil
}

// readEntries returns what it could read, even beside damage.
func readEntries(dir vfs.Dir, m state.Membership) ([]journalfile.Entry, error) {
	volume, err := Locate(dir, m.Volume)
	if err != nil {
		return nil, err
	}
	// The entries that a running volume writes are in the segments first. It is asked
	// before the rest, since by then it has set aside what it could not replay.
	found := new(reading)
	running, err := state.VolumeRuns(volume)
	if err == nil && !running {
		found, err = read(volume)
	}
	if err != nil {
		return nil, err
	}
	entries, err := journalfile.ReadSetAside(volume, layout.SetAsideFile(m.Incarnation))
	if len(found.damage) > 0 {
		err = found.damage[0]
	}
	return append(entries, found.byLog[m.Incarnation]...), newer(err)
}

// A reading is the journal of a volume that is not running.
type reading struct {
	byLog  map[int64][]journalfile.Entry
	damage []*segment.CorruptionError
}

// A stamp changes whenever a volume's files do.
type stamp struct {
	path    string
	files   [3]vfs.Info
	headers [2]journalfile.Header
}

// lastReading spares a command that goes through all of a volume's logs from reading the
// journal for each. The garbage collector may take it.
var lastReading struct {
	sync.Mutex
	stamp   stamp
	reading weak.Pointer[reading]
}

func read(volume vfs.Dir) (*reading, error) {
	now := stamp{path: volume.Path}
	// Reading reports whatever keeps these from being had.
	now.files[len(layout.JournalFiles)], _ = volume.Stat(layout.VolumeFile)
	for i, name := range layout.JournalFiles {
		now.files[i], _ = volume.Stat(name)
		now.headers[i], _ = journalfile.ReadHeader(volume, name)
	}
	lastReading.Lock()
	defer lastReading.Unlock()
	if r := lastReading.reading.Value(); r != nil && lastReading.stamp == now {
		return r, nil
	}
	found, err := journalfile.Read(volume)
	if err != nil {
		return nil, newer(err)
	}
	r := &reading{journalfile.ByLog(found.Frames), found.Damage}
	// A small journal is read again, since a file's time is too coarse to show every change.
	const worthKeeping = 4 << 20
	if len(r.damage) == 0 && now.files[0].Size+now.files[1].Size >= worthKeeping {
		lastReading.stamp, lastReading.reading = now, weak.Make(r)
	}
	return r, nil
}

// Open implements vfs.FS.
func (o *Overlay) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := o.FS.Open(path, mode)
	p := (*o.patches.Load())[path]
	if p == nil || vfs.IgnoreMissing(err) != nil {
		return file, err
	}
	return &patchedFile{File: file, patch: p}, nil
}

// Stat implements vfs.FS.
func (o *Overlay) Stat(path string) (vfs.Info, error) {
	info, err := o.FS.Stat(path)
	if p := (*o.patches.Load())[path]; p != nil {
		return p.describe(info, err)
	}
	return info, err
}

func (p patch) describe(info vfs.Info, err error) (vfs.Info, error) {
	if errors.Is(err, fs.ErrNotExist) {
		const noFilesID = 1<<64 - 1
		info, err = vfs.Info{ID: noFilesID}, nil
	}
	info.Size = max(info.Size, p.size())
	return info, err
}

// List implements vfs.FS.
func (o *Overlay) List(dir string) ([]string, error) {
	names, err := o.FS.List(dir)
	patches := *o.patches.Load()
	if err != nil || dir != o.dir.Path || len(patches) == 0 {
		return names, err
	}
	for path := range maps.Keys(patches) {
		names = append(names, filepath.Base(path))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// A patchedFile has only the methods that a read-only log uses on a segment.
type patchedFile struct {
	vfs.File // nil if the file is missing
	patch    patch
}

func (f *patchedFile) Stat() (vfs.Info, error) {
	if f.File == nil {
		return f.patch.describe(vfs.Info{}, fs.ErrNotExist)
	}
	return f.patch.describe(f.File.Stat())
}

func (f *patchedFile) ReadAt(p []byte, position int64) (n int, err error) {
	if f.File != nil {
		if n, err = f.File.ReadAt(p, position); err != nil && !errors.Is(err, io.EOF) {
			return n, err
		}
	}
	clear(p[n:])
	end := position + int64(len(p))
	first := sort.Search(len(f.patch), func(i int) bool { return endOf(&f.patch[i]) > position })
	for _, e := range f.patch[first:] {
		if e.Position >= end {
			break
		}
		from := max(e.Position, position)
		copy(p[from-position:], e.Data[from-e.Position:])
	}
	if n = max(n, int(min(f.patch.size(), end)-position)); n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *patchedFile) SendTo(w io.Writer, position, n int64) (int64, error) {
	return vfs.CopyTo(w, f, position, n)
}

func (f *patchedFile) Close() error {
	if f.File == nil {
		return nil
	}
	return f.File.Close()
}
