package staging

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// AsSwitched returns a log's directory for reading. If a backup there is ready and has not
// been switched, that is how it will be afterwards.
func AsSwitched(dir vfs.Dir) (vfs.Dir, error) {
	a, name, found := locate(dir)
	if !found {
		return dir, nil
	}
	stage := a.StageOf(name)
	planned, err := stage.Stat(layout.BackupFile)
	if err != nil {
		return dir, vfs.IgnoreMissing(err)
	}
	if ready, err := a.IsReady(); !ready {
		return dir, err
	}
	r, err := ReadRecord(stage)
	if r == nil {
		return dir, err
	}
	joined := Join(dir.FS, dir, dir, stage, r.Switch.Extend)
	dir.FS = &switchedFS{FS: dir.FS, joined: joined, dest: dir, stage: stage, planned: planned, dropped: slices.Sorted(slices.Values(r.Switch.Drop))}
	return dir, nil
}

// A switchedFS lays a stage over its destination, until the switch is done. It is for reading.
type switchedFS struct {
	vfs.FS
	joined      vfs.FS
	dest, stage vfs.Dir
	planned     vfs.Info // of the staged record
	dropped     []string // sorted
}

func (s *switchedFS) isDue() bool {
	info, err := s.stage.Stat(layout.BackupFile)
	return !errors.Is(err, fs.ErrNotExist) && (err != nil || info == s.planned)
}

func (s *switchedFS) isDropped(name string) bool {
	_, found := slices.BinarySearch(s.dropped, name)
	return found
}

// lookUp tries the stage first, since files only ever move from there.
func lookUp[T any](s *switchedFS, path string, try func(vfs.FS, string) (T, error)) (found T, err error) {
	name := filepath.Base(path)
	switch {
	case filepath.Dir(path) != s.dest.Path || !s.isDue():
		return try(s.FS, path)
	case s.isDropped(name):
		return found, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	if found, err = try(s.FS, s.stage.Join(name)); !errors.Is(err, fs.ErrNotExist) {
		return found, err
	}
	return try(s.joined, path)
}

func (s *switchedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	return lookUp(s, path, func(in vfs.FS, path string) (vfs.File, error) { return in.Open(path, mode) })
}

func (s *switchedFS) Stat(path string) (vfs.Info, error) { return lookUp(s, path, vfs.FS.Stat) }

func (s *switchedFS) List(dir string) ([]string, error) {
	if dir != s.dest.Path || !s.isDue() {
		return s.FS.List(dir)
	}
	staged, err := s.stage.List()
	if vfs.IgnoreMissing(err) != nil {
		return nil, err
	}
	placed, err := s.FS.List(dir)
	names := slices.Concat(staged, slices.DeleteFunc(placed, s.isDropped))
	slices.Sort(names)
	return slices.Compact(names), vfs.IgnoreMissing(err)
}

// A joinedFS shows one segment as the first bytes of one file, followed by those of another.
type joinedFS struct {
	vfs.FS
	path, head, rest string
	kept             int64
}

// Join shows, in the directory at, a segment that has a prefix in dest and the rest in stage.
func Join(files vfs.FS, at, dest, stage vfs.Dir, kept Prefix) vfs.FS {
	if kept.Size == 0 {
		return files
	}
	name := layout.Name(kept.Base, layout.Log)
	return &joinedFS{files, at.Join(name), dest.Join(name), stage.Join(name + Extension), kept.Size}
}

func (j *joinedFS) Stat(path string) (vfs.Info, error) {
	if path != j.path {
		return j.FS.Stat(path)
	}
	head, headErr := j.FS.Stat(j.head)
	rest, restErr := j.FS.Stat(j.rest)
	return vfs.Info{ID: head.ID, Size: j.kept + rest.Size, ModTime: rest.ModTime}, errors.Join(headErr, restErr)
}

func (j *joinedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if path != j.path {
		return j.FS.Open(path, mode)
	}
	info, err := j.Stat(path)
	if err != nil {
		return nil, err
	}
	head, err := j.FS.Open(j.head, vfs.Read)
	if err != nil {
		return nil, err
	}
	rest, err := j.FS.Open(j.rest, vfs.Read)
	if err != nil {
		return nil, errors.Join(err, head.Close())
	}
	return &joinedFile{head, rest, j.kept, info}, nil
}

// A joinedFile has only the methods that a read-only log uses on a segment.
type joinedFile struct {
	vfs.File
	rest vfs.File
	kept int64
	info vfs.Info
}

func (f *joinedFile) Stat() (vfs.Info, error) { return f.info, nil }

func (f *joinedFile) ReadAt(p []byte, position int64) (n int, err error) {
	if position < f.kept {
		if n, err = f.File.ReadAt(p[:min(int64(len(p)), f.kept-position)], position); err != nil || n == len(p) {
			return n, err
		}
	}
	more, err := f.rest.ReadAt(p[n:], position+int64(n)-f.kept)
	return n + more, err
}

func (f *joinedFile) SendTo(w io.Writer, position, n int64) (int64, error) {
	return vfs.CopyTo(w, f, position, n)
}

func (f *joinedFile) Close() error { return errors.Join(f.File.Close(), f.rest.Close()) }
