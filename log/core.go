package log

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// core is what all the parts of an open log share.
type core struct {
	files   vfs.Dir
	dir     *segment.Dir
	options atomic.Pointer[Options]
	view    view
	remote  remote
	meters  meters
	// stopped holds the reason why the log takes no more writes.
	stopped atomic.Pointer[error]
	// behind says that a call has left work undone, and retrying that a timer will
	// call retry for it.
	behind, retrying atomic.Bool
	retry            func()
}

func newCore(path string, opts Options) (*core, error) {
	resolved, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, fmt.Errorf("%w: the directory's name is empty", ErrNotLog)
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	c := &core{files: vfs.At(path)}
	c.options.Store(resolved)
	c.dir = &segment.Dir{Path: path, IndexInterval: resolved.IndexInterval, Unmapped: opts.ReadOnly, Producers: c.producersAt}
	return c, nil
}

// producersAt returns the state of the transactions at a segment's base.
func (c *core) producersAt(ctx context.Context, base int64) (*txn.State, error) {
	now, err := c.view.snapshot()
	if err != nil {
		return nil, err
	}
	return replayProducers(ctx, c.files, now.contents, base, base)
}

// writable returns why the log takes no more writes, or nil.
func (c *core) writable() error {
	if err := c.stopped.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops all writing if cause is not nil: what is on the disk is no longer
// known, and only recovery can find out.
func (c *core) fail(cause error) error {
	if cause == nil {
		return nil
	}
	err := fmt.Errorf("%w: %w", ErrFailed, cause)
	c.stopped.CompareAndSwap(nil, &err)
	return c.writable()
}

// syncNames makes the directory's names durable.
func (c *core) syncNames() error {
	err := c.files.Sync()
	if vfs.IsUnopened(err) {
		return err
	}
	return c.fail(err)
}

func (c *core) warn(message string, err error) {
	if logger := c.options.Load().Logger; logger != nil {
		logger.Warn(message, "dir", c.files.Path, "error", err)
	}
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
