package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// serve looks at the log without the lock, and so checks afterwards that it has still been the
// log of the fetch's epoch.
func (t *term) serve(ctx context.Context, f Fetch, maxBytes int64) (Answer, error) {
	inSync, err := t.checkFetch(f)
	if err != nil {
		return Answer{}, err
	}
	a, err := t.compare(f, inSync)
	if err == nil && a.Action == Append {
		advanced := t.acknowledge(f)
		var isAll bool
		isAll, err = t.read(ctx, &a, maxBytes)
		if advanced && isAll && !inSync {
			t.holdFor(f)
		}
	}
	if _, deposed := t.checkFetch(f); deposed != nil {
		return Answer{}, deposed
	}
	return a, err
}

func (t *term) checkFetch(f Fetch) (inSync bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Contains(t.state.InSync, f.Follower), t.checkLocked(f)
}

func (t *term) checkLocked(f Fetch) error {
	if t.ended || f.Epoch != t.state.Epoch || f.Follower == t.state.Leader || !slices.Contains(t.state.Replicas, f.Follower) {
		return fmt.Errorf("%w of replica %d in epoch %d", log.ErrNotLeader, f.Follower, f.Epoch)
	}
	return nil
}

// compare says what must happen to the follower's log. Two logs that have the same epoch at an
// offset are the same up to there, since an epoch has one leader.
func (t *term) compare(f Fetch, inSync bool) (Answer, error) {
	epoch, end := t.log.EndOffsetForEpoch(f.LastEpoch)
	o := t.log.Offsets()
	a := Answer{Fetch: f, LogStart: o.LogStart, HighWatermark: o.HighWatermark}
	if f.LastEpoch < 0 { // its log is empty, or predates epochs
		epoch, end = f.LastEpoch, o.LogEnd
	}
	switch {
	case f.LastEpoch > f.Epoch:
		return a, fmt.Errorf("replica %d has records of epoch %d, which has not begun", f.Follower, f.LastEpoch)
	case f.LogEnd < o.LogStart:
		a.Action = Reset
	case f.LogEnd == o.LogStart && f.HighWatermark < f.LogEnd && !inSync:
		// The epochs to check its last records by are gone.
		a.Action = Reset
	case epoch != f.LastEpoch || end < f.LogEnd:
		a.Action = Truncate
		a.CommonEpoch = epoch
		a.CommonEnd = end
	}
	return a, nil
}

// read completes an answer to append, and reports whether it has batches up to the log's end.
func (t *term) read(ctx context.Context, a *Answer, maxBytes int64) (isAll bool, err error) {
	f := a.Fetch
	if o := t.log.Offsets(); f.LogEnd == o.LogEnd {
		a.HighWatermark = o.HighWatermark
		return false, nil
	}
	fetched, err := t.log.Fetch(ctx, log.FetchRequest{Offset: f.LogEnd, Isolation: log.ReadReplica, MaxBytes: maxBytes})
	if errors.Is(err, log.ErrOffsetOutOfRange) { // the log's start has just passed it
		a.Action = Reset
		a.LogStart = t.log.Offsets().LogStart
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer fetched.Close()
	a.HighWatermark = fetched.Offsets.HighWatermark
	batches, err := fetched.Bytes()
	if err != nil || len(batches) == 0 {
		return false, err
	}
	if err := t.checkBatches(batches, f.Epoch); err != nil {
		return false, fmt.Errorf("%w: %s, from offset %d: %w", log.ErrCorrupt, t.log.Dir(), f.LogEnd, err)
	}
	if base := record.Batch(batches).BaseOffset(); base < f.LogEnd && f.LogStart < f.LogEnd {
		// Only an empty log can take a batch that straddles its end.
		a.Action = Truncate
		a.CommonEpoch = f.LastEpoch
		a.CommonEnd = base
		return false, nil
	}
	a.Batches = batches
	return fetched.NextOffset == fetched.Offsets.LogEnd, nil
}

func (t *term) checkBatches(batches []byte, epoch int32) error {
	var span epochSpan
	for len(batches) > 0 {
		b, rest, err := record.Split(batches)
		if err != nil {
			return err
		}
		if err := errors.Join(b.CheckCRC(), checkEpoch(b, epoch)); err != nil {
			return err
		}
		if !span.has(b) {
			span = t.spanOf(b.LeaderEpoch())
		}
		// The history forgets the records that are deleted.
		if !span.has(b) && b.LastOffset() >= t.log.Offsets().LogStart {
			return fmt.Errorf("the batch at offset %d has leader epoch %d, which the log's history denies", b.BaseOffset(), b.LeaderEpoch())
		}
		batches = rest
	}
	return nil
}

// An epochSpan has the offsets of one leader epoch. No CRC covers a batch's epoch, and a follower
// would build its history on a wrong one.
type epochSpan struct {
	epoch      int32
	start, end int64
}

func (s epochSpan) has(b record.Batch) bool {
	return b.LeaderEpoch() < 0 || b.LeaderEpoch() == s.epoch && s.start <= b.LastOffset() && b.LastOffset() < s.end
}

func (t *term) spanOf(epoch int32) epochSpan {
	found, end := t.log.EndOffsetForEpoch(epoch)
	_, start := t.log.EndOffsetForEpoch(epoch - 1)
	return epochSpan{found, start, end}
}
