package tier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"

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
	dir, file, err := s.locate(ctx, name)
	if err == nil {
		err = dir.Make()
	}
	if err != nil {
		return err
	}
	err = dir.WriteWith(file+vfs.TempSuffix, func(w io.Writer) error {
		_, err := io.CopyN(w, cancellable{ctx, data}, size)
		return err
	})
	if err == nil {
		err = dir.Rename(file+vfs.TempSuffix, file)
	}
	if err != nil {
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
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool {
		info, err := dir.Stat(name)
		return err == nil && info.IsDir
	}), err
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
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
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
