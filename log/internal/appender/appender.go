// Package appender owns the end of a writable log: the active segment, the
// producers, the leader epochs and the syncing. Every call that changes the end goes
// through one door, and takes effect in the order in which it was made.
package appender

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/commit"
	"github.com/strake/strake/log/internal/cursor"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/keys"
	"github.com/strake/strake/log/internal/latency"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/park"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/syncer"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Package log describes these errors.
var (
	ErrReadOnly         = errors.New("log is read-only")
	ErrUnexpectedOffset = errors.New("unexpected offset")
	ErrExceedsSegment   = errors.New("no segment can hold it")
	ErrInvalidTimestamp = errors.New("invalid timestamp")
	ErrStaleEpoch       = errors.New("stale leader epoch")
	ErrNotLeader        = errors.New("log is not the leader")
	ErrWrongMode        = errors.New("wrong replication mode")
	ErrTxnDone          = errors.New("transaction has ended")
	ErrTxnExpired       = fmt.Errorf("%w: it was aborted for being open longer than TxnTimeout", ErrTxnDone)
)

// Config is the part of log.Options that appends go by. It never changes.
type Config struct {
	// Sync is 0 for always, negative for never, and else an interval.
	Sync, RollAge, MaxTimestampAge, MaxTimestampLead, TxnTimeout  time.Duration
	SegmentBytes, IndexBytes, MaxBatchBytes, MaxDecompressedBytes int64
	Compression                                                   record.Codec
	// DistrustsFuture says that a timestamp far ahead is taken for a wrong clock's.
	DistrustsFuture                                 bool
	Recompress, LogAppendTime, RequireFirstSequence bool
	VerifyTransaction                               func(producerID int64, epoch int16) error
	Clock                                           func() time.Time
	Policy                                          manifest.Policy
}

// Now returns the time in Unix milliseconds.
func (c *Config) Now() int64 {
	if c.Clock == nil {
		return time.Now().UnixMilli()
	}
	return c.Clock().UnixMilli()
}

// Events is told of what the appender has done besides appending.
type Events interface {
	manifest.Warner
	Rolled(base int64)
	Deleted(manifest.Trimmed)
	Failed(task string, err error)
}

// A Seat is a log's place in a volume. Journal and Slot, which is taken, are nil if it
// opens alone.
type Seat struct {
	Journal *journal.Journal
	Slot    *park.Slot
	manifest.Memberships
	// Joins is the membership under which the log journals. If recovery stores another, the
	// log has it only from FinishRecovery on.
	Joins state.Membership
	// StaysAwake says that the volume's lock would not guard it.
	StaysAwake bool
	// Decided are the transactions that recovery must commit if they are open.
	Decided []int64
}

// An Appender is safe for concurrent use. One from [ReadOnly] refuses every change.
type Appender struct {
	dir      *load.Dir
	view     *view.View
	manifest *manifest.Manifest // nil if read-only
	events   Events
	syncer   *syncer.Syncer
	config   atomic.Pointer[Config] // changes behind the door
	latency  latency.Histogram
	// These say that such background work is waiting to run.
	sealDue, syncDue, noteDue atomic.Bool

	// cursors is nil if read-only, and keys unless the log has that index. Neither changes once
	// Open has returned, and they have their own locks.
	cursors *cursor.Table
	keys    *keys.Index

	// member and slot are nil unless the log is in a volume.
	member *journal.Member
	slot   *park.Slot
	// joining, unless nil, is the membership that the superblock has yet to take.
	joining   atomic.Pointer[state.Membership]
	keptAwake atomic.Int32
	suspended atomic.Bool // see trySuspend
	hasLeft   atomic.Bool // the log needs the journal no more
	// deciding is taken before the door. A commit across logs shares it from checking
	// its transactions to marking them, and so keeps truncations and Close away.
	deciding sync.RWMutex
	// lowering is taken between deciding and the door, by truncations and Close. Whoever raises
	// or stores the high watermark from outside the door shares it. That cannot be deciding, for
	// which a checkpoint queues behind a sync.
	lowering sync.RWMutex
	// truncations is the superblock's count. It changes with both deciding and mu held,
	// except in a replicated log, which has no commits.
	truncations int64

	// The door is queue and mu together: see do. The fields below belong to whoever
	// holds mu, and so do the methods that do not say otherwise.
	queue *commit.Queue[*request]
	mu    sync.Mutex

	active        *segment.Writer
	producers     *txn.State
	epochs        epoch.History // of the batches in the log, so a truncation shortens it
	leaderEpoch   int32         // the greatest so far, which never falls; see stagedEpoch
	mode          state.Mode
	role          role
	appendedAt    int64
	era           int64 // see state.Announcement
	firstAppendAt int64 // in the active segment, for batches without timestamps
	unsnapshotted replay.Unsnapshotted
	marks         replay.Marks
	syncTimer     *time.Timer
	stage         stage
	draft         *draft   // nil unless batches wait for the journal
	journaled     int64    // the journal and the segments together have all below it
	written       *written // nil unless a condition has needed it
	nudgedAt      int64    // where the log ended when the key index was last told
	parked        bool
	head          [record.HeaderSize]byte // a copy of a borrowed header, to stamp
	tail          view.Tail               // kept here so that publishing allocates nothing
	arrears
}

// ReadOnly returns the appender of a read-only log.
func ReadOnly(dir *load.Dir, config *Config) *Appender {
	a := &Appender{dir: dir, syncer: new(syncer.Syncer)}
	a.config.Store(config)
	return a
}

// Open finishes recovery with what only appending can do, and returns how many local
// transactions it has aborted. It takes the manifest and the segments over, even if
// it fails.
func Open(dir *load.Dir, found *load.Result, v *view.View, m *manifest.Manifest, seat Seat, config *Config, events Events) (a *Appender, aborted int, err error) {
	a = &Appender{
		dir: dir, view: v, manifest: m, events: events, syncer: syncer.New(m, v, found.Durable),
		producers: found.Producers, epochs: found.Epochs, leaderEpoch: int32(found.Epoch), mode: found.Mode,
		firstAppendAt: config.Now(), unsnapshotted: found.Unsnapshotted, arrears: arrears{cutTo: -1},
		era: rand.Int64(), slot: seat.Slot, truncations: found.Truncations,
	}
	if seat.Journal != nil {
		a.member = seat.Journal.Join(seat.Joins.Incarnation, a)
		seam.Crowd(dir.Segments)
	}
	a.cursors = cursor.New(dir.Dir, v, m, a.member, events)
	a.cursors.SetPolicy(config.Sync)
	if seat.Joins != seat.Becomes {
		a.joining.Store(new(seat.Joins))
	}
	a.decided = slices.DeleteFunc(seat.Decided, func(id int64) bool {
		_, open := a.producers.Producer(id)
		return !open
	})
	a.config.Store(config)
	a.queue = commit.NewQueue(a.commit)
	err = a.call(func() (err error) {
		aborted, err = a.start(found)
		return err
	})
	switch {
	case err != nil:
		_ = m.Fail(err) // so that closing writes nothing
		_ = a.Close()
	case seat.StaysAwake:
		a.slot.Free()
	case a.slot != nil:
		a.slot.Offer(a)
	}
	return a, aborted, err
}

func (a *Appender) start(found *load.Result) (aborted int, err error) {
	if found.Tail != nil {
		a.active, err = found.Tail.Resume(a.capacity())
	} else {
		a.active, err = a.dir.Segments.Create(layout.Name(found.End, layout.Log), a.capacity())
	}
	if err != nil {
		return 0, err
	}
	a.appendedAt = a.active.Staged().ModTime
	a.activate(a.active, nil)
	a.publish()
	if found.EpochsHash != 0 || len(found.Epochs) > 0 {
		if err := a.manifest.TrimEpochs(); err != nil {
			return 0, err
		}
	}
	if err := a.manifest.TellKafka(false); err != nil {
		a.events.Warn("cannot write the log start to Kafka's checkpoint", err)
	}
	if found.End < found.LogStart { // after a truncation inside the first batch, or by Kafka's checkpoint
		a.cutTo = found.LogStart
	}
	a.findOrphans(nil)
	aborted = len(a.orphans)
	if err := steps.InOrder(a.Seal, a.catchUpIfRoom); err != nil {
		return 0, err
	}
	if found.Names.HasCursors {
		err := a.cursors.Recover()
		if a.manifest.IfRoom(err) != nil && !errors.Is(err, segment.ErrCorrupt) {
			return 0, err
		} else if err != nil {
			found.Warnings = append(found.Warnings, fmt.Errorf("cannot recover all the cursors: %w", err))
		}
		if a.unclamped = vfs.IsFull(err); a.unclamped {
			a.owed.Store(true)
		}
	}
	if a.dir.Replicated && a.mode != state.Replicated {
		// A replicated log never aborts a local transaction, even after a crash.
		return aborted, steps.InOrder(a.catchUp, a.writeOwedMarkers, a.syncer.SyncPublished, func() error { return a.setMode(state.Replicated) })
	}
	if len(a.orphans) > 0 {
		found.Warnings = append(found.Warnings, fmt.Errorf(
			"cannot yet abort the transactions that were left open (%d), so committed reads stop at them for now: %w", aborted, a.cause))
		aborted = 0
	}
	return aborted, nil
}

func (a *Appender) setMode(mode state.Mode) error {
	highWatermark := a.highWatermarkAt(a.end())
	if err := a.manifest.SaveMode(mode, highWatermark); err != nil {
		return err
	}
	a.mode, a.era = mode, rand.Int64()
	return nil
}

// Err returns why the log takes no writes, or nil. It needs no lock.
func (a *Appender) Err() error {
	if a.manifest == nil {
		return ErrReadOnly
	}
	return a.manifest.Err()
}

// Reconfigure changes the options between two appends.
func (a *Appender) Reconfigure(next *Config) error {
	if a.manifest == nil {
		return nil
	}
	return a.callParked(func() error {
		if err := a.catchUpIfRoom(); err != nil {
			return err
		}
		changesSync := next.Sync != a.config.Load().Sync
		if changesSync { // so that the new promise covers the earlier appends
			if err := a.syncer.SyncPublished(); err != nil {
				return err
			}
		}
		if err := a.manifest.SetPolicy(next.Policy); err != nil {
			return err
		}
		a.config.Store(next)
		if !changesSync {
			return nil
		}
		a.cancelSync()
		a.cursors.SetPolicy(next.Sync)
		return a.cursors.Sync()
	})
}

// Producers returns the known producers, by id.
func (a *Appender) Producers() (producers []txn.Producer) {
	_ = a.callParked(func() error { // it has no error
		producers = a.producers.Producers()
		return nil
	})
	return producers
}

// SetKeys gives the appender a key index to tell when the log has grown. It comes before any append.
func (a *Appender) SetKeys(index *keys.Index) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.keys, a.nudgedAt = index, a.end()
}

// Cursors returns those of a writable log.
func (a *Appender) Cursors() *cursor.Table { return a.cursors }

// CursorPositions returns where the cursors are, in a read-only log too.
func (a *Appender) CursorPositions(now view.Snapshot) (map[string]int64, error) {
	if a.cursors == nil {
		return cursor.Positions(a.dir.Dir, now)
	}
	return a.cursors.Positions(now)
}

// Superblock returns what is stored about the log.
func (a *Appender) Superblock() state.Superblock { return a.manifest.Superblock() }

// Close leaves the directory so that the next open has nothing to recover.
func (a *Appender) Close() error {
	a.deciding.Lock()
	defer a.deciding.Unlock()
	a.lowering.Lock()
	defer a.lowering.Unlock()
	released := false
	shutDown := func() error {
		err := a.stop()
		released = true
		a.view.Close()
		defer a.vacate()
		return errors.Join(err, a.syncer.Close(), a.manifest.Close())
	}
	err := a.callParked(shutDown)
	if !released { // a panic has failed the log, which leaves less to do
		err = a.callParked(shutDown)
	}
	return err
}

// stop aborts the local transactions, seals every segment, and refuses later changes.
func (a *Appender) stop() error {
	a.cancelSync()
	_ = a.manifest.Fail(a.wake()) // which leaves the log as a kill would
	a.manifest.NoteHighWatermark()
	a.findOrphans(nil)
	err := a.catchUpIfRoom()
	if err == nil && len(a.orphans) > 0 {
		a.events.Warn("open transactions are left to the next open", a.cause)
	}
	if a.Err() == nil {
		rolled := &replay.Rolled{Segment: a.active.Segment(), Next: a.end()}
		rolled.SetProducers(a.producers, true)
		a.syncer.Track(nil, rolled)
		a.manifest.NoteDamagedIndexes()
	}
	sealErr := a.Seal()
	cursorsErr := a.cursors.Close()
	return cmp.Or(sealErr, a.manifest.Stop(a.leaveVolume()), cursorsErr, err)
}

// Stats is the part of log.Stats that an appender keeps.
func (a *Appender) Stats() (appends, syncs latency.Latency) {
	return a.latency.Read(), a.syncer.Latency().Read()
}

func (a *Appender) end() int64 { return a.active.Staged().End }

func (a *Appender) highWatermarkAt(end int64) int64 {
	if a.mode == state.Standalone {
		return end
	}
	return a.view.Current().HighWatermark
}
