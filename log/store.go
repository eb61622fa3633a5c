package log

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"time"

	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/tier"
)

// Tier has [Log.Clean] copy sealed segments below the last stable offset to an
// object store, from which they are read once they have left the local disk.
// [Options.Retention] then limits the whole log, and Local its local part.
type Tier struct {
	// URL names the store, as "file:///path" or whatever Open takes. It must hold
	// no secret: the log remembers it, and stays tiered without it.
	URL string
	// Name is the log's folder in the store, by default its directory's name. The
	// log remembers that too. A folder has one owner, so give each replica its own.
	// Any other log that tiers to it gets [ErrNotOwner].
	Name string
	// Open opens the store at a URL, on first use and from any goroutine. The log
	// never closes the store. The default is [OpenDirStore].
	Open func(url string) (Store, error)
	// Local removes local segments that have been copied. The zero value keeps them.
	Local Retention

	// CacheBytes bounds the remote data kept in memory: 32 MiB by default.
	CacheBytes int64
	// Timeout bounds a request, with a second more for each MiB: 30 seconds by default.
	Timeout time.Duration
	// Backoff is the wait before a failed copy is tried again, doubled for each of
	// three retries: 200 ms by default.
	Backoff time.Duration
}

// A Store holds objects by name, such as "folder/name". Its methods may be
// called concurrently, and must return once their context is done.
type Store interface {
	// Put durably creates or replaces an object, all at once, with size bytes.
	// It must not use data once it has returned.
	Put(ctx context.Context, name string, data io.Reader, size int64) error
	// Get reads length bytes from position on, or all if length is negative. The
	// error for a missing object matches [io/fs.ErrNotExist].
	Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error)
	// List returns the objects directly in a folder, without the folder's name, in
	// any order. A folder that does not exist is empty.
	List(ctx context.Context, folder string) ([]string, error)
	// Delete removes an object, if it exists.
	Delete(ctx context.Context, name string) error
}

// A ConditionalStore can create an object only if none has its name. Of two logs
// that claim a folder at once, exactly one then gets it. With a plain [Store] the
// folder is as safe, but both may be refused and have to try again.
type ConditionalStore interface {
	Store
	// PutIfAbsent is Put, unless the object exists: then it changes nothing, and
	// its error matches [io/fs.ErrExist]. If the store turns out not to honour the
	// condition, it stores nothing, and its error matches [errors.ErrUnsupported].
	PutIfAbsent(ctx context.Context, name string, data io.Reader, size int64) error
}

// OpenDirStore opens a directory as a store, given a URL such as
// "file:///mnt/archive". It is created on the first Put.
func OpenDirStore(rawURL string) (Store, error) {
	u, err := url.Parse(rawURL)
	switch {
	case err != nil:
		return nil, err
	case u.Scheme != "file":
		return nil, fmt.Errorf("%s is not a file:// URL, and any other needs Tier.Open", rawURL)
	case u.Host != "" && u.Host != "localhost" || !filepath.IsAbs(u.Path):
		return nil, fmt.Errorf("%s does not name an absolute path, as file:///mnt/archive does", rawURL)
	}
	return tier.DirStore(u.Path), nil
}

func (t *Tier) check() error {
	if t.URL == "" {
		return nil
	}
	switch u, err := url.Parse(t.URL); {
	case err != nil || u.Scheme == "":
		return errors.New("Tier.URL is not a URL such as file:///mnt/archive")
	case u.User != nil || u.RawQuery != "":
		return errors.New("Tier.URL is stored with the log, so it may have no user, password or query")
	case len(t.URL)+max(len(t.Name), 255) > state.MaxStoreBytes:
		return fmt.Errorf("Tier.URL and Tier.Name exceed %d bytes", state.MaxStoreBytes)
	case t.Name != "" && !filepath.IsLocal(t.Name):
		return fmt.Errorf("Tier.Name %q leaves the store", t.Name)
	}
	return nil
}
