package journal

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sort"
	"sync/atomic"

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
	decided atomic.Pointer[[]int64]
	cursors atomic.Pointer[map[int64][]byte] // the journal's slots, by position
}

// A patch is the writes that a segment's file lacks. They ascend, and so do their ends.
type patch []journalfile.Entry

func endOf(e *journalfile.Entry) int64 { return e.Position + int64(len(e.Data)) }

func (p patch) size() int64 { return endOf(&p[len(p)-1]) }

// NewOverlay returns one that shows dir as it is, until the first Update.
func NewOverlay(dir vfs.Dir, salvage bool) *Overlay {
	o := &Overlay{FS: dir.FS, dir: dir, salvage: salvage}
	o.patches.Store(new(map[string]patch))
	o.decided.Store(new([]int64))
	o.cursors.Store(new(map[int64][]byte))
	return o
}

// Decided returns the transactions that recovery would commit if they are open.
func (o *Overlay) Decided() []int64 { return *o.decided.Load() }

// Update reads what the journal has for the log, and changes its superblock as a replay
// would. The warnings are of what it has gone on without.
func (o *Overlay) Update(s *state.Superblock) (warnings []error, err error) {
	var entries []journalfile.Entry
	var volume vfs.Dir
	if s.Membership.Volume != 0 {
		if volume, err = Locate(o.dir, s.Membership.Volume); err == nil {
			entries, err = readEntries(volume, s.Membership)
		}
	}
	if o.salvage && errors.Is(err, segment.ErrCorrupt) {
		warnings, err = []error{GivenUp(err, "")}, nil
	}
	if err != nil {
		return nil, err
	}
	writes, decided := needed(entries, s)
	o.decided.Store(&decided)
	if len(writes) > 0 && isOriginal(volume, o.dir, s.Membership) {
		noteReplayed(s, writes)
	}
	patches := make(map[string]patch)
	for _, e := range writes {
		path := o.dir.Join(layout.Name(e.Base, layout.Log))
		if p := patches[path]; len(p) == 0 || endOf(&e) > p.size() { // or else it has come before
			e.Data = slices.Clone(e.Data) // lest it keep the whole file in memory
			patches[path] = append(p, e)
		}
	}
	o.patches.Store(&patches)
	o.cursors.Store(new(cursorSlots(entries)))
	return warnings, nil
}

// Open implements vfs.FS.
func (o *Overlay) Open(path string, mode vfs.Mode) (vfs.File, error) {
	p, err := o.patchFor(path, mode)
	if err != nil {
		return nil, err
	}
	file, err := o.FS.Open(path, mode)
	if p == nil || vfs.IgnoreMissing(err) != nil {
		return file, err
	}
	return &patchedFile{File: file, patch: p}, nil
}

// patchFor returns nil if the file is right as it is. That of the cursors is overwritten in place,
// and so may have overtaken the journal at any time.
func (o *Overlay) patchFor(path string, mode vfs.Mode) (patch, error) {
	slots := *o.cursors.Load()
	if len(slots) == 0 || mode != vfs.Read || path != o.dir.Join(layout.CursorsFile) {
		return (*o.patches.Load())[path], nil
	}
	data, err := o.dir.ReadFile(layout.CursorsFile)
	if err != nil || !state.PatchCursors(data, slots) {
		return nil, err
	}
	return patch{{Data: data}}, nil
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
