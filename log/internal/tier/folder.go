// Package tier keeps copies of a log's segments in an object store.
//
// A log has one folder there. It holds a label, the claims that say whose it is,
// and for each segment a set of objects named after its base and fingerprint. The
// summary is put last and deleted first: a copy is complete only while that exists.
package tier

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs"
)

// ErrStore wraps every error of a Store.
var ErrStore = errors.New("object store failed")

// Store is log.Store, where its methods are described.
type Store interface {
	Put(ctx context.Context, name string, data io.Reader, size int64) error
	Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error)
	List(ctx context.Context, folder string) ([]string, error)
	Delete(ctx context.Context, name string) error
}

// conditionalStore is log.ConditionalStore.
type conditionalStore interface {
	PutIfAbsent(ctx context.Context, name string, data io.Reader, size int64) error
}

// A Folder is one log's part of a store. It is safe for concurrent use.
type Folder struct {
	Store     Store
	URL, Name string
	// Timeout is for one request, with a second more for each MiB.
	Timeout time.Duration
	// Backoff is the wait before the first retry of a change, and doubles.
	Backoff time.Duration
	// CacheBytes bounds the cache through which copies are read.
	CacheBytes int64
}

const attempts = 4

func (f *Folder) object(name string) string { return f.Name + "/" + name }

func (f *Folder) url(name string) string {
	return strings.TrimSuffix(f.URL, "/") + "/" + f.object(name)
}

// request bounds the time of one request, and says what it was about.
func (f *Folder) request(ctx context.Context, verb, name string, size int64, do func(context.Context) error) error {
	bound := context.WithTimeout
	if verb == "list" {
		bound = WithPatience
	}
	bounded, cancel := bound(ctx, f.Timeout+time.Duration(size>>20)*time.Second)
	defer cancel()
	err := do(bounded)
	if errors.Is(err, context.Canceled) {
		err = cmp.Or(context.Cause(bounded), err)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	// The cause is not wrapped, lest it pass for a local error or the caller's deadline.
	return fmt.Errorf("%w: %s %s: %s", ErrStore, verb, f.url(name), err.Error())
}

// insist is request, tried again after a failure of the store.
func (f *Folder) insist(ctx context.Context, verb, name string, size int64, do func(context.Context) error) error {
	for attempt := 1; ; attempt++ {
		err := f.request(ctx, verb, name, size, do)
		if !errors.Is(err, ErrStore) || attempt == attempts {
			return err
		}
		if err := pause.For(ctx, f.Backoff<<(attempt-1)); err != nil {
			return err
		}
	}
}

// readAt's error matches [fs.ErrNotExist] only for an index, which can be rebuilt.
func (f *Folder) readAt(ctx context.Context, name string, p []byte, position int64) error {
	missing := false
	err := f.request(ctx, "read", name, int64(len(p)), func(ctx context.Context) error {
		body, err := f.Store.Get(ctx, f.object(name), position, int64(len(p)))
		if err != nil {
			missing = errors.Is(err, fs.ErrNotExist)
			return err
		}
		defer body.Close()
		if n, err := io.ReadFull(body, p); err != nil {
			return fmt.Errorf("got %d of %d bytes from %d: %w", n, len(p), position, err)
		}
		return nil
	})
	if missing && !strings.HasSuffix(name, layout.Log) {
		return errors.Join(err, fs.ErrNotExist)
	}
	return err
}

// readAll returns nil for an object that does not exist.
func (f *Folder) readAll(ctx context.Context, name string) (data []byte, err error) {
	const largest = 1 << 30
	err = f.insist(ctx, "read", name, 0, func(ctx context.Context) error {
		body, err := f.Store.Get(ctx, f.object(name), 0, -1)
		if err == nil {
			defer body.Close()
			data, err = io.ReadAll(io.LimitReader(body, largest))
		}
		if err != nil {
			data = nil
		}
		return vfs.IgnoreMissing(err)
	})
	return data, err
}

// put stores an object, and reads it back to compare.
func (f *Folder) put(ctx context.Context, name string, source io.ReaderAt, size int64) error {
	sent := xxhash.New()
	if _, err := vfs.CopyTo(sent, source, 0, size); err != nil {
		return err
	}
	return f.insist(ctx, "write", name, 2*size, func(ctx context.Context) error {
		if err := f.Store.Put(ctx, f.object(name), io.NewSectionReader(source, 0, size), size); err != nil {
			return err
		}
		body, err := f.Store.Get(ctx, f.object(name), 0, -1)
		if err != nil {
			return err
		}
		defer body.Close()
		stored := xxhash.New()
		n, err := io.Copy(stored, io.LimitReader(body, size+1))
		if err == nil && stored.Sum64() != sent.Sum64() {
			return fmt.Errorf("%d bytes came back that are not the %d sent", n, size)
		}
		return err
	})
}

func (f *Folder) putBytes(ctx context.Context, name string, data []byte) error {
	return f.put(ctx, name, bytes.NewReader(data), int64(len(data)))
}

// list returns the sorted names in the folder, or in a folder inside it.
func (f *Folder) list(ctx context.Context, inner string) (names []string, err error) {
	err = f.insist(ctx, "list", inner, 0, func(ctx context.Context) (err error) {
		names, err = f.Store.List(ctx, strings.TrimSuffix(f.object(inner), "/"))
		return err
	})
	slices.Sort(names)
	return names, err
}

// Delete deletes objects in order.
func (f *Folder) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		remove := func(ctx context.Context) error { return f.Store.Delete(ctx, f.object(name)) }
		if err := f.insist(ctx, "delete", name, 0, remove); err != nil {
			return err
		}
	}
	return nil
}
