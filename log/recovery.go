package log

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/commit"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Recovery is what [Open] found amiss in a directory.
type Recovery struct {
	// Torn lists the bytes after the last intact batch, which were never promised
	// to outlast the crash. A writable open has cut them off.
	Torn []TornWrite
	// Damage lists the corruption that a read-only open met.
	Damage []*CorruptionError
	// AbortedTransactions counts the local transactions that had been left open and
	// are now aborted. If there was no room for that, Warnings says so.
	AbortedTransactions int
	// Warnings describes damaged files that the log can do without, and work that
	// is waiting for room on the disk.
	Warnings []error
}

// A TornWrite is a part of a file that a crash left unfinished.
type TornWrite struct {
	Path             string
	Position, Length int64
	// Offset is the one that the first batch in it would have had.
	Offset int64
	// SavedTo is the file that a writable open has copied it to, if there was room.
	SavedTo string
}

func (r *Recovery) eventful() bool {
	return len(r.Torn)+len(r.Damage)+r.AbortedTransactions+len(r.Warnings) > 0
}

// lockDir makes the directory if it may, and locks it. It leaves no lock file
// where there can be no log.
func (c *core) lockDir(mustExist bool) (*state.Lock, error) {
	if owned, err := c.files.Has(layout.OwnerFile); err != nil {
		return nil, err
	} else if !owned {
		if err := c.refuseDataDir(); err != nil {
			return nil, err
		}
		names, err := list(c.files)
		if !mustExist {
			err = ignoreMissing(err)
		} else if err == nil && len(names.bases) == 0 {
			err = noLogIn(c.files.Path)
		}
		if err != nil {
			return nil, err
		}
	}
	return state.Acquire(c.files)
}

// refuseDataDir keeps a new log out of the directory of Strake's own broker.
func (c *core) refuseDataDir() error {
	isLog, err := c.files.Has(layout.StateFile)
	if isLog || err != nil {
		return err
	}
	if isBrokers, err := c.files.Has(layout.InternalDir); !isBrokers {
		return err
	}
	return dataDirError(c.files)
}

// recoverLog opens a directory for writing. Each step can be repeated, so a
// crash in the middle leaves the next open the same work or less.
func recoverLog(ctx context.Context, c *core, lock *state.Lock) (w *writer, _ Recovery, err error) {
	opts := c.options.Load()
	if lock == nil {
		if lock, err = c.lockDir(opts.MustExist); err != nil {
			return nil, Recovery{}, err
		}
	}
	status, err := c.readStatus()
	if err == nil {
		err = opts.checkStore(&status.Facts)
	}
	var found *loader
	if err == nil {
		status.announcement.AppendedAt = lock.LastAppend()
		found, err = load(ctx, c, status, false)
	}
	if err == nil {
		if w, err = found.recover(lock); err != nil {
			found.abandon()
		}
	}
	if err != nil {
		return nil, Recovery{}, errors.Join(err, lock.Release())
	}
	if err := w.start(found); err != nil {
		_ = w.fail(err) // so that closing writes nothing
		_ = w.close()
		return nil, Recovery{}, err
	}
	return w, found.recovery, nil
}

// recover makes the directory what the loader took it for.
func (l *loader) recover(lock *state.Lock) (_ *writer, err error) {
	if len(l.recovery.Damage) > 0 {
		return nil, l.recovery.Damage[0]
	}
	var facts *state.Store
	defer func() {
		if err != nil && facts != nil {
			err = errors.Join(err, facts.Close())
		}
	}()
	// A killed writer may not have synced the facts by which files are about to go.
	if l.owned {
		if facts, err = state.Open(l.files, l.onDisk); err != nil {
			return nil, err
		}
	}
	if err := inOrder(l.saveTornWrites, l.removeLeftovers, l.secureScanned, l.saveTopicID, l.files.Sync); err != nil {
		return nil, err
	}
	if l.updateFacts(); !l.owned {
		if facts, err = l.createFacts(); err != nil {
			return nil, err
		}
	}
	if l.StoreURL != "" && l.Claim.Holder == 0 { // from now on, a copy can be told from it
		if l.Claim.Holder, err = tier.HolderOf(l.files); err != nil {
			return nil, err
		}
	}
	update := func(f *state.Facts) { *f = l.Facts }
	if err := facts.Save(update); vfs.IsFull(err) && facts.Err() == nil && l.Mode == l.onDisk.Mode {
		facts.Owe(update)
	} else if err != nil {
		return nil, err
	}
	active, err := l.openActive()
	if err != nil {
		return nil, err
	}
	return l.newWriter(lock, facts, active), nil
}

func (l *loader) saveTopicID() error {
	wanted := l.options.Load().TopicID
	if wanted == [16]byte{} || wanted == l.topicID {
		return nil
	}
	l.topicID = wanted
	return l.files.Replace(layout.TopicIDFile, checkpoint.FormatTopicID(wanted))
}

// updateFacts notes what recovery has established.
func (l *loader) updateFacts() {
	mode, f := l.options.Load().Mode, &l.Facts
	f.HighWatermark = min(l.highWatermark(mode), max(l.end, f.LogStart))
	switch {
	case mode == Replicated && l.owned: // left to becomeReplicated, unless it already is
	case mode == Replicated:
		f.Mode = state.Replicated
	case mode == Standalone || f.Mode == state.Held && f.HighWatermark >= l.end:
		f.Mode = state.Standalone
	}
	f.Durable, f.GapsBelow = min(f.Durable, l.end), min(f.GapsBelow, l.end)
	if l.insecureFrom < 0 {
		f.Durable = l.end
	}
	f.EpochHashes = [2]int64{l.epochsHash, l.epochsHash}
	f.EndChange()
	if l.owned {
		f.Epoch = max(f.Epoch, int64(l.maxEpoch))
	} else {
		f.ID, f.Epoch = rand.Int64(), int64(l.maxEpoch)
	}
}

func (l *loader) createFacts() (*state.Store, error) {
	stored, err := state.Create(l.files, l.Facts)
	if err != nil {
		return nil, err
	}
	return state.Open(l.files, stored)
}

func (l *loader) openActive() (active *segment.Writer, err error) {
	capacity := l.options.Load().SegmentBytes
	if tail := l.tail; tail != nil {
		l.tail, l.segments = nil, l.segments[:len(l.segments)-1]
		active, err = tail.Resume(capacity)
	} else {
		active, err = l.dir.Create(layout.Name(l.end, layout.Log), capacity)
	}
	if err == nil {
		l.segments = append(l.segments, active.Segment())
	}
	return active, err
}

func (l *loader) newWriter(lock *state.Lock, facts *state.Store, active *segment.Writer) *writer {
	s := &syncer{core: l.core, facts: facts, durable: l.Durable, named: -1, insecureFrom: l.insecureFrom}
	s.track(active)
	k := &keeper{
		core: l.core, facts: facts, syncer: s, lock: lock,
		summaries: l.summaries, copies: l.copies, epochsHash: l.epochsHash, looseOffset: l.loose, queue: l.unsealed,
		epochsNamed: true, starts: l.names.starts,
	}
	l.dir.Rebuilt = k.reindex
	w := &writer{
		core: l.core, lock: lock, facts: facts, syncer: s, keeper: k,
		active: active, producers: l.replay.producers, epochs: l.epochs, cutTo: -1,
		mode: l.Mode, highWatermark: l.HighWatermark, leaderEpoch: int32(l.Epoch),
		appendedAt: active.Staged().ModTime, firstAppendAt: l.options.Load().now(),
	}
	l.retry = w.retry
	w.queue = commit.NewQueue(w.commit)
	l.view.contents = l.contents()
	l.view.marks = marks{logStart: l.LogStart, durable: l.Durable}
	return w
}

// start finishes recovery with what only a working writer can do.
func (w *writer) start(found *loader) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.publish()
	if err := w.keeper.start(found); err != nil {
		return err
	}
	// A truncation inside the first batch, or Kafka's checkpoint, can leave this.
	if found.end < found.LogStart {
		w.cutTo = found.LogStart
	}
	w.findOrphans(func(txn.Producer) bool { return true })
	orphans := len(w.orphans)
	w.behind.Store(true)
	if w.options.Load().Mode == Replicated && w.mode != state.Replicated {
		found.recovery.AbortedTransactions = orphans
		return inOrder(w.catchUp, w.abortOrphans, w.syncer.syncPublished, w.becomeReplicated)
	}
	if err := w.catchUpOr(vfs.IsFull); err != nil {
		return err
	}
	if len(w.orphans) == 0 {
		found.recovery.AbortedTransactions = orphans
		return nil
	}
	found.recovery.Warnings = append(found.recovery.Warnings, fmt.Errorf(
		"cannot yet abort the transactions that were left open (%d), so committed reads stop at them for now: %w",
		orphans, w.arrears))
	return nil
}

// becomeReplicated must wait until no local transaction is open, even after a
// crash, because a replicated log never aborts one.
func (w *writer) becomeReplicated() error {
	w.highWatermark, w.mode = w.highWatermarkAt(w.end()), state.Replicated
	w.view.edit(func(_ *marks, c *contents) { c.replicated = true })
	return w.syncer.save(func(f *state.Facts) { f.Mode, f.HighWatermark = w.mode, w.highWatermark })
}

func (k *keeper) start(found *loader) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, job := range found.unsealed {
		// One that is there knows more than a replay of compacted batches.
		if producers, damage, err := readSnapshot(k.files, job.next); err != nil {
			return err
		} else if producers != nil && damage == nil {
			job.snapshot, job.windows = nil, nil
		}
	}
	if found.epochsHash != 0 || len(found.epochs) > 0 {
		if err := k.trimEpochs(); err != nil {
			return err
		}
	}
	if err := k.remindKafka(); err != nil {
		k.warn("cannot write the log start to Kafka's checkpoint", err)
	}
	return k.sealIfRoomLocked()
}
