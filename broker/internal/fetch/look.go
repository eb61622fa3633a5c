package fetch

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/log"
)

// A look is what one reading of a partition found: an error, a divergence or batches.
type look struct {
	entry   *entry
	leader  lead.Leader
	offsets log.Offsets

	err       error
	diverging *epochEnd
	fetched   *log.Fetched
	size      int64
	// cutShort says that a limit or a segment's end kept records back.
	cutShort bool
}

// An epochEnd is where a client's log parts from the leader's, at the latest.
type epochEnd struct {
	epoch int32
	end   int64
}

// failed reports whether the client has something to mend.
func (l *look) failed() bool { return l.err != nil || l.diverging != nil }

// urgent reports whether waiting would add nothing.
func (l *look) urgent() bool { return l.failed() || l.cutShort }

// read takes the batches, unless the look has failed already.
func (l *look) read(ctx context.Context, ask log.FetchRequest) {
	if l.err == nil {
		l.err = l.checkPosition()
	}
	if l.failed() {
		return
	}
	// A broker that is stopping still sends what it has.
	l.fetched, l.err = l.leader.Log.Fetch(context.WithoutCancel(ctx), ask)
	if l.err != nil {
		l.leader.Report(l.err)
		return
	}
	l.offsets, l.size = l.fetched.Offsets, l.fetched.Size()
	bound := l.offsets.HighWatermark
	if ask.Isolation == log.ReadCommitted {
		bound = l.offsets.LastStable
	}
	l.cutShort = l.fetched.NextOffset < bound
}

// checkPosition holds the client's offset against the epoch of the last batch that it has,
// if it names that (KIP-595).
func (l *look) checkPosition() error {
	e := l.entry
	if e.offset < 0 {
		// The log would take a negative offset for Earliest or Latest.
		return kerr.OffsetOutOfRange
	}
	if e.lastEpoch == lead.NoEpoch {
		return nil
	}
	l.offsets = l.leader.Log.Offsets()
	epoch, end := l.leader.EndOfEpoch(e.lastEpoch)
	if epoch == lead.NoEpoch || e.offset < l.offsets.LogStart {
		return kerr.OffsetOutOfRange
	}
	if epoch < e.lastEpoch || end < e.offset {
		l.diverging = &epochEnd{epoch, end}
	}
	return nil
}

// isRemote reports whether the partition would be read from an object store.
func (l *look) isRemote(ctx context.Context) bool {
	if l.err != nil {
		return false
	}
	local, err := l.leader.Log.ListOffset(context.WithoutCancel(ctx), log.EarliestLocal, log.ReadUncommitted)
	return err == nil && l.entry.offset < local.Offset && l.entry.offset >= l.leader.Log.Offsets().LogStart
}

// isCurrent reports whether a later look, which has only found the leader, would read the same.
func (l *look) isCurrent(later look) bool {
	if later.err != nil || later.leader != l.leader {
		return false
	}
	now := l.leader.Log.Offsets()
	now.Durable = l.offsets.Durable // which no client sees
	return now == l.offsets
}

// close lets go of the batches. They were only read from, so an error loses nothing.
func (l *look) close() {
	if l.fetched != nil {
		_ = l.fetched.Close()
	}
}
