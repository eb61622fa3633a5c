package tier

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"path"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// DirStore is a Store in the directory that it names.
type DirStore string

func (s DirStore) locate(ctx context.Context, name string) (dir vfs.Dir, file string, err error) {
	if !filepath.IsLocal(name) {
		return dir, "", fmt.Errorf("%q is not a name inside the store", name)
	}
	return vfs.At(filepath.Join(string(s), path.Dir(name))), path.Base(name), ctx.Err()
}

// Put implements Store.
func (s DirStore) Put(ctx context.Context, name string, data io.Reader, size int64) error {
	return s.put(ctx, name, data, size, vfs.FS.Rename)
}

// PutIfAbsent implements log.ConditionalStore.
func (s DirStore) PutIfAbsent(ctx context.Context, name string, data io.Reader, size int64) error {
	return s.put(ctx, name, data, size, vfs.FS.RenameNew)
}

func (s DirStore) put(ctx context.Context, name string, data io.Reader, size int64, rename func(fs vfs.FS, from, to string) error) error {
	dir, file, err := s.locate(ctx, name)
	if err != nil {
		return err
	}
	if err := checkpoint.CheckNewDir(dir, false); err != nil {
		return err
	}
	if err := dir.Make(); err != nil {
		return err
	}
	// Two logs may put one name at once.
	temporary := fmt.Sprintf("%s.%08x%s", file, rand.Uint32(), layout.Temp)
	err = dir.WriteWith(temporary, func(w io.Writer) error {
		_, err := io.CopyN(w, cancellable{ctx, data}, size)
		return err
	})
	if err != nil {
		return err
	}
	if err := rename(dir.FS, dir.Join(temporary), dir.Join(file)); err != nil {
		_ = dir.Remove(temporary) // or else a sweep does
		return err
	}
	return dir.Sync()
}

// Get implements Store.
func (s DirStore) Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error) {
	dir, name, err := s.locate(ctx, name)
	if err != nil {
		return nil, err
	}
	file, err := dir.Open(name, vfs.Read)
	if err != nil {
		return nil, err
	}
	if length < 0 {
		length = math.MaxInt64 - position
	}
	return struct {
		io.Reader
		io.Closer
	}{cancellable{ctx, io.NewSectionReader(file, position, length)}, file}, nil
}

// List implements Store. It shows what an interrupted Put has left too, so that
// a sweep deletes it.
func (s DirStore) List(ctx context.Context, folder string) ([]string, error) {
	dir, _, err := s.locate(ctx, folder+"/any")
	if err != nil {
		return nil, err
	}
	names, err := dir.List()
	if err == nil && len(names) == 0 {
		_ = dir.Sync() // the Delete of the last may have been killed before it could
	}
	return slices.DeleteFunc(names, func(name string) bool {
		info, err := dir.Stat(name)
		return err == nil && info.IsDir
	}), vfs.IgnoreMissing(err)
}

// Delete implements Store.
func (s DirStore) Delete(ctx context.Context, name string) error {
	dir, file, err := s.locate(ctx, name)
	if err == nil {
		err = dir.Remove(file)
	}
	if err == nil {
		err = dir.Sync()
	}
	if err == nil && filepath.Base(dir.Path) == claimsFolder {
		_ = dir.FS.Remove(dir.Path) // which takes it only once it is empty
	}
	return vfs.IgnoreMissing(err)
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (r cancellable) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
