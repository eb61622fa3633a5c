// Package view is what readers see of a log: immutable snapshots of its segments
// and watermarks, and the reads and look-ups on them. It changes no file.
package view

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Package log describes these errors.
var (
	ErrClosed     = errors.New("log is closed")
	ErrOutOfRange = errors.New("offset out of range")
)

// OutOfRange returns an [ErrOutOfRange] with the bounds.
func OutOfRange(offset, lowest, highest int64) error {
	return fmt.Errorf("%w: %d is not between %d and %d", ErrOutOfRange, offset, lowest, highest)
}

// Offsets is log.Offsets.
type Offsets struct {
	LogStart, LastStable, HighWatermark, LogEnd, Durable int64
}

// A Snapshot is a log at one moment, in which LogStart ≤ LastStable ≤
// HighWatermark ≤ LogEnd. Its segments may since have grown, so a reader goes by
// its offsets, or have been retired, and then it takes another.
type Snapshot struct {
	Offsets
	*Version
	// Epochs may begin below the log start.
	Epochs epoch.History
	// Synced is how far the segments are durable without a volume's journal.
	Synced int64
}

// A Tail is all that an append can change.
type Tail struct {
	End, HighWatermark int64
	// FirstUnstable and FirstOpen are where such transactions begin, or math.MaxInt64.
	FirstUnstable, FirstOpen int64
	Epochs                   epoch.History
	// Journaled is how far a volume's journal makes the log durable, or 0.
	Journaled int64
	Growth    Growth
	// finished has the ended transactions whose markers the high watermark has yet to pass.
	finished []seam.Span
}

// Set fills in the tail, and lets producers forget the transactions that have
// become stable.
func (t *Tail) Set(end, highWatermark int64, producers *txn.State, epochs epoch.History) {
	*t = Tail{end, min(highWatermark, end), math.MaxInt64, math.MaxInt64, epochs, 0, Fixed, nil}
	producers.Advance(t.HighWatermark)
	if first, ok := producers.FirstUnstable(); ok {
		t.FirstUnstable = first
	}
	if first, ok := producers.FirstOpen(); ok {
		t.FirstOpen = first
	}
	if t.FirstUnstable != t.FirstOpen {
		t.finished = seam.Finished(producers)
	}
}

// raise moves the high watermark up to an offset, and the first unstable offset with it.
func (t *Tail) raise(highWatermark int64) {
	if highWatermark <= t.HighWatermark {
		return
	}
	t.HighWatermark = highWatermark
	for len(t.finished) > 0 && t.finished[0].Marker < highWatermark {
		t.finished = t.finished[1:]
	}
	t.FirstUnstable = t.FirstOpen
	if len(t.finished) > 0 {
		t.FirstUnstable = t.finished[0].First
	}
}

// Throughput is log.Throughput.
type Throughput struct {
	Batches, Records, Bytes int64
}

// Add counts more.
func (t *Throughput) Add(batches, records, bytes int64) {
	*t = Throughput{t.Batches + batches, t.Records + records, t.Bytes + bytes}
}

// A View holds a log's latest snapshot. It is safe for concurrent use.
type View struct {
	// extension adds to the tail and to appended. It is cleared only under mu.
	extension atomic.Uint64
	// awaited says that there are watchers, or stirred. It changes under mu.
	awaited atomic.Bool

	mu sync.Mutex // guards all below, and is never held over I/O
	// The log start, the tail and the durable offset move unaware of each other.
	// A snapshot puts them in order.
	version  *Version
	tail     Tail
	durable  int64
	appended Throughput
	closed   bool
	watchers []*func()
	stirred  func() // see OnChange
}

// noFreeList spares each log a list of its own, which the copies of a tree could not use.
var noFreeList = btree.NewFreeListG[entry](0)

// New returns a view of the log in dir, with no segment yet.
func New(dir vfs.Dir) *View {
	return &View{version: &Version{Dir: dir, segments: btree.NewWithFreeListG(16, entryLess, noFreeList), Truncation: new(Truncation)}}
}

// Snapshot returns the log as it is. That is valid even beside [ErrClosed].
func (v *View) Snapshot() (Snapshot, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.snapshotLocked()
}

func (v *View) snapshotLocked() (Snapshot, error) {
	start := v.version.logStart
	end, highWatermark := v.tail.extended(extension(v.extension.Load()))
	end, highWatermark = max(end, start), max(highWatermark, start)
	stable := min(max(v.tail.FirstUnstable, start), highWatermark)
	synced := min(v.durable, end)
	now := Snapshot{Offsets{start, stable, highWatermark, end, max(synced, v.tail.Journaled)}, v.version, v.tail.Epochs, synced}
	if v.closed {
		return now, ErrClosed
	}
	return now, nil
}

// Current is Snapshot for those who keep the log from closing.
func (v *View) Current() Snapshot {
	now, _ := v.Snapshot()
	return now
}

// Details adds to a snapshot what only metadata needs.
type Details struct {
	Snapshot
	FirstOpen     int64
	Appended      Throughput
	ActiveSummary segment.Summary
}

// Details is Snapshot with more.
func (v *View) Details() (Details, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for {
		e := extension(v.extension.Load())
		now, err := v.snapshotLocked()
		summary, _ := now.Active.Summary()
		// An append that extends the log shows in the segment first, and here at once after.
		end, _ := v.tail.extended(e)
		if midway := v.tail.Growth != Fixed && summary.Size > 0 && summary.End > end; midway {
			v.mu.Unlock()
			runtime.Gosched()
			v.mu.Lock()
			continue
		}
		appended := v.appended
		appended.Add(e.batches(), e.records(), e.bytes())
		return Details{now, v.tail.FirstOpen, appended, summary}, err
	}
}

// Publish shows readers a new tail, with the batches that have been added to the
// active segment, if any, at a time in milliseconds.
func (v *View) Publish(tail *Tail, active *segment.Writer, added Throughput, at int64) {
	v.mu.Lock()
	v.absorbLocked()
	if added.Batches > 0 {
		active.Publish(at)
		v.appended.Add(added.Batches, added.Records, added.Bytes)
	}
	raised := v.tail.HighWatermark // which the publisher may not have seen
	v.tail = *tail
	v.tail.raise(raised)
	v.wakeLocked()
	v.mu.Unlock()
}

// RaiseHighWatermark is for a replicated log, and an offset that is not above its end.
func (v *View) RaiseHighWatermark(offset int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.tail.raise(offset)
	v.wakeLocked()
}

// SetDurable wakes nobody, since no reader waits for it.
func (v *View) SetDurable(offset int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.durable = offset
}

// A Change turns one version into the next. Its zero value only wakes the watchers.
type Change struct {
	// Drop leaves, and Add, which ascends with no other segment between, joins or
	// replaces the segments with its bases.
	Drop, Add []*segment.Segment
	// Stored, unless nil, has the new log start and all else that is stored.
	Stored *state.Superblock
	// Found, unless nil, is what a load of the directory has learnt besides.
	Found *Found
	// Tail, unless nil, moves the log's end, and the durable offset to that in Stored.
	Tail *Tail
	// Truncated says that the offsets from TruncatedTo on are no longer what they were.
	Truncated   bool
	TruncatedTo int64
}

// Install is the one way in which the version changes. It retires the segments
// that leave, which frees them as their last reads end.
func (v *View) Install(c Change) {
	v.mu.Lock()
	before, _ := v.snapshotLocked()
	next, left := v.version.apply(&c, before.HighWatermark)
	v.version = next
	if c.Tail != nil {
		v.absorbLocked()
		v.tail, v.durable = *c.Tail, c.Stored.Durable
	}
	v.wakeLocked()
	v.mu.Unlock()
	Retire(left...)
}

// SetBlank sets the version's Blank, unless there has been another truncation.
func (v *View) SetBlank(blank Range, since *Truncation) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.version.Truncation == since {
		v.version = new(*v.version)
		v.version.Blank = blank
	}
}

// Close fails new reads, and frees the segments as the last reads end.
func (v *View) Close() {
	v.mu.Lock()
	v.closed = true
	v.wakeLocked()
	v.mu.Unlock()
	Retire(v.Current().All()...)
}

// OnChange calls stirred once, under the view's lock, at the next change or Stir. It
// reports false instead if the log is no longer what it was.
func (v *View) OnChange(was Snapshot, stirred func()) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.awaited.Store(true)
	defer v.noteAwaitedLocked()
	now, err := v.snapshotLocked()
	if err != nil || now.Offsets != was.Offsets || now.Version != was.Version {
		return false
	}
	v.stirred = stirred
	return true
}

// Stir is a change for OnChange alone.
func (v *View) Stir() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stirLocked()
}

func (v *View) stirLocked() {
	if v.stirred != nil {
		v.stirred()
		v.stirred = nil
		v.noteAwaitedLocked()
	}
}

func (v *View) noteAwaitedLocked() { v.awaited.Store(len(v.watchers) > 0 || v.stirred != nil) }

func (v *View) wakeLocked() {
	v.stirLocked()
	for _, watcher := range v.watchers {
		(*watcher)()
	}
}

// Signal returns a function that sends on c without blocking.
func Signal(c chan<- struct{}) func() {
	return func() {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}

// Watch has every change call changed, under the view's lock, until stop is called.
func (v *View) Watch(changed func()) (stop func()) {
	watcher := &changed
	v.mu.Lock()
	defer v.mu.Unlock()
	v.watchers = append(v.watchers, watcher)
	v.noteAwaitedLocked()
	return sync.OnceFunc(func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		i := slices.Index(v.watchers, watcher)
		v.watchers = slices.Delete(v.watchers, i, i+1)
		v.noteAwaitedLocked()
	})
}

// Watched reports whether anyone waits for a change.
func (v *View) Watched() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.watchers) > 0 && !v.closed
}
