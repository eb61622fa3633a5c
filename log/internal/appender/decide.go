package appender

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/record"
)

// CommitAll is log.Volume.Commit. It holds no lock, and may reorder txns.
func CommitAll(j *journal.Journal, txns []*Txn) error {
	for _, t := range txns {
		if t.appender.member == nil || t.appender.member.Journal != j {
			return fmt.Errorf("%w: %s is not open in this volume", load.ErrInvalidOptions, t.appender.dir.Path)
		}
	}
	// Every commit takes its locks in this order, so no two wait for each other.
	slices.SortFunc(txns, func(a, b *Txn) int {
		return cmp.Or(cmp.Compare(a.appender.member.ID, b.appender.member.ID), cmp.Compare(a.serial, b.serial))
	})
	txns = slices.Compact(txns)
	var written []*Txn
	for _, t := range txns {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.over != nil {
			return t.over
		}
		if t.end > 0 {
			written = append(written, t)
		}
	}
	err := decide(j, written)
	// Appends can fill the journal again, but each checkpoint leaves it room for a while. So only
	// the writes that fail count.
	const attempts = 8
	for n := 0; n < attempts && errors.Is(err, journal.ErrNoRoom) && !errors.Is(err, journal.ErrTooLarge); {
		if !errors.Is(err, journal.ErrFull) {
			n++
		}
		checkpointErr := j.Checkpoint()
		if err = decide(j, written); checkpointErr != nil && err != nil {
			return errors.Join(err, checkpointErr)
		}
	}
	if errors.Is(err, journal.ErrTooLarge) {
		return fmt.Errorf("%w: a commit of %d transactions exceeds half of JournalBytes", record.ErrTooLarge, len(written))
	}
	if err != nil {
		return err
	}
	for _, t := range txns {
		t.finishLocked()
	}
	return nil
}

// decide commits transactions that have records, and whose locks it needs. After an
// error they are still open, unless their logs have failed.
func decide(j *journal.Journal, txns []*Txn) error {
	if len(txns) == 0 {
		return nil
	}
	var decision journal.Request
	for i, t := range txns {
		a := t.appender
		if i == 0 || a != txns[i-1].appender {
			a.deciding.RLock()
			defer a.deciding.RUnlock()
			decision.Members = append(decision.Members, a.member)
		}
		if err := a.prepare(t); err != nil {
			return err
		}
		decision.Entries = append(decision.Entries,
			journalfile.Entry{Kind: journalfile.Commit, Log: a.member.ID, Truncations: a.truncations, Producer: t.producer.ID})
	}
	err := j.Write(&decision)
	if errors.Is(err, journal.ErrNoRoom) {
		return err
	}
	var failure error
	for _, t := range txns {
		if err != nil { // only recovery can tell the outcome, so nothing may abort them
			failure = t.appender.manifest.Fail(err)
		} else {
			t.appender.markDecided(t.producer.ID, decision.Frame)
		}
	}
	return failure
}

// prepare makes sure that a transaction is whole and durable. The caller keeps
// truncations away, and holds no other lock of the appender's.
func (a *Appender) prepare(t *Txn) error {
	err := steps.InOrder(a.Err, a.FinishRecovery)
	if err == nil && (a.isBehind() || !t.survived.IsLast()) {
		err = a.callCaughtUp(func() error { return a.checkLocal(t, nil) })
	}
	if err == nil && a.view.Current().Durable < t.end {
		err = a.syncer.SyncPublished()
	}
	return err
}

// markDecided writes a marker that the journal stands for until it is synced. If that
// cannot be done now, it joins the arrears.
func (a *Appender) markDecided(id, frame int64) {
	r := a.newRequest(fromDecision)
	r.mark(record.Marker{ProducerID: id, CoordinatorEpoch: journal.Tag(frame), Commit: true})
	if _, err := a.do(r); err != nil {
		_ = a.callParked(func() error { // it has no error
			a.decided = append(a.decided, id)
			a.owed.Store(true)
			return nil
		})
		a.events.Failed("commit", err)
	}
}

// Decided returns the transactions that have been committed, and whose markers are owed.
func (a *Appender) Decided() (ids []int64) {
	if !a.owed.Load() {
		return nil
	}
	_ = a.callParked(func() error { // it has no error
		ids = slices.Clone(a.decided)
		return nil
	})
	return ids
}

// finishCommits writes the markers that decided transactions still lack.
func (a *Appender) finishCommits() error {
	if len(a.decided) == 0 {
		return nil
	}
	if err := a.catchUp(); err != nil || len(a.decided) == 0 {
		return err
	}
	return a.cause
}

// callBetweenCommits is callCaughtUp for a truncation, which voids the journal's decisions
// and so must find them all carried out.
func (a *Appender) callBetweenCommits(change func() error) error {
	a.deciding.Lock()
	defer a.deciding.Unlock()
	a.lowering.Lock()
	defer a.lowering.Unlock()
	return a.callCaughtUp(func() error { return steps.InOrder(a.finishCommits, change) })
}

// FinishRecovery makes durable all for which recovery has needed the journal's entries, and
// then gives the log its new membership. It holds no lock.
func (a *Appender) FinishRecovery() error {
	joins := a.joining.Load()
	if joins == nil {
		return nil
	}
	err := steps.InOrder(
		func() error { return a.callParked(a.finishCommits) },
		a.syncer.SyncPublished,
		func() error { return a.manifest.SaveMembership(*joins) },
	)
	if err == nil {
		a.joining.Store(nil)
	}
	return err
}
