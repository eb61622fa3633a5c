package broker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// A logHome opens and removes the logs of a data directory, through its volume or
// else alone. That choice holds for the catalog's life, though a volume that fails is
// replaced. Every method but err needs [Catalog.changing].
type logHome struct {
	dir  string
	opts log.VolumeOptions
	// volume is nil if the logs are alone. It stays, closed, until it has been replaced.
	volume *log.Volume
	// shown is what callers see. It lags behind volume while the logs are being
	// reopened, so that nobody takes them for so many separate failures.
	shown atomic.Pointer[shownVolume]
}

// A shownVolume is a volume, which may be nil, and the reason why it is closed, if it is.
type shownVolume struct {
	volume  *log.Volume
	offline error
}

// start opens the volume, if that is wanted and there is room for one.
func (h *logHome) start(dir string, opts *Options, wanted bool) (err error) {
	h.dir = dir
	if opts.Volume != nil {
		h.opts = *opts.Volume
	}
	if h.opts.Logger == nil {
		h.opts.Logger = opts.logger()
	}
	if wanted {
		h.volume, err = log.OpenVolume(dir, h.opts)
	} else {
		err = h.dissolveVolume()
	}
	if vfs.IsFull(err) {
		h.opts.Logger.Warn("no room for the volume's journal, so each log syncs alone and stays open until the next start", "error", err)
		err = nil
	}
	h.show(nil)
	return err
}

// dissolveVolume makes plain logs of those that a crash has left in a volume. Each
// could be opened without that, but would read the whole journal again.
func (h *logHome) dissolveVolume() error {
	names, err := vfs.At(h.dir).List()
	if err != nil || !slices.ContainsFunc(names, layout.IsVolumeFile) {
		return nil //nolint:nilerr // Opening the catalog's log makes the directory, or says why it cannot.
	}
	v, err := log.OpenVolume(h.dir, h.opts)
	if errors.Is(err, log.ErrCorrupt) || errors.Is(err, log.ErrNewerFormat) || errors.Is(err, log.ErrLocked) {
		return err
	}
	if err == nil {
		err = v.Close()
	}
	if err != nil {
		h.opts.Logger.Warn("some logs may still need the volume that they were in", "error", err)
	}
	return nil
}

func (h *logHome) show(offline error) { h.shown.Store(&shownVolume{h.volume, offline}) }

// err returns why the volume has to be reopened, or nil.
func (h *logHome) err() error {
	switch shown := h.shown.Load(); {
	case shown.offline != nil:
		return fmt.Errorf("%w: %w", ErrOffline, shown.offline)
	case shown.volume != nil:
		return shown.volume.Stats().Err
	}
	return nil
}

// open opens the log with a name in the data directory.
func (h *logHome) open(name string, opts log.Options) (*log.Log, error) {
	if h.volume != nil {
		return h.volume.Open(name, opts)
	}
	return log.Open(filepath.Join(h.dir, name), opts)
}

// remove goes through the volume, of which a log that has failed stays a member.
func (h *logHome) remove(ctx context.Context, name string, opts log.Options) error {
	if h.volume != nil {
		return h.volume.Remove(ctx, name, opts)
	}
	return log.Remove(ctx, filepath.Join(h.dir, name), opts)
}

// close closes the volume, with the logs that are open in it.
func (h *logHome) close() error {
	if h.volume == nil {
		return nil
	}
	return h.volume.Close()
}

// replace closes a volume that has failed, and opens it again.
func (h *logHome) replace(failure error) error {
	h.show(failure)
	_ = h.volume.Close() // Closing a failed volume only repeats its error.
	v, err := log.OpenVolume(h.dir, h.opts)
	if err != nil {
		h.show(err)
		return err
	}
	h.volume = v
	return nil
}

// Volume returns the volume that the catalog's logs are in, or nil if they are alone.
// The caller may use [log.Volume.Commit], and open logs of its own in it with names
// below "strake-internal/". It must not close the volume.
//
// [Catalog.Recover] and [Catalog.Reopen] replace a volume whose journal has failed, which
// closes all its logs. So ask for the volume at each use.
func (c *Catalog) Volume() *log.Volume { return c.home.shown.Load().volume }

// reopenVolume replaces the volume if it has failed, and opens the replicas in the new
// one. It leaves the catalog's own log closed.
func (c *Catalog) reopenVolume() (replaced bool, err error) {
	failure := c.home.err()
	if failure == nil {
		return false, nil
	}
	if !errors.Is(failure, ErrOffline) { // or else an earlier attempt has done this
		for _, e := range c.entries() {
			c.publish(e.Name, e.allOffline(failure))
		}
	}
	if err := c.home.replace(failure); err != nil {
		return false, fmt.Errorf("reopen the volume: %w", err)
	}
	c.openReplicas(c.checkOwned)
	c.home.show(nil)
	return true, nil
}
