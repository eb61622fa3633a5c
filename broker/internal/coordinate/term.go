package coordinate

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
)

// A term is the life of one pair of coordinators. Their memory agrees with their logs only while
// every write is known to have been committed, so any other outcome ends it.
type term struct {
	office *Office
	epoch  int32
	ctx    context.Context
	end    context.CancelCauseFunc
	// writing is held for reading across each write. The next term takes it to see the last one out.
	writing sync.RWMutex
	*Coordinators
}

var errDeposed = errors.New("the node no longer leads the coordinator's logs in that epoch")

// serve returns nil if the term has ended in the ordinary way.
func (o *Office) serve(ctx context.Context, logs [len(host.OwnNames)]host.Led) error {
	t := &term{office: o, epoch: logs[0].Epoch()}
	t.ctx, t.end = context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer t.end(nil)
	watching.Go(t.watch)

	err := t.begin(logs)
	if err == nil {
		o.current.Store(t.Coordinators)
		t.attend()
		o.current.Store(o.vacant)
		t.writing.Lock()
		t.writing.Unlock() //nolint:staticcheck // It waits for the writes under way.
		err = errors.Join(context.Cause(t.ctx), t.Close())
	}
	if ctx.Err() != nil || errors.Is(context.Cause(t.ctx), errDeposed) || errors.Is(err, log.ErrNotLeader) {
		return nil
	}
	return err
}

func (t *term) watch() {
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-t.office.changed:
		}
		if logs, err := t.office.Member.LeadOwn(); err != nil || logs[0].Epoch() != t.epoch {
			t.end(errDeposed)
		}
	}
}

// begin loads the logs once all in them is committed, since any of it may have been acknowledged.
func (t *term) begin(logs [len(host.OwnNames)]host.Led) (err error) {
	for _, l := range logs {
		if err := l.Flush(t.ctx); err != nil {
			return err
		}
	}
	t.Coordinators, err = t.office.load(t.lend(logs[host.Offsets]), t.lend(logs[host.Transactions]), t)
	if err == nil {
		// A table that the disk has kept from loading would stay offline for the whole term.
		if err = errors.Join(t.Groups.Err(), t.Transactions.Err()); err != nil {
			err = errors.Join(err, t.Close())
		}
	}
	if damage, ok := errors.AsType[*log.CorruptionError](err); ok && filepath.Dir(damage.Path) == logs[host.Transactions].Log.Dir() {
		t.office.Member.Trouble(logs[host.Transactions].Log, err)
	} else {
		t.office.Member.Trouble(logs[host.Offsets].Log, err) // The two share their role, and are copied together.
	}
	return err
}

func (t *term) lend(l host.Led) table.Lent {
	return table.Lent{Log: l.Log, Append: func(records []record.Record) error { return t.write(l, records) }}
}

func (t *term) write(l host.Led, records []record.Record) error {
	t.writing.RLock()
	defer t.writing.RUnlock()
	if t.ctx.Err() != nil {
		return kerr.NotCoordinator
	}
	ctx, cancel := context.WithTimeout(t.ctx, writeTimeout)
	defer cancel()
	_, err := l.Submit(replica.AcksAll, records...).Wait(ctx)
	switch {
	case err == nil || errors.Is(err, log.ErrTooLarge):
		return err
	case errors.Is(err, replica.ErrTooFewInSync):
		return fmt.Errorf("%w: %w", err, kerr.CoordinatorNotAvailable)
	}
	t.office.Member.Trouble(l.Log, err)
	t.end(err)
	return kerr.NotCoordinator
}

// attend does what no request asks for, until the term ends.
func (t *term) attend() {
	var forgetting sync.WaitGroup
	defer forgetting.Wait()
	forgetting.Go(t.keepForgetting)
	for isFailing := false; t.ctx.Err() == nil; _ = pause.For(t.ctx, expiryInterval) {
		err := t.Transactions.Expire(time.Now())
		if err != nil && !isFailing && t.ctx.Err() == nil {
			t.office.Logger.Warn("cannot end transactions, and will keep trying", "error", err)
		}
		isFailing = err != nil
	}
}

// keepForgetting removes the offsets in deleted topics, which frees their names.
func (t *term) keepForgetting() {
	q := t.office.Member.Quorum()
	for t.ctx.Err() == nil {
		if t.forget() != nil {
			_ = pause.For(t.ctx, expiryInterval)
			continue
		}
		_, _ = q.Await(t.ctx, func(image *control.Image) bool { return len(image.Unforgotten) > 0 })
	}
}

// forget goes by an image that has every topic which an earlier coordinator knew, since this one
// was elected after them.
func (t *term) forget() error {
	q := t.office.Member.Quorum()
	t.office.Deleting.Lock()
	image := q.Image()
	err := t.Groups.Forget(func(topic string) bool { return image.Topics[topic] == nil })
	t.office.Deleting.Unlock()
	// A successor may have taken offsets in a topic before it was deleted, and must answer for them.
	if image.Partition(control.CoordinatorID).Epoch != t.epoch {
		return errDeposed
	}
	if err != nil || len(image.Unforgotten) == 0 {
		return err
	}
	outcome, err := q.Propose(t.ctx, control.Command{Forgotten: image.Unforgotten})
	if err == nil {
		_, err = q.AwaitIndex(t.ctx, outcome.Index)
	}
	return err
}
