package host

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/aside"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// OwnNames are those of the coordinator's logs, which lie beside the catalog's.
var OwnNames = [...]string{"offsets", "transactions"}

// The places of the two in [OwnNames].
const (
	Offsets = iota
	Transactions
)

var errNotKept = errors.New("the coordinator's logs are on other nodes")

// OwnLogs are this node's replicas of the coordinator's logs. Only Logs may be called beside
// another method.
type OwnLogs struct {
	catalog *broker.Catalog
	opts    log.Options
	current atomic.Pointer[ownLogs]
	// isKept says that the logs may have taken part since they were assigned, and isRemoved that
	// they are gone.
	isKept, isRemoved bool
}

// ownLogs has all the logs, or why it has none.
type ownLogs struct {
	logs []*log.Log
	err  error
}

// NewOwnLogs opens nothing yet.
func NewOwnLogs(catalog *broker.Catalog, opts log.Options) *OwnLogs {
	o := &OwnLogs{catalog: catalog, opts: opts}
	o.current.Store(&ownLogs{err: errNotKept})
	return o
}

// Logs returns them in the order of [OwnNames], or why they are not open.
func (o *OwnLogs) Logs() ([]*log.Log, error) {
	current := o.current.Load()
	return current.logs, current.err
}

// Create opens the logs, and makes those that are missing.
func (o *OwnLogs) Create() error { return o.open(false) }

// keep opens, reopens or removes the logs. It makes none afresh that the cluster counts on.
func (o *OwnLogs) keep(ctx context.Context, isAssigned, isSafe bool) error {
	if !isAssigned {
		o.isKept = false
		return o.Remove(ctx)
	}
	mustExist := o.isKept || isSafe
	o.isKept = true
	logs, err := o.Logs()
	if err == nil && !slices.ContainsFunc(logs, func(l *log.Log) bool { return l.Stats().Err != nil }) {
		return nil
	}
	_ = o.Close() // Closing a failed log only repeats its error.
	return o.open(mustExist)
}

func (o *OwnLogs) open(mustExist bool) error {
	o.isRemoved = false
	opts := o.opts
	opts.MustExist = mustExist
	var logs []*log.Log
	for _, name := range OwnNames {
		l, err := o.openOne(name, opts)
		if err != nil {
			o.current.Store(&ownLogs{err: err})
			return errors.Join(err, closeAll(logs))
		}
		logs = append(logs, l)
	}
	o.current.Store(&ownLogs{logs: logs})
	return nil
}

func (o *OwnLogs) openOne(name string, opts log.Options) (*log.Log, error) {
	if v := o.catalog.Volume(); v != nil {
		return v.Open(filepath.Join(layout.InternalDir, name), opts)
	}
	return log.Open(o.catalog.InternalDir(name), opts)
}

// Remove closes the logs and deletes them.
func (o *OwnLogs) Remove(ctx context.Context) error {
	if o.isRemoved {
		return nil
	}
	_ = o.Close() // Records that fail to sync are about to be removed anyway.
	o.current.Store(&ownLogs{err: errNotKept})
	for _, name := range OwnNames {
		var err error
		if v := o.catalog.Volume(); v != nil {
			err = v.Remove(ctx, filepath.Join(layout.InternalDir, name), log.Options{})
		} else {
			err = log.Remove(ctx, o.catalog.InternalDir(name), log.Options{})
		}
		if err != nil && !aside.IsAbsent(err) {
			return err
		}
	}
	o.isRemoved = true
	return nil
}

func (o *OwnLogs) renew(ctx context.Context) (setAside string, err error) {
	_ = o.Close() // It is the damage that would be reported.
	place := aside.NewPlace(o.catalog.Dir())
	for _, name := range OwnNames {
		moved, err := aside.Move(o.catalog.InternalDir(name), place)
		if err != nil {
			return "", err
		}
		if moved != "" {
			setAside = place.Path
		}
	}
	if err := o.Remove(ctx); err != nil {
		return "", err
	}
	return setAside, o.Create()
}

// Close closes the logs, if they are open.
func (o *OwnLogs) Close() error {
	logs, err := o.Logs()
	if err != nil {
		return nil //nolint:nilerr // None is open.
	}
	o.current.Store(&ownLogs{err: log.ErrClosed})
	return closeAll(logs)
}

func closeAll(logs []*log.Log) (err error) {
	for _, l := range logs {
		err = errors.Join(err, l.Close())
	}
	return err
}
