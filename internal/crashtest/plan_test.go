package crashtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

const (
	volumeDir = "volume"
	// tinyJournal is the least that a volume takes. Each file holds about ten batches.
	tinyJournal = 16 << 10
)

func isVolumeFile(name string) bool { return layout.IsVolumeFile(path.Base(name)) }

func isJournal(name string) bool { return slices.Contains(layout.JournalFiles[:], path.Base(name)) }

// A plan is a way to use a volume: its options, a profile for each log, which has that
// log's name, and the actions to draw from.
type plan struct {
	name    string
	options log.VolumeOptions
	logs    []profile
	actions []hostAction
}

// A hostAction makes calls on an open volume and its logs.
type hostAction func(*host) error

var (
	journaling = slices.Concat(writing, cutting, []action{appendPlain, appendPlain, appendTogether, reset, switchSync})

	syncedLog    = profile{"orders-0", log.Options{}, slices.Concat(journaling, []action{switchMode})}
	unsyncedLog  = profile{"audit-0", log.Options{Sync: log.SyncNever}, slices.Concat(journaling, []action{appendOnTimer})}
	replicaLog   = profile{"raft/one/log", log.Options{Mode: log.Replicated}, slices.Concat(journaling, replicating, replicating)}
	bulkyLog     = profile{"images-0", log.Options{SegmentBytes: 12 << 10}, slices.Concat(journaling, slices.Repeat([]action{appendOf(5000)}, 5))}
	retainedLog  = profile{"events-0", log.Options{Retention: log.Retention{Bytes: 1500}}, slices.Concat(journaling, cleaning, cleaning)}
	compactedLog = profile{"users-0", log.Options{Compaction: compaction}, slices.Concat(journaling, cleaning, cleaning)}
	tieredLog    = profile{"archive-0", log.Options{Tier: tier, Retention: log.Retention{Bytes: 4000}}, slices.Concat(journaling, cleaning, cleaning)}

	hosting = slices.Concat(slices.Repeat([]hostAction{actOnAnyLog}, 20), []hostAction{
		commitTogether, commitTogether, commitTogether, runBackground, runTimers, closeLog, removeLog, reopenVolume, useAlone,
	})
	// Only logs that are all awake can append during another's step, which parking would wait for.
	overlapping = slices.Concat(hosting, slices.Repeat([]hostAction{appendDuringCheckpoint, appendToAllAtOnce}, 3))
)

var plans = []plan{
	{"mixed", log.VolumeOptions{JournalBytes: tinyJournal}, []profile{syncedLog, unsyncedLog, replicaLog}, overlapping},
	{"parked", log.VolumeOptions{JournalBytes: tinyJournal, MaxAwake: 1}, []profile{syncedLog, unsyncedLog, replicaLog}, hosting},
	{"bulky", log.VolumeOptions{JournalBytes: tinyJournal}, []profile{syncedLog, bulkyLog}, overlapping},
	{"cleaned", log.VolumeOptions{JournalBytes: 2 * tinyJournal, MaxAwake: 2}, []profile{retainedLog, compactedLog, unsyncedLog}, hosting},
	{"compacted", log.VolumeOptions{JournalBytes: 2 * tinyJournal}, []profile{compactedLog, syncedLog}, overlapping},
	{"tiered", log.VolumeOptions{JournalBytes: tinyJournal, MaxAwake: 1}, []profile{tieredLog, syncedLog}, hosting},
}

// appendOf appends one record with a value of that many bytes.
func appendOf(size int) action {
	return func(p *process) error {
		b := p.newPlainBatch()
		b.last, b.entries = b.first, b.entries[:1]
		b.entries[0].value = b.entries[0].value[:8] + strings.Repeat("v", size-8)
		return p.append(func() (log.AppendInfo, error) { return p.log.Append(b.records()...) }, b)
	}
}

// switchSync has a log begin or cease to use the journal.
func switchSync(p *process) error {
	switched, options := *p.profile, p.log.Options()
	switched.options.Sync = log.SyncAlways
	if p.profile.options.Sync == log.SyncAlways {
		switched.options.Sync = log.SyncNever
	}
	options.Sync = switched.options.Sync
	return p.keep(fmt.Sprint("switch the sync policy to ", options.Sync), func() error {
		err := p.log.Reconfigure(options)
		if err == nil {
			p.profile = &switched
		}
		return err
	})
}

func (h *host) anyMember() *process { return h.members[h.random.IntN(len(h.members))] }

// actOn opens a log if need be. It first finishes a removal that may have emptied the store.
func (h *host) actOn(p *process, actions ...action) error {
	if p.removing && p.profile.options.Tier.URL != "" {
		if err := h.remove(p); err != nil {
			return err
		}
	}
	if err := h.open(p); err != nil {
		return err
	}
	if err := p.checkNoMarkerIsOwed(); err != nil {
		return err
	}
	return p.take(actions...)
}

func actOnAnyLog(h *host) error { return h.actOn(h.anyMember(), (*process).act) }

func inOrder(actions ...hostAction) hostAction {
	return func(h *host) error { return h.take(actions...) }
}

// onLog returns actions on the log with that index.
func onLog(i int, actions ...action) hostAction {
	return func(h *host) error { return h.actOn(h.members[i], actions...) }
}

// runBackground seals segments, and checkpoints a file of the journal that is full.
func runBackground(h *host) error {
	h.tell("background work runs")
	h.disk.RunBackground()
	return nil
}

// runTimers checkpoints all that the journal has.
func runTimers(h *host) error {
	h.tell("the timers fire")
	h.disk.RunTimers()
	return nil
}

func closeLog(h *host) error {
	if p := h.anyMember(); p.log != nil {
		return p.close()
	}
	return nil
}

// removeLog leaves it to a later action to make the log again.
func removeLog(h *host) error { return h.remove(h.anyMember()) }

func (h *host) remove(p *process) (err error) {
	if p.log != nil {
		if err := p.close(); err != nil {
			return err
		}
	}
	p.tell("remove")
	h.excuse(p)
	p.removing, p.promises = true, slices.Concat(p.promises, p.now().emptied())
	options := on(h.disk, p.profile.options)
	if h.volume != nil {
		err = h.volume.Remove(context.Background(), p.profile.name, options)
	} else {
		err = log.Remove(context.Background(), h.disk.Path(p.dir), options)
	}
	if err == nil {
		p.legacy = legacy{promises: newLegacy().promises, values: p.values}
	}
	return err
}

// emptied returns what a removal that is under way may have left instead of a log. A cursor's files
// go one by one, so even one that a consumer has deleted may be there.
func (p promise) emptied() promises {
	left := promises{emptyAt(0, true), emptyAt(0, false)}
	for i := range left {
		left[i].cursors = p.cursors.cutTo(0).each(func(c cursorPromise) cursorPromise { return c.or(cursorAt(noCursor)).or(cursorAt(0)) })
	}
	return left
}

func reopenVolume(h *host) error {
	if err := h.closeVolume(); err != nil {
		return err
	}
	return h.openVolume()
}

// useAlone changes a log behind the back of the journal, which still has entries for it.
func useAlone(h *host) error {
	p := h.anyMember()
	if err := h.actOn(p, (*process).close); err != nil {
		return err
	}
	h.tell("the next log is opened alone")
	volume := h.volume
	defer func() { h.volume = volume }()
	h.volume = nil
	err := h.actOn(p, truncate, appendPlain, (*process).close)
	if p.log != nil {
		return errors.Join(err, p.closeAfterError())
	}
	return err
}

// appendDuringCheckpoint appends before some of the steps of a checkpoint.
func appendDuringCheckpoint(h *host) (err error) {
	// Timers go first, so that the checkpoint has one file to empty and appends have the other.
	if err := h.take(runTimers, (*host).openLogs); err != nil {
		return err
	}
	for _, p := range h.members {
		if err := h.actOn(p, appendPlain); err != nil {
			return err
		}
	}
	left := 4
	h.interjection = func(step simfs.Step) {
		p := h.anyMember()
		// An append that fails syncs its segment, and would wait for the very step that it runs in.
		mayFail := h.faultIsNear != nil && h.faultIsNear(step) && strings.HasPrefix(step.Path, p.dir)
		if err == nil && left > 0 && !mayFail && p.mayAppendInCheckpoint(step) {
			left--
			err = appendPlain(p)
		}
	}
	defer func() { h.interjection = nil }()
	return cmp.Or(runTimers(h), err)
}

// mayAppendInCheckpoint reports whether an append needs no lock that a checkpoint's step holds.
// After a fault, it may have to sync by itself.
func (p *process) mayAppendInCheckpoint(step simfs.Step) bool {
	return !strings.HasPrefix(step.Path, p.dir) || step.Op == simfs.Sync && isSegment(step.Path) && !hasFaults(p.disk)
}

func hasFaults(disk *simfs.FS) bool {
	return slices.ContainsFunc(disk.Trace(), func(step simfs.Step) bool { return step.Err != nil && !errors.Is(step.Err, fs.ErrNotExist) })
}

// appendToAllAtOnce has the logs share frames, as the scheduler has it.
func appendToAllAtOnce(h *host) error {
	if err := h.take((*host).openLogs); err != nil {
		return err
	}
	batches := make([]batch, len(h.members))
	for i, p := range h.members {
		batches[i] = p.newPlainBatch()
		p.tell("submit %+v", batches[i].header)
		p.promises = promises{p.now().with(batches[i])}
	}
	pending, errs := make([]*log.Pending, len(h.members)), make([]error, len(h.members))
	for i, p := range h.members {
		pending[i] = p.log.SubmitBatch(batches[i].encode())
	}
	for i := range pending {
		_, errs[i] = pending[i].Wait()
	}
	for i, p := range h.members {
		if errs[i] == nil {
			p.promises = promises{p.acknowledged(p.now())}
		}
	}
	return cmp.Or(errs...)
}
