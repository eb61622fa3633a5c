package logcopy

import (
	"context"
	"fmt"
	"math"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A Boundary decides where the copy of a log ends.
type Boundary interface {
	// Find is called anew for each attempt at the log.
	Find(ctx context.Context, source *Source, m *Moment) (Ending, error)
}

// An Ending is where the source's batches stop, and what the backup adds to them.
type Ending struct {
	// Cut is the first offset of the source that is left out.
	Cut int64
	// Commits has the producers whose open transaction is committed, if it begins below
	// that offset.
	Commits map[int64]int64
	// AbortsLocal and AbortsOthers say which of the other open transactions are aborted.
	AbortsLocal, AbortsOthers bool
	// Rows are records to add, in batches.
	Rows [][]record.Record
	// IsOvertaken says that records below the cut may have gone for the sake of later ones.
	IsOvertaken bool
}

// decide says what becomes of a producer's transaction at the cut.
func (e *Ending) decide(p *txn.Producer) (commit, ends bool) {
	switch {
	case p.TxnFirstOffset < 0:
		return false, false
	case p.TxnFirstOffset < e.Commits[p.ID]:
		return true, true
	case p.ID >= txn.FirstLocalID:
		return false, e.AbortsLocal
	}
	return false, e.AbortsOthers
}

// CommitLocal has the open transactions of a volume's producers committed, wherever they begin.
func (e *Ending) CommitLocal(ids ...int64) {
	for _, id := range ids {
		e.Commits[id] = math.MaxInt64
	}
}

// AsItIs copies all that a log has, and leaves open what is not decided.
type AsItIs struct{}

// Find implements [Boundary].
func (AsItIs) Find(_ context.Context, _ *Source, m *Moment) (Ending, error) {
	e := Ending{Cut: m.LogEnd, Commits: make(map[int64]int64)}
	e.CommitLocal(m.decided...)
	return e, nil
}

// Until ends a log at a point in its past, and aborts what was open then.
type Until struct {
	Point *seam.Point
	Warn  func(error)
}

// Find implements [Boundary].
func (u Until) Find(ctx context.Context, source *Source, m *Moment) (Ending, error) {
	e, err := AsItIs{}.Find(ctx, source, m)
	if err != nil {
		return e, err
	}
	e.AbortsLocal, e.AbortsOthers = true, true
	offset, err := u.offset(ctx, source, m)
	if err != nil || offset == m.LogEnd {
		return e, err
	}
	clear(e.Commits)
	e.Cut = offset
	err = m.Walk(ctx, offset, func(b record.Batch) (bool, error) {
		// The header of a batch of magic 0 or 1 does not say where it begins.
		if source.Decoder.Reset(b) == nil && b.Magic() < 2 {
			if first := source.Decoder.Next(); first != nil {
				e.Cut = min(offset, first.Offset)
			}
		}
		e.Cut = min(e.Cut, b.BaseOffset())
		return false, source.Decoder.Err()
	})
	if err != nil {
		return e, err
	}
	if e.Cut < offset {
		u.Warn(fmt.Errorf("offset %d lies inside a batch, which is never split, so the records from offset %d on are left out", offset, max(e.Cut, m.LogStart)))
	}
	if !m.isKafkas() && e.Cut < m.Stored.GapsBelow && m.StoreURL == "" {
		u.Warn(fmt.Errorf("the log has gaps up to offset %d; if compaction made them, a key that was written again later is missing", m.Stored.GapsBelow))
	}
	return e, nil
}

// offset returns the first that is to be left out.
func (u Until) offset(ctx context.Context, source *Source, m *Moment) (int64, error) {
	if !u.Point.IsTime {
		if u.Point.Value <= m.LogStart || u.Point.Value > m.LogEnd {
			return 0, fmt.Errorf("%w: the log has the offsets from %d up to %d, and cannot end at %d", view.ErrOutOfRange, m.LogStart, m.LogEnd, u.Point.Value)
		}
		return u.Point.Value, nil
	}
	found, err := m.FindTime(ctx, source.Decoder, u.Point.Value, m.LogStart)
	switch {
	case err != nil:
		return 0, err
	case found.Offset < 0 || found.Offset >= m.LogEnd:
		u.Warn(fmt.Errorf("no record is as late as that time, so all are restored, up to offset %d", m.LogEnd))
		return m.LogEnd, nil
	case found.Offset <= m.LogStart:
		return 0, fmt.Errorf("%w: the log has no record before that time", view.ErrOutOfRange)
	}
	return found.Offset, nil
}
