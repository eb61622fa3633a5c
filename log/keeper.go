package log

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// A keeper owns the files behind the active segment: it seals rolled segments,
// and removes and replaces old ones. Appends do not wait for it.
type keeper struct {
	*core
	facts  *state.Store
	syncer *syncer
	lock   *state.Lock

	mu          sync.Mutex // held over changes to the files
	summaries   *state.Summaries
	copies      *catalog
	epochsHash  int64 // of the file as it stands, or 0 if there is none
	looseOffset int64 // of a snapshot that is at no segment's base, or -1
	epochsNamed bool  // the file's name is durable
	// unfinished are the steps that a change to the files has yet to take.
	unfinished []func() error
	// swapping is the writer of a compacted segment until that has its final name.
	swapping *segment.Writer
	// starts are the files that stand for a log start which the facts may lack.
	starts []string

	queueMu   sync.Mutex // never held over I/O
	queue     []*sealing
	scheduled bool
}

// A sealing is a segment that lacks its index files, with what to write beside them.
type sealing struct {
	segment      *segment.Segment
	writer       *segment.Writer // until it has been trimmed and closed
	next, stable int64
	// snapshot and windows hold the producer state at next, unless that is on disk.
	snapshot, windows []byte
}

// maxUnsealed bounds the descriptors and reserved space of rolled segments.
const maxUnsealed = 256

func (k *keeper) enqueue(job *sealing) {
	k.queueMu.Lock()
	defer k.queueMu.Unlock()
	k.queue = append(k.queue, job)
}

func (k *keeper) queued() []*sealing {
	k.queueMu.Lock()
	defer k.queueMu.Unlock()
	return k.queue
}

// dequeue keeps the jobs that choose returns. It is given a copy.
func (k *keeper) dequeue(choose func([]*sealing) []*sealing) {
	k.queueMu.Lock()
	defer k.queueMu.Unlock()
	k.queue = slices.Clone(choose(slices.Clone(k.queue)))
}

func (k *keeper) sealInBackground() {
	k.queueMu.Lock()
	start := !k.scheduled
	k.scheduled = true
	k.queueMu.Unlock()
	if !start {
		return
	}
	k.files.FS.Go(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.queueMu.Lock()
		k.scheduled = false
		k.queueMu.Unlock()
		k.inBackground("seal", k.sealLocked)
	})
}

// reindex replaces the damaged index files of a sealed segment.
func (k *keeper) reindex(s *segment.Segment) {
	k.warn("rebuilt the indexes of a segment", indexDamage(s))
	k.reseal(s)
}

func (k *keeper) reseal(s *segment.Segment) {
	summary, _ := s.Summary()
	k.enqueue(&sealing{segment: s, next: summary.Next, stable: summary.Stable})
	k.sealInBackground()
}

// relieve makes a writer that has outrun the disk wait for it.
func (k *keeper) relieve() error {
	if len(k.queued()) < maxUnsealed {
		return nil
	}
	return k.seal()
}

func (k *keeper) seal() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.sealIfRoomLocked()
}

// sealIfRoomLocked goes on when the disk is full. The batches are durable by
// then, and the rest can be rebuilt from them.
func (k *keeper) sealIfRoomLocked() error {
	err := k.sealLocked()
	if vfs.IsFull(err) && k.writable() == nil {
		k.warn("no room for index files", err)
		return nil
	}
	return err
}

// sealLocked finishes the queued segments. All that Kafka and Strake would trust
// is durable before the name that makes them do so, the offset index.
func (k *keeper) sealLocked() error {
	jobs := k.queued()
	if err := k.finishLocked(); err != nil || len(jobs) == 0 {
		return err
	}
	if err := k.syncer.secure(); err != nil {
		return err
	}
	for _, job := range jobs {
		if err := k.closeWriter(job); err != nil {
			return err
		}
	}
	if err := k.writeSideFiles(jobs); err != nil {
		return err
	}
	k.dequeue(func(queue []*sealing) []*sealing { return queue[len(jobs):] })
	const slack = 64
	if k.summaries.Damaged || k.summaries.Len() > 2*k.view.current().segments.Len()+slack {
		return k.pruneSummaries()
	}
	return nil
}

func (k *keeper) closeWriter(job *sealing) error {
	w := job.writer
	if w == nil {
		return nil
	}
	started, flushes := time.Now(), k.view.current().Durable < w.Staged().End
	if err := k.trimWriter(w); err != nil {
		// Whoever goes on without the rest counts on the batches being durable.
		return cmp.Or(k.syncer.sync(w.Staged().End, 0), err)
	}
	if flushes { // which leaves the syncer nothing to time
		k.meters.syncLatency.observe(time.Since(started))
	}
	if err := k.syncer.sync(w.Staged().End, 0); err != nil {
		return err
	}
	job.writer = nil
	return k.syncer.dismiss(w)
}

// trimWriter stops the log if the writer's sync fails, or its file has been cut.
func (c *core) trimWriter(w *segment.Writer) error {
	err := w.Trim()
	if errors.Is(err, ErrCorrupt) || w.SyncErr() != nil {
		return c.fail(err)
	}
	return err
}

// releaseDeleted closes the writers of segments that were deleted before they could
// be sealed, which would keep their space taken.
func (k *keeper) releaseDeleted() (err error) {
	for _, job := range k.queued() {
		if w := job.writer; w != nil && !k.view.current().holds(job.segment) {
			job.writer = nil
			err = errors.Join(err, k.syncer.dismiss(w))
		}
	}
	return err
}

func (k *keeper) writeSideFiles(jobs []*sealing) error {
	var sealed []*segment.Segment
	var summaries []state.Entry
	for _, job := range jobs {
		if err := k.writeSnapshot(job); err != nil {
			return err
		}
		if slices.Contains(sealed, job.segment) { // found damaged again before its turn came
			continue
		}
		summary, err := job.segment.Seal(context.Background(), job.next, job.stable)
		switch {
		case err == nil:
			sealed, summaries = append(sealed, job.segment), append(summaries, state.Entry{Summary: summary})
		case errors.Is(err, ErrCorrupt):
			k.warn("cannot index a damaged segment", err)
		case !errors.Is(err, segment.ErrRetired):
			return err
		}
	}
	if err := inOrder(k.saveEpochs, func() error { return k.summaries.Append(summaries...) }, k.syncNames); err != nil {
		return err
	}
	for i, s := range sealed {
		if err := s.Commit(summaries[i].Summary); err != nil {
			return err
		}
	}
	return nil
}

func (k *keeper) writeSnapshot(job *sealing) error {
	if job.snapshot == nil || job.next < k.view.current().localStart {
		return nil
	}
	name, windows := layout.Name(job.next, layout.Snapshot), layout.Name(job.next, layout.Window)
	var err error
	if len(job.windows) > 0 {
		// durably, lest the snapshot outlive it
		err = inOrder(func() error { return k.files.Exchange(windows, job.windows) }, k.syncNames)
	} else {
		err = k.files.Remove(windows)
	}
	if err == nil {
		err = k.files.WriteFile(name+vfs.TempSuffix, job.snapshot)
	}
	if err == nil {
		err = k.files.Rename(name+vfs.TempSuffix, name)
	}
	if err != nil {
		return err
	}
	job.snapshot, job.windows = nil, nil
	loose := k.looseOffset
	if loose <= job.segment.Base() || loose > job.next {
		return nil
	}
	if k.looseOffset = -1; loose == job.next {
		return nil
	}
	return inOrder(k.syncNames, func() error { return k.files.Remove(layout.SnapshotFiles(loose)...) })
}

// saveEpochs brings leader-epoch-checkpoint up to date. That is needed only for
// sealed segments: both Strake and Kafka read the epochs of the others.
func (k *keeper) saveEpochs() error {
	now := k.view.current()
	data := now.epochs.From(now.LogStart).Format()
	hash := hashEpochs(data)
	if hash != k.epochsHash {
		if err := k.syncer.save(func(f *state.Facts) { f.EpochHashes = [2]int64{k.epochsHash, hash} }); err != nil {
			return err
		}
		if err := k.files.Exchange(layout.EpochsFile, data); err != nil {
			return err
		}
		k.epochsHash, k.epochsNamed = hash, false
	}
	if k.epochsNamed {
		return nil
	}
	err := k.syncNames()
	k.epochsNamed = err == nil
	return err
}

// trimEpochs is saveEpochs for a file that lists offsets which the log is about
// to hand out again. On a full disk it is better gone.
func (k *keeper) trimEpochs() error {
	err := k.saveEpochs()
	if vfs.IsFull(err) && k.writable() == nil {
		k.epochsHash = 0
		err = inOrder(func() error { return k.files.Remove(layout.EpochsFile) }, k.syncNames)
	}
	return err
}

func hashEpochs(data []byte) int64 { return int64(xxhash.Sum64(data)) }

func (k *keeper) pruneSummaries() error {
	now := k.view.current()
	err := k.summaries.Prune(func(s *state.Entry) bool {
		return s.Base >= now.localStart && now.at(s.Base).Base() == s.Base
	})
	if vfs.IsFull(err) {
		return nil
	}
	return cmp.Or(err, k.syncNames())
}

// close seals what is queued, and then stops the log.
func (k *keeper) close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.stopped.Store(&ErrClosed)
	defer k.closeSwapping() // recovery finishes the swap
	if err := k.sealIfRoomLocked(); err != nil {
		return err
	}
	if k.summaries.Len() > len(k.view.current().local()) {
		if err := k.pruneSummaries(); err != nil {
			return err
		}
	}
	if err := k.syncNames(); err != nil {
		return err
	}
	// Of what may lag in the facts, only the high watermark is promised to last.
	err := k.syncer.save(func(*state.Facts) {})
	if f := k.facts.Facts(); vfs.IsFull(err) && (f.Mode != state.Replicated || f.HighWatermark == k.facts.Saved().HighWatermark) {
		return k.writable()
	}
	return err
}
