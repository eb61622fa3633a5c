package log

import (
	"math"
	"slices"
	"sync"

	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Offsets is one consistent snapshot of a log's bounds, in which
// LogStart ≤ LastStable ≤ HighWatermark ≤ LogEnd.
type Offsets struct {
	// LogStart is the first offset that can be read.
	LogStart int64
	// LastStable is where [ReadCommitted] stops: no transaction below it is undecided.
	LastStable int64
	// HighWatermark is where [ReadUncommitted] stops.
	HighWatermark int64
	// LogEnd is the offset that the next record gets.
	LogEnd int64
	// Durable is the offset below which records survive a power loss.
	Durable int64
}

// A snapshot is a log at one moment. Its segments may since have grown, so a
// reader goes by its offsets, or been retired, and then it takes another.
type snapshot struct {
	Offsets
	*contents
}

// marks are the offsets as the log's parts report them, each unaware of the rest.
type marks struct {
	logStart, highWatermark, logEnd, durable int64
	firstUnstable, firstOpen                 int64 // math.MaxInt64 for none
	appended                                 Throughput
}

func (m *marks) offsets() Offsets {
	end := max(m.logEnd, m.logStart)
	highWatermark := min(max(m.highWatermark, m.logStart), end)
	return Offsets{
		LogStart:      m.logStart,
		LastStable:    min(max(m.firstUnstable, m.logStart), highWatermark),
		HighWatermark: highWatermark,
		LogEnd:        end,
		Durable:       min(m.durable, end),
	}
}

// advance sets what appends and the high watermark move, and lets producers
// forget the transactions that have become stable.
func (m *marks) advance(logEnd, highWatermark int64, producers *txn.State) {
	m.logEnd, m.highWatermark = logEnd, highWatermark
	m.firstUnstable, m.firstOpen = math.MaxInt64, math.MaxInt64
	producers.Advance(min(highWatermark, logEnd))
	if first, ok := producers.FirstUnstable(); ok {
		m.firstUnstable = first
	}
	if first, ok := producers.FirstOpen(); ok {
		m.firstOpen = first
	}
}

// A view is what readers see. Its lock is never held over I/O.
type view struct {
	mu       sync.Mutex
	marks    marks
	contents *contents
	closed   bool
	watchers []chan<- struct{}
}

// snapshot is valid even beside ErrClosed.
func (v *view) snapshot() (snapshot, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.snapshotLocked()
}

func (v *view) snapshotLocked() (snapshot, error) {
	now := snapshot{v.marks.offsets(), v.contents}
	if v.closed || v.contents == nil {
		return now, ErrClosed
	}
	return now, nil
}

// current is snapshot for those who keep the log from closing.
func (v *view) current() snapshot {
	now, _ := v.snapshot()
	return now
}

// A detailedSnapshot adds what only metadata needs.
type detailedSnapshot struct {
	snapshot
	firstOpen     int64
	appended      Throughput
	activeSummary segment.Summary
}

func (v *view) detailed() (detailedSnapshot, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now, err := v.snapshotLocked()
	summary, _ := now.active.Summary()
	return detailedSnapshot{now, v.marks.firstOpen, v.marks.appended, summary}, err
}

// move changes the marks and wakes the watchers.
func (v *view) move(change func(*marks)) {
	v.mu.Lock()
	change(&v.marks)
	for _, watcher := range v.watchers {
		select {
		case watcher <- struct{}{}:
		default:
		}
	}
	v.mu.Unlock()
}

// edit is move for changes to a copy of the contents as well.
func (v *view) edit(change func(*marks, *contents)) {
	v.move(func(m *marks) {
		edited := *v.contents
		edited.segments = v.contents.segments.Clone()
		change(m, &edited)
		v.contents = &edited
	})
}

// setDurable wakes nobody, since no reader waits for it.
func (v *view) setDurable(offset int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.marks.durable = offset
}

// close fails new reads, and frees the segments as the last reads end.
func (v *view) close() {
	v.move(func(*marks) { v.closed = true })
	retire(v.current().all()...)
}

func (v *view) watch(watcher chan<- struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.watchers = append(v.watchers, watcher)
}

func (v *view) unwatch(watcher chan<- struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.Index(v.watchers, watcher)
	v.watchers = slices.Delete(v.watchers, i, i+1)
}

func (v *view) watched() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.watchers) > 0 && !v.closed
}

// writtenEnd returns where the published batches end. That is below the log's
// end while a truncation has yet to start the segment after its gap.
func (v *view) writtenEnd() int64 {
	now, _ := v.detailed()
	return min(now.LogEnd, now.activeSummary.End)
}
