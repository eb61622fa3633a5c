package appender

import (
	"cmp"
	"errors"
	"sync"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/record"
)

// maxDraft is the size from which a group syncs its own segment, which then costs less
// than writing its bytes twice.
const maxDraft = 256 << 10

// A draft is the next entry for the journal: a copy of the last batches in the active
// segment. It outlasts a settling only if that had no sync to wait for.
type draft struct {
	journal.Request
	entry  [1]journalfile.Entry
	member [1]*journal.Member
	// from is the offset of its first batch.
	from int64
}

var drafts = sync.Pool{New: func() any { return new(draft) }}

// journals reports whether appends under a config go to a journal.
func (a *Appender) journals(c *Config) bool { return a.member != nil && c.Sync == 0 }

// isJournaled reports whether a sync would only do a checkpoint's work. It needs no lock.
func (a *Appender) isJournaled() bool {
	now := a.view.Current()
	return now.Synced < now.Durable && now.Durable == now.LogEnd
}

// copyToDraft takes a batch that is about to be staged.
func (a *Appender) copyToDraft(head record.Batch, rest []byte) {
	active := a.active.Staged()
	if d := a.draft; d != nil && (d.entry[0].Base != active.Base || d.entry[0].Position+int64(len(d.entry[0].Data)) != active.Size) {
		a.dropDraft()
	}
	if a.draft == nil {
		d := drafts.Get().(*draft)
		d.entry[0] = journalfile.Entry{Kind: journalfile.Write, Log: a.member.ID, Base: active.Base, Position: active.Size, Data: d.entry[0].Data[:0]}
		d.member[0], d.from = a.member, active.End
		d.Entries, d.Members = d.entry[:], d.member[:]
		a.draft = d
	}
	if e := &a.draft.entry[0]; len(e.Data)+len(head)+len(rest) < maxDraft {
		e.Data = append(append(e.Data, head...), rest...)
	} else {
		a.dropDraft()
	}
}

func (a *Appender) dropDraft() {
	if a.draft != nil {
		a.draft.member[0] = nil
		drafts.Put(a.draft)
		a.draft = nil
	}
}

// secureStage makes the flushed stage durable, by the journal if it can.
func (a *Appender) secureStage() error {
	switch {
	case a.member == nil:
		return a.syncer.Sync(a.end(), a.stage.gap)
	case a.readyDraft():
		return a.afterJournal(a.member.Journal.Write(&a.draft.Request))
	}
	return a.bypass()
}

// bypass makes the stage durable in its segment.
func (a *Appender) bypass() error {
	a.dropDraft()
	a.member.Bypass()
	return a.syncer.Sync(a.end(), a.stage.gap)
}

// readyDraft completes the draft, if that can stand for the stage. It must go on from what
// is durable already, since replay fills no hole.
func (a *Appender) readyDraft() bool {
	d := a.draft
	if d == nil || a.stage.gap > 0 || a.joining.Load() != nil || d.from > a.journaled && d.from > a.view.Current().Synced {
		return false
	}
	e := &d.entry[0]
	e.Truncations, e.End, e.Epoch = a.truncations, a.end(), int64(max(a.leaderEpoch, 0))
	return true
}

// afterJournal takes the outcome of writing the draft, and syncs the segment if the
// journal has not taken that.
func (a *Appender) afterJournal(err error) error {
	defer a.dropDraft()
	switch {
	case errors.Is(err, journal.ErrNoRoom):
		return a.bypass()
	case err != nil:
		return a.manifest.Fail(err)
	}
	a.syncer.Latency().Observe(a.draft.SyncTime)
	a.journaled = a.end()
	return nil
}

// Checkpoint implements journal.Owner. It holds no lock.
func (a *Appender) Checkpoint() error {
	err := steps.InOrder(a.awaitWriters, a.syncer.SyncPublished)
	if a.Err() == nil {
		return err
	}
	_ = a.awaitWriters() // those that began before the log stopped
	if !a.hasLeft.Load() {
		a.member.Abandon()
	}
	return nil
}

// awaitWriters returns once all that the journal has taken so far is published in the
// log, the markers of decided transactions included, and durable in the cursors' file. Or else
// it says why that cannot be.
func (a *Appender) awaitWriters() error {
	a.deciding.Lock()
	a.deciding.Unlock() //nolint:staticcheck // It waits for the commits under way.
	return cmp.Or(a.callParked(a.finishCommits), a.cursors.Sync())
}

// leaveVolume reports whether the directory can be a plain log again, as it can once
// the segments have all that the journal does. The log must be sealed.
func (a *Appender) leaveVolume() bool {
	if a.Err() != nil || len(a.decided) > 0 || a.view.Current().Synced < a.end() || a.cursors.NeedsJournal() {
		return false
	}
	if a.member == nil {
		return true
	}
	a.hasLeft.Store(true)
	return a.member.Leave()
}

// vacate gives up the place in the volume of a log that has closed its files.
func (a *Appender) vacate() {
	if a.member == nil {
		return
	}
	a.dropDraft()
	a.slot.Free()
	if !a.hasLeft.Load() {
		a.member.Abandon()
	}
}
