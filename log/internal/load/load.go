package load

import (
	"context"
	"fmt"
	"slices"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A Result is a loaded directory. Its parts are there for the taking, and Abandon
// frees them if nobody has.
type Result struct {
	// Status is corrected by what the segments have shown, and OnDisk is as it was read.
	Status
	OnDisk state.Stored
	Names  *Listing

	Segments []*segment.Segment
	// Tail has read the last segment, unless that stays sealed. Unsealed are the
	// others that were scanned.
	Tail          *segment.Tail
	Unsealed      []*replay.Rolled
	Unsnapshotted replay.Unsnapshotted
	// End is where the batches end, and LastBatch where the last scanned one begins.
	End, LastBatch int64
	Producers      *txn.State
	Epochs         epoch.History
	MaxEpoch       int32
	// EpochsHash is that of the epoch checkpoint, or 0 if none counts.
	EpochsHash int64
	TopicID    [16]byte

	// Sealed has the entries of Summaries, but for a scanned segment only if the
	// entry held when the log was closed.
	Summaries *state.Summaries
	Sealed    map[int64]*state.Entry
	// Inventory is what InventoryFile has, or, if that is Damaged, what the store has.
	Inventory     tier.Inventory
	InventoryFile *state.Summaries

	Torn   []TornWrite
	Damage []*segment.CorruptionError
	// GivenUp describes what the plan of a repair does without, of a volume's journal.
	GivenUp []error
	// overlaid is the durable offset with that journal, which a later status lacks.
	overlaid int64
}

// TornWrite is log.TornWrite.
type TornWrite struct {
	Path             string
	Position, Length int64
	Offset           int64
	SavedTo          string
}

// A loader is a load under way.
type loader struct {
	Result
	ctx      context.Context
	dir      *Dir
	replay   *replay.Replay
	lastData int64 // in Kafka's directory, the base of the last segment that is not empty
}

// Load reads the directory, which has that status.
func (d *Dir) Load(ctx context.Context, s Status) (*Result, error) {
	l := &loader{ctx: ctx, dir: d, Result: Result{Status: s, OnDisk: s.Stored}}
	if err := steps.InOrder(l.readJournal, l.listFiles, l.loadCopies, l.loadSegments, l.loadProducers, l.loadEpochs, l.loadTopicID); err != nil {
		l.Abandon()
		return nil, err
	}
	for _, s := range l.Segments {
		l.Damage = append(l.Damage, s.Damage()...)
	}
	if l.replay.Damage != nil && len(l.Damage) == 0 {
		l.Damage = append(l.Damage, l.replay.Damage)
	}
	l.Warnings = slices.Concat(l.Warnings, l.replay.Warnings)
	return &l.Result, nil
}

// Abandon frees the segments.
func (r *Result) Abandon() {
	view.Retire(r.Segments...)
	if r.Tail != nil {
		r.Tail.Close()
	}
}

// Change returns the change that shows readers what was loaded.
func (r *Result) Change(highWatermark int64) view.Change {
	c := view.Change{Add: r.Segments, Stored: &r.Superblock, Found: &view.Found{TopicID: r.TopicID}, Tail: r.ShownTail(highWatermark)}
	if len(r.Damage) > 0 {
		c.Found.Damage = r.Damage[0]
	}
	return c
}

// ShownTail returns the log's end as readers are to see it.
func (r *Result) ShownTail(highWatermark int64) *view.Tail {
	tail := new(view.Tail)
	tail.Set(r.End, highWatermark, r.Producers, r.Epochs)
	if r.Membership.Volume != 0 {
		tail.Journaled = min(max(r.overlaid, r.Announcement.Journaled), r.End)
	}
	return tail
}

func (l *loader) warn(name, reason string) {
	l.Warnings = append(l.Warnings, state.Damage(l.dir.Join(name), reason))
}

func (l *loader) readJournal() (err error) {
	if l.dir.Overlay != nil {
		l.GivenUp, err = l.dir.Overlay.Update(&l.Superblock)
		l.overlaid = l.Durable
	}
	return err
}

func (l *loader) listFiles() (err error) {
	if l.Names, err = l.dir.Resolve(l.ctx, &l.Status); err != nil {
		return err
	}
	if l.Owned {
		l.Summaries, l.Sealed, err = state.ReadSummaries(l.dir.Dir, layout.SummariesFile)
	} else {
		err = l.surveyKafka()
	}
	l.replay = replay.New(l.dir.Dir, l.Names.Snapshots, l.dir.HighWatermark(&l.Status))
	return err
}

// surveyKafka takes from the files what Strake's superblock would have said.
func (l *loader) surveyKafka() error {
	l.Summaries = state.NoSummaries(l.dir.Dir, layout.SummariesFile)
	l.LocalStart = l.LogStart
	if len(l.Names.Bases) > 0 {
		l.LocalStart = l.Names.Bases[0]
		l.LogStart = max(l.LogStart, l.LocalStart)
	} else if l.dir.ReadOnly {
		return l.dir.errNoLog()
	}
	for _, base := range slices.Backward(l.Names.Bases) {
		l.lastData = base
		if info, err := l.dir.Stat(l.Names.logName(base)); err != nil || info.Size > 0 {
			return err
		}
	}
	return nil
}

// loadCopies starts the log with the segments that are only in the store.
func (l *loader) loadCopies() (err error) {
	if l.StoreURL == "" {
		l.InventoryFile, l.Inventory = state.NoSummaries(l.dir.Dir, layout.RemoteFile), tier.Inventory{}
		return nil
	}
	if l.InventoryFile, l.Inventory, err = state.ReadSummaries(l.dir.Dir, layout.RemoteFile); err != nil {
		return err
	}
	stored := l.Superblock
	if !l.Inventory.Complete(&stored) {
		l.warn(layout.RemoteFile, "it does not list every copy in the store")
		folder, err := l.dir.Remote.Folder(&stored)
		if err != nil {
			return err
		}
		copies, err := folder.Copies(l.ctx, l.Claim.Number, l.TieredEnd)
		if err != nil {
			return err
		}
		l.Inventory, l.InventoryFile.Damaged = tier.NewInventory(copies), true
		if !l.Inventory.Complete(&stored) {
			return fmt.Errorf("%w: folder %s of %s lacks some of the offsets from %d to %d", tier.ErrStore, l.StoreName, l.StoreURL, l.LogStart, l.TieredEnd-1)
		}
	}
	for _, c := range l.Inventory.Live(&stored) {
		if c.Base < l.LocalStart {
			l.Segments = append(l.Segments, l.dir.Remote.Open(l.dir.Segments, &stored, l.Inventory[c.Base]))
		}
	}
	return nil
}

func (l *loader) loadProducers() error {
	err := l.replay.Reach(l.ctx, l.Segments, l.End)
	l.Producers = l.replay.Producers
	seam.ExpireIdle(l.Producers, l.dir.Now(), l.dir.ProducerExpiry)
	return err
}

// loadEpochs joins the epochs of the scanned batches to those in the checkpoint,
// which a directory of Strake's must vouch for.
func (l *loader) loadEpochs() error {
	data, err := l.dir.ReadFile(layout.EpochsFile)
	if vfs.IgnoreMissing(err) != nil {
		return err
	}
	present := len(data) > 0 && l.Resetting == 0
	stored, err := epoch.Parse(data)
	if present && err == nil && (!l.Owned || slices.Contains(l.EpochHashes[:], state.HashEpochs(data))) {
		l.EpochsHash, l.MaxEpoch = state.HashEpochs(data), max(l.MaxEpoch, stored.Latest())
	} else {
		if present {
			l.warn(layout.EpochsFile, "it is not what was written")
		}
		if stored, err = l.rebuildEpochs(); err != nil {
			return err
		}
	}
	for _, e := range l.Epochs {
		if len(stored) == 0 || e.Start >= stored[len(stored)-1].Start {
			stored = stored.Begin(e.Epoch, e.Start)
		}
	}
	l.Epochs = stored.Below(l.End)
	return nil
}

func (l *loader) rebuildEpochs() (history epoch.History, err error) {
	for _, s := range l.Segments {
		switch summary, known := s.Summary(); {
		case !known || summary.Size == 0 || err != nil:
		case summary.MinEpoch == summary.MaxEpoch:
			history = history.Begin(summary.MaxEpoch, summary.Base)
		default:
			err = s.Scan(l.ctx, func(p segment.Piece) bool {
				if p.Batch != nil {
					history = history.Add(p.Batch)
				}
				return true
			})
		}
	}
	return history, err
}

func (l *loader) loadTopicID() error {
	data, err := l.dir.ReadFile(layout.TopicIDFile)
	if err != nil {
		return vfs.IgnoreMissing(err)
	}
	if l.TopicID, err = checkpoint.ParseTopicID(data); err != nil {
		l.warn(layout.TopicIDFile, err.Error())
	}
	if wanted := l.dir.TopicID; wanted != [16]byte{} && l.TopicID != [16]byte{} && wanted != l.TopicID {
		return fmt.Errorf("%w: TopicID is %x, and %s belongs to topic %x", ErrInvalidOptions, wanted, l.dir.Path, l.TopicID)
	}
	return nil
}
