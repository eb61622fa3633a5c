// Package tier keeps copies of a log's segments in an object store.
//
// A log has one folder there. It holds an object that says whose it is, and for
// each segment a set of objects named after its base and fingerprint. The
// summary is put last and deleted first: a copy counts only while that exists.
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

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/segment"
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

// A Folder is one log's part of a store. It is safe for concurrent use.
type Folder struct {
	Store     Store
	URL, Name string
	// Timeout is for one request, with a second more for each MiB.
	Timeout time.Duration
	// Backoff is the wait before the first retry of a change, and doubles.
	Backoff time.Duration
}

const (
	attempts    = 4
	labelObject = "strake-log"
)

func (f *Folder) object(name string) string { return f.Name + "/" + name }

func (f *Folder) url(name string) string {
	return strings.TrimSuffix(f.URL, "/") + "/" + f.object(name)
}

func objectName(s *segment.Summary, extension string) string {
	return layout.Name(s.Base, fmt.Sprintf("-%016x%s", s.Fingerprint(), extension))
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

func (f *Folder) retry(ctx context.Context, do func() error) error {
	for attempt := 1; ; attempt++ {
		err := do()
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
	err = f.retry(ctx, func() error {
		return f.request(ctx, "read", name, 0, func(ctx context.Context) error {
			body, err := f.Store.Get(ctx, f.object(name), 0, -1)
			if err == nil {
				defer body.Close()
				data, err = io.ReadAll(io.LimitReader(body, largest))
			}
			if errors.Is(err, fs.ErrNotExist) {
				data, err = nil, nil
			}
			return err
		})
	})
	return data, err
}

// put stores an object, and reads it back to compare.
func (f *Folder) put(ctx context.Context, name string, source io.ReaderAt, size int64) error {
	return f.retry(ctx, func() error {
		return f.request(ctx, "write", name, 2*size, func(ctx context.Context) error {
			if err := f.Store.Put(ctx, f.object(name), io.NewSectionReader(source, 0, size), size); err != nil {
				return err
			}
			body, err := f.Store.Get(ctx, f.object(name), 0, -1)
			if err != nil {
				return err
			}
			defer body.Close()
			check := &comparer{source: source, size: size}
			if _, err = io.Copy(check, body); err == nil && check.position != size {
				err = fmt.Errorf("%d of %d bytes came back", check.position, size)
			}
			return err
		})
	})
}

func (f *Folder) putBytes(ctx context.Context, name string, data []byte) error {
	return f.put(ctx, name, bytes.NewReader(data), int64(len(data)))
}

// A comparer takes only the bytes of its source.
type comparer struct {
	source         io.ReaderAt
	position, size int64
	buffer         []byte
}

func (c *comparer) Write(p []byte) (int, error) {
	if c.position+int64(len(p)) > c.size {
		return 0, fmt.Errorf("more than %d bytes came back", c.size)
	}
	c.buffer = slices.Grow(c.buffer[:0], len(p))[:len(p)]
	if n, err := c.source.ReadAt(c.buffer, c.position); n < len(p) {
		return 0, err
	}
	if !bytes.Equal(c.buffer, p) {
		return 0, fmt.Errorf("other bytes came back after byte %d", c.position)
	}
	c.position += int64(len(p))
	return len(p), nil
}

// Upload copies a segment's data, and its other files by extension.
func (f *Folder) Upload(ctx context.Context, s *segment.Summary, data io.ReaderAt, others map[string][]byte) error {
	if err := f.put(ctx, objectName(s, layout.Log), data, s.Size); err != nil {
		return err
	}
	for _, extension := range [...]string{layout.Index, layout.TimeIndex, layout.TxnIndex, layout.Snapshot, layout.Window, layout.Epochs} {
		if contents := others[extension]; len(contents) > 0 {
			if err := f.putBytes(ctx, objectName(s, extension), contents); err != nil {
				return err
			}
		}
	}
	encoded, _ := s.AppendBinary(nil) // it cannot fail
	return f.putBytes(ctx, objectName(s, layout.Summary), encoded)
}

// Download returns one of the other files of a copy, or nil if it has none.
func (f *Folder) Download(ctx context.Context, s *segment.Summary, extension string) ([]byte, error) {
	return f.readAll(ctx, objectName(s, extension))
}

func (f *Folder) list(ctx context.Context) (names []string, err error) {
	err = f.retry(ctx, func() error {
		return f.request(ctx, "list", "", 0, func(ctx context.Context) (err error) {
			names, err = f.Store.List(ctx, f.Name)
			return err
		})
	})
	slices.Sort(names)
	return names, err
}

// Summaries returns those of the complete copies, by base.
func (f *Folder) Summaries(ctx context.Context) ([]segment.Summary, error) {
	names, err := f.list(ctx)
	if err != nil {
		return nil, err
	}
	var summaries []segment.Summary
	for _, name := range names {
		if !strings.HasSuffix(name, layout.Summary) {
			continue
		}
		data, err := f.readAll(ctx, name)
		if err != nil {
			return nil, err
		}
		var s segment.Summary
		switch err := s.UnmarshalBinary(data); {
		case errors.Is(err, errors.ErrUnsupported):
			return nil, fmt.Errorf("%s: %w: %w", f.url(name), state.ErrNewer, err)
		case err == nil:
			summaries = append(summaries, s)
		case data != nil:
			return nil, fmt.Errorf("%w: %s: %w", ErrStore, f.url(name), err)
		}
	}
	return summaries, nil
}

// Sweep deletes every copy but those to keep. Whenever it stops, what is left
// has no hole: it deletes from both ends inwards.
func (f *Folder) Sweep(ctx context.Context, keep []segment.Summary) error {
	names, err := f.list(ctx)
	if err != nil {
		return err
	}
	kept := make(map[string]bool, len(keep))
	for i := range keep {
		kept[objectName(&keep[i], "")] = true
	}
	var early, late, rest []string
	for _, name := range names {
		base, _, numbered := layout.Parse(name)
		stem, _, _ := strings.Cut(name, ".")
		switch {
		case !numbered || kept[stem]:
		case !strings.HasSuffix(name, layout.Summary):
			rest = append(rest, name)
		case len(keep) > 0 && base < keep[0].Base:
			early = append(early, name)
		default:
			late = append(late, name)
		}
	}
	slices.Reverse(late)
	for _, name := range slices.Concat(late, early, rest) {
		if err := f.delete(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (f *Folder) delete(ctx context.Context, name string) error {
	return f.retry(ctx, func() error {
		return f.request(ctx, "delete", name, 0, func(ctx context.Context) error { return f.Store.Delete(ctx, f.object(name)) })
	})
}

// Erase deletes all that the log has in the store.
func (f *Folder) Erase(ctx context.Context) error {
	if err := f.Sweep(ctx, nil); err != nil {
		return err
	}
	return f.delete(ctx, labelObject)
}
