package backup

import (
	"context"
	"fmt"
	"math"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A boundary decides where the copy of a log ends.
type boundary interface {
	find(ctx context.Context, source *Source, m *moment) (ending, error)
}

// An ending is where the source's batches stop, and what the backup adds to them.
type ending struct {
	cut int64
	// commits has the producers whose open transaction is committed, if it begins below
	// that offset.
	commits map[int64]int64
	// abortsLocal and abortsOthers say which of the other open transactions are aborted.
	abortsLocal, abortsOthers bool
	// rows are records to add, in batches.
	rows [][]record.Record
	// isOvertaken says that records below the cut may have gone for the sake of later ones.
	isOvertaken bool
}

// decide says what becomes of a producer's transaction at the cut.
func (e *ending) decide(p *txn.Producer) (commit, ends bool) {
	switch {
	case p.TxnFirstOffset < 0:
		return false, false
	case p.TxnFirstOffset < e.commits[p.ID]:
		return true, true
	case p.ID >= txn.FirstLocalID:
		return false, e.abortsLocal
	}
	return false, e.abortsOthers
}

func (e *ending) commitLocal(ids ...int64) {
	for _, id := range ids {
		e.commits[id] = math.MaxInt64
	}
}

// asItIs copies all that a log has, and leaves open what is not decided.
type asItIs struct{}

func (asItIs) find(_ context.Context, _ *Source, m *moment) (ending, error) {
	e := ending{cut: m.LogEnd, commits: make(map[int64]int64)}
	e.commitLocal(m.decided...)
	return e, nil
}

// until ends a log at a point in its past, and aborts what was open then.
type until struct {
	*seam.Point
	warn func(error)
}

func (u until) find(ctx context.Context, source *Source, m *moment) (ending, error) {
	e, err := asItIs{}.find(ctx, source, m)
	if err != nil {
		return e, err
	}
	e.abortsLocal, e.abortsOthers = true, true
	offset, err := u.offset(ctx, source, m)
	if err != nil || offset == m.LogEnd {
		return e, err
	}
	clear(e.commits)
	e.cut = offset
	err = m.walk(ctx, offset, func(b record.Batch) (bool, error) {
		// The header of a batch of magic 0 or 1 does not say where it begins.
		if source.Decoder.Reset(b) == nil && b.Magic() < 2 {
			if first := source.Decoder.Next(); first != nil {
				e.cut = min(offset, first.Offset)
			}
		}
		e.cut = min(e.cut, b.BaseOffset())
		return false, source.Decoder.Err()
	})
	if err != nil {
		return e, err
	}
	if e.cut < offset {
		u.warn(fmt.Errorf("offset %d lies inside a batch, which is never split, so the records from offset %d on are left out", offset, max(e.cut, m.LogStart)))
	}
	if !m.isKafkas() && e.cut < m.stored.GapsBelow && m.StoreURL == "" {
		u.warn(fmt.Errorf("the log has gaps up to offset %d; if compaction made them, a key that was written again later is missing", m.stored.GapsBelow))
	}
	return e, nil
}

// offset returns the first that is to be left out.
func (u until) offset(ctx context.Context, source *Source, m *moment) (int64, error) {
	if !u.IsTime {
		if u.Value <= m.LogStart || u.Value > m.LogEnd {
			return 0, fmt.Errorf("%w: the log has the offsets from %d up to %d, and cannot end at %d", view.ErrOutOfRange, m.LogStart, m.LogEnd, u.Value)
		}
		return u.Value, nil
	}
	found, err := m.FindTime(ctx, source.Decoder, u.Value, m.LogStart)
	switch {
	case err != nil:
		return 0, err
	case found.Offset < 0 || found.Offset >= m.LogEnd:
		u.warn(fmt.Errorf("no record is as late as that time, so all are restored, up to offset %d", m.LogEnd))
		return m.LogEnd, nil
	case found.Offset <= m.LogStart:
		return 0, fmt.Errorf("%w: the log has no record before that time", view.ErrOutOfRange)
	}
	return found.Offset, nil
}
