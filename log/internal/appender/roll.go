package appender

import (
	"cmp"
	"context"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/syncer"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

func (a *Appender) capacity() int64 { return max(a.config.Load().SegmentBytes, markerBytes) }

// makeRoom rolls if the active segment should not take size more bytes, with
// the offsets from first to last. It then settles the earlier requests first.
func (a *Appender) makeRoom(r *request, size, first, last, timestamp int64) error {
	if a.hasRoom(r, size, last, timestamp) {
		return nil
	}
	if err := a.settle(); err != nil {
		return err
	}
	return a.roll(first, max(r.config.SegmentBytes, markerBytes, size))
}

func (a *Appender) hasRoom(r *request, size, last, timestamp int64) bool {
	c, active := r.config, a.active.Staged()
	age := r.now - a.firstAppendAt
	if active.FirstTimestamp != record.NoTimestamp {
		age = timestamp - active.FirstTimestamp
	}
	// A clock that was far ahead would keep the segment from ever growing old.
	horizon := r.now + time.Hour.Milliseconds()
	setBack := c.DistrustsFuture && active.FirstTimestamp > horizon && timestamp != record.NoTimestamp && timestamp <= horizon
	aged := age > c.RollAge.Milliseconds() || setBack
	return a.active.Fits(size, last) && (active.Size == 0 || active.Size+size <= c.SegmentBytes && !aged && !a.active.IndexFull(c.IndexBytes))
}

// Roll starts a new segment, unless the last one is empty.
func (a *Appender) Roll() error { return a.callCaughtUp(a.rollUnlessEmpty) }

// RollIfUnchanged is Roll if the log's end is still as in a snapshot. It needs no room.
func (a *Appender) RollIfUnchanged(was view.Snapshot) error {
	return a.callEvenIfFull(func() error {
		if a.active.Segment() != was.Active || a.end() != was.LogEnd {
			return nil
		}
		return a.rollUnlessEmpty()
	})
}

func (a *Appender) rollUnlessEmpty() error {
	if a.active.Staged().Size == 0 {
		return nil
	}
	return a.roll(a.end(), a.capacity())
}

// maxRolled bounds the descriptors and reserved space of rolled segments.
const maxRolled = 256

// roll starts a segment at base, and leaves the old one to be sealed. At the old
// one's own base, which must be empty, it only changes the capacity. Nothing may be staged.
func (a *Appender) roll(base, capacity int64) error {
	old, end := a.active, a.end()
	// What a failed write has left can wait for the sealing, unless its offsets are
	// about to become a gap.
	if err := old.Discard(); err != nil && (!vfs.IsFull(err) || base > end || syncer.IsFinal(old, err)) {
		return a.discard(err)
	}
	name, enlarges := layout.Name(base, layout.Log), base == old.Staged().Base
	var err error
	if enlarges {
		err = a.syncer.Trim(old)
	} else if a.syncer.Writers() > maxRolled { // the appends have outrun the disk
		err = a.Seal()
	}
	if err != nil {
		return err
	}
	next, err := a.dir.Segments.Create(name, capacity)
	if err != nil {
		// Left behind, the file would claim offsets that the old segment may yet get.
		if made, statErr := a.dir.Has(name); !enlarges && (made || statErr != nil) {
			_, _ = a.manifest.Apply(manifest.Discard{{name}}) // catching up finishes it
		}
		return cmp.Or(a.manifest.Err(), err)
	}
	if enlarges {
		a.activate(next, nil)
		return a.syncer.Dismiss(old)
	}
	a.expireProducers()
	a.appendedAt = a.config.Load().Now()
	next.Publish(a.appendedAt)
	a.activate(next, a.unsnapshotted.Roll(old.Segment(), base, a.producers))
	a.sealInBackground()
	if a.keys != nil {
		a.keys.Grown()
	}
	if base > end {
		a.gap = base
		a.owed.Store(true)
		err = a.syncGap()
	}
	if a.manifest.Err() == nil {
		a.publish()
	}
	a.events.Rolled(base)
	return err
}

// activate makes next the active segment. The one before it has been rolled, unless
// that is nil.
func (a *Appender) activate(next *segment.Writer, rolled *replay.Rolled) {
	a.active = next
	_, _ = a.manifest.Apply(manifest.Roll{Segment: next.Segment()}) // a roll cannot fail
	a.syncer.Track(next, rolled)
}

func (a *Appender) expireProducers() {
	c := a.config.Load()
	seam.ExpireIdle(a.producers, c.Now(), c.Policy.ProducerExpiry)
}

// Tidy catches up with what needs no room, expires producers, and replaces the index
// files that reads have found damaged.
func (a *Appender) Tidy() (hasProducers bool, err error) {
	err = a.callParked(func() error {
		if err := a.catchUpIfRoom(); err != nil {
			return err
		}
		a.expireProducers()
		hasProducers = a.producers.Len() > 0
		return nil
	})
	if err != nil || !a.manifest.NoteDamagedIndexes() {
		return hasProducers, err
	}
	return hasProducers, a.Seal()
}

// Settle returns the log with its rolled segments sealed, and with all that decides
// its transactions on the disk.
func (a *Appender) Settle() (now view.Snapshot, err error) {
	err = a.call(func() error { // so that no roll is half done
		now = a.view.Current()
		return nil
	})
	return now, cmp.Or(err, a.Seal(), a.Sync(), a.syncer.SyncPublished())
}

// DeleteBefore raises the log start to offset, or for view.Latest to the high watermark.
func (a *Appender) DeleteBefore(offset int64) error {
	trim := manifest.Trim{LogStart: offset}
	err := a.callEvenIfFull(func() error {
		now := a.view.Current()
		trim.Since = now.Truncation
		if offset == view.Latest {
			trim.LogStart = now.HighWatermark
		}
		switch {
		case trim.LogStart < 0 || trim.LogStart > now.HighWatermark:
			return view.OutOfRange(offset, 0, now.HighWatermark)
		case trim.LogStart == now.LogEnd:
			return a.rollUnlessEmpty()
		}
		return nil
	})
	if err == nil {
		_, err = a.Trim(trim)
	}
	return err
}

// Trim applies a trim once the segments that it drops are sealed and synced, as far
// as there is room for that. It works beside the appends, and holds no lock.
func (a *Appender) Trim(trim manifest.Trim) (manifest.Trimmed, error) {
	defer a.RetryLater()
	err := a.Seal()
	if err == nil && a.view.Current().Synced < trim.LogStart {
		err = a.manifest.IfRoom(a.syncer.SyncPublished())
	}
	if err == nil && trim.LogStart > a.view.Current().LogStart {
		err = a.manifest.IfRoom(a.cursors.BeforeTrim(context.Background(), trim.LogStart))
	}
	if err == nil {
		_, err = a.manifest.Apply(&trim)
	}
	moved := trim.Done != manifest.Trimmed{}
	if moved {
		a.events.Deleted(trim.Done)
	}
	if err != nil {
		return trim.Done, err
	}
	// On a full disk, there may only now be room for the first segment's snapshot.
	return trim.Done, cmp.Or(a.Seal(), a.manifest.TellKafka(moved))
}
