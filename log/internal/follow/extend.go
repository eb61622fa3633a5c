package follow

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// An extension takes in what has been appended since the last look. It needs the
// follower's lock.
type extension struct {
	ctx    context.Context
	dir    *load.Dir
	log    *load.Result
	now    load.Status
	rolled []*segment.Segment
}

func (f *Follower) extend(ctx context.Context) error {
	log, was := &f.log, f.log.Superblock
	now, err := f.dir.Status()
	if err != nil {
		return err
	}
	if now.Owned != log.Owned || now.ID != was.ID || now.Generation != was.Generation {
		return errStale
	}
	shown, e := f.view.Current(), extension{ctx: ctx, dir: f.dir, log: log, now: now}
	end, highWatermark := log.End, f.dir.HighWatermark(&log.Status)
	if now.Owned {
		err = e.followStrake()
	} else {
		err = e.followKafka(shown.Version)
	}
	if err == nil {
		log.Status = e.now
	}
	f.refreshedAt.Store(new(time.Now()))
	if len(e.rolled) > 0 || log.End != end || log.Superblock != was || f.dir.HighWatermark(&log.Status) != highWatermark {
		f.view.Install(view.Change{Add: e.rolled, Stored: &log.Superblock, Tail: log.ShownTail(f.dir.HighWatermark(&log.Status))})
		shown = f.view.Current()
		if gone := shown.Between(0, shown.At(min(log.LogStart, log.LocalStart)).Base()); len(gone) > 0 {
			f.view.Install(view.Change{Drop: gone})
		}
	}
	return err
}

func (e *extension) followStrake() error {
	log, now := e.log, &e.now
	// The names of files may have told of a later start than the superblock does.
	now.LogStart, now.LocalStart = max(now.LogStart, log.LogStart), max(now.LocalStart, log.LocalStart)
	for log.Tail != nil {
		if err := e.readTail(); err != nil {
			return err
		}
		exists, err := e.dir.Has(layout.Name(log.End, layout.Log))
		if err != nil {
			return err
		}
		if !exists || log.End == log.Tail.Segment().Base() {
			break
		}
		if err := e.roll(); err != nil {
			return err
		}
	}
	after, err := e.dir.Status()
	if err == nil && (after.Generation != now.Generation || log.End < now.Durable || now.Live && log.End < now.VisibleEnd()) {
		return errStale
	}
	return err
}

func (e *extension) followKafka(shown *view.Version) error {
	names, err := e.dir.Resolve(e.ctx, &e.now)
	if err != nil {
		return err
	}
	bases := names.Bases
	if len(bases) == 0 || e.log.Tail == nil {
		return errStale
	}
	e.now.LocalStart, e.now.LogStart = bases[0], max(e.now.LogStart, bases[0])
	known := shown.Between(bases[0], math.MaxInt64)
	sameBase := func(s *segment.Segment, base int64) bool { return s.Base() == base }
	if len(known) == 0 || len(known) > len(bases) || !slices.EqualFunc(known, bases[:len(known)], sameBase) {
		return errStale
	}
	for _, base := range bases[len(known):] {
		if err := e.readTail(); err != nil {
			return err
		}
		if e.log.End != base {
			return errStale
		}
		if err := e.roll(); err != nil {
			return err
		}
	}
	return e.readTail()
}

// readTail stops at anything but an intact batch, which may be a write under way.
func (e *extension) readTail() error {
	log, rules := e.log, segment.NoRules()
	rules.GapsBelow, rules.Durable = e.now.GapsBelow, 0
	return log.Tail.Read(e.ctx, rules, e.now.VisibleEnd(), log.Producers, func(p segment.Piece) {
		log.Epochs = log.Epochs.Add(p.Batch)
		log.LastBatch, log.End = p.Batch.BaseOffset(), p.Batch.LastOffset()+1
	})
}

// roll goes on to the segment at the log's end.
func (e *extension) roll() error {
	next, err := e.dir.Segments.OpenTail(layout.Name(e.log.End, layout.Log))
	if err != nil {
		return err
	}
	// A writer that began a truncation before the file was open here may be cutting it.
	after, err := e.dir.Status()
	if err != nil || after.Generation != e.now.Generation {
		next.Segment().Retire()
		next.Close()
		return cmp.Or(err, errStale)
	}
	e.log.Tail.Close()
	e.log.Tail = next
	e.rolled = append(e.rolled, next.Segment())
	return nil
}
