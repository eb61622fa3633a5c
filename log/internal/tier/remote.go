package tier

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// Config is what log.Tier says of the store, with Name filled in.
type Config struct {
	URL, Name        string
	Open             func(url string) (Store, error)
	CacheBytes       int64
	Timeout, Backoff time.Duration
}

// A Remote is a log's connection to its store, which it opens on first use. It is
// safe for concurrent use.
type Remote struct {
	Cache Cache

	mu     sync.Mutex // guards all below, and is held while the store is opened
	config Config
	url    string // at which store was opened
	store  Store
}

// Configure sets the options for later requests.
func (r *Remote) Configure(config Config) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.config = config
}

// Folder returns the folder that a log remembers, or else the one in its options.
// It returns nil if neither names a store.
func (r *Remote) Folder(s *state.Superblock) (*Folder, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := &r.config
	url := cmp.Or(s.StoreURL, c.URL)
	if url == "" {
		return nil, nil
	}
	if r.store == nil || r.url != url {
		store, err := c.Open(url)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrStore, err)
		}
		r.store, r.url = store, url
	}
	return &Folder{r.store, url, cmp.Or(s.StoreName, c.Name), c.Timeout, c.Backoff, c.CacheBytes}, nil
}

// copyFiles is a segment.Remote.
type copyFiles struct {
	remote *Remote
	log    *state.Superblock
	copy   *Copy
	cache  *Cache // nil to read past it
}

// Open returns a segment that is read from its copy. It keeps both pointers.
func (r *Remote) Open(dir *segment.Dir, log *state.Superblock, c *Copy) *segment.Segment {
	return dir.OpenRemote(c.Summary, &copyFiles{r, log, c, &r.Cache})
}

func (c *copyFiles) ReadAt(ctx context.Context, extension string, p []byte, position int64) error {
	folder, err := c.remote.Folder(c.log)
	if err != nil {
		return err
	}
	return folder.ReadAt(ctx, c.copy, extension, p, position, c.cache)
}

func (c *copyFiles) String() string {
	return (&Folder{URL: c.log.StoreURL, Name: c.log.StoreName}).url(objectName(c.copy, layout.Log))
}

// Check reads a copy from the store, past the cache, and returns the first thing
// that is wrong with it.
func (r *Remote) Check(ctx context.Context, dir *segment.Dir, log *state.Superblock, c *Copy) error {
	s := dir.OpenRemote(c.Summary, &copyFiles{remote: r, log: log, copy: c})
	defer s.Retire()
	if err := state.FirstDamage(ctx, s); err != nil {
		return err
	}
	if intact, err := s.IndexesIntact(ctx); err != nil {
		return err
	} else if !intact {
		return state.IndexDamage(s)
	}
	stored, err := r.Download(ctx, log, c, layout.Summary)
	if err == nil && new(segment.Summary).UnmarshalBinary(stored) != nil {
		err = fmt.Errorf("%w: the summary of %s is missing or damaged", ErrStore, s.Path())
	}
	return err
}

// Download returns one of the small files of a copy, or nil if it has none.
func (r *Remote) Download(ctx context.Context, log *state.Superblock, c *Copy, extension string) ([]byte, error) {
	folder, err := r.Folder(log)
	if err != nil {
		return nil, err
	}
	return folder.readAll(ctx, objectName(c, extension))
}
