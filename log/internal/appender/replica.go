package appender

import (
	"errors"
	"fmt"
	"math"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
)

// AppendReplica adds a leader's batches.
func (a *Appender) AppendReplica(batches []byte) (Info, error) {
	return a.do(a.replicaRequest(batches))
}

// SubmitReplica starts AppendReplica.
func (a *Appender) SubmitReplica(batches []byte) Pending { return a.submit(a.replicaRequest(batches)) }

func (a *Appender) requireReplicated(call string) error {
	if a.mode != state.Replicated {
		return fmt.Errorf("%w: %s needs a log opened as Replicated", ErrWrongMode, call)
	}
	return nil
}

func (a *Appender) replicaRequest(batches []byte) *request {
	r := a.newRequest(fromLeader)
	r.err = r.admitReplica(batches)
	return r
}

// admitReplica checks the batches against each other.
func (r *request) admitReplica(batches []byte) error {
	rest, next := batches, int64(0)
	for len(rest) > 0 {
		b, after, err := record.Split(rest)
		if errors.Is(err, record.ErrIncomplete) {
			break
		}
		if err != nil {
			return err
		}
		if err := b.CheckCRC(); err != nil {
			return fmt.Errorf("at offset %d: %w", b.BaseOffset(), err)
		}
		if b.BaseOffset() < next {
			return fmt.Errorf("%w: a batch at %d follows one that ends at %d", ErrUnexpectedOffset, b.BaseOffset(), next-1)
		}
		if last := b.LastOffset(); last < b.BaseOffset() || last == math.MaxInt64 || b.LeaderEpoch() < epoch.None {
			return fmt.Errorf("%w: offsets %d to %d in leader epoch %d", record.ErrInvalid, b.BaseOffset(), last, b.LeaderEpoch())
		}
		rest, next = after, b.LastOffset()+1
	}
	r.batch = batches[:len(batches)-len(rest)]
	return nil
}

// stageReplica stages a leader's batches.
func (a *Appender) stageReplica(r *request) error {
	r.info = Info{FirstOffset: a.end(), LastOffset: a.end() - 1}
	if err := a.requireReplicated("AppendReplica"); err != nil || len(r.batch) == 0 {
		return err
	}
	if a.role.fenced && a.role.leads {
		return fmt.Errorf("%w: the log leads in epoch %d, and so takes no other leader's batches", ErrStaleEpoch, a.role.epoch)
	}
	newest, err := a.checkReplica(r)
	if err != nil {
		return err
	}
	// Recovery could not tell from the batches that an epoch began before a gap.
	size, first, last := int64(len(r.batch)), r.info.FirstOffset, r.info.LastOffset
	if first != a.end() && a.hasUnusedEpoch() {
		if err := a.manifest.SaveEpochs(); err != nil {
			return err
		}
	}
	// As in Kafka, one roll serves all the batches, if one segment can hold them.
	together := size <= r.config.SegmentBytes && last-first <= math.MaxInt32
	if together {
		err = a.makeRoom(r, size, first, last, newest)
	}
	for b := range view.Batches(r.batch) {
		if !together {
			err = a.makeRoom(r, int64(len(b)), b.BaseOffset(), b.LastOffset(), b.MaxTimestamp())
		}
		if err != nil {
			return err
		}
		if err := a.add(r, b, nil); err != nil {
			return err
		}
	}
	return nil
}

// hasUnusedEpoch reports whether the last epoch has no batch.
func (a *Appender) hasUnusedEpoch() bool { return len(a.epochs.Below(a.end())) < len(a.epochs) }

// checkReplica checks the batches against the log, and notes their offsets.
func (a *Appender) checkReplica(r *request) (newest int64, err error) {
	newest, hasProducers := record.NoTimestamp, false
	for b := range view.Batches(r.batch) {
		// A follower that refused what its leader has would never catch up.
		if err := checkFitsSegment(b, r.config); err != nil && !a.role.fenced {
			return 0, err
		}
		newest, r.info.LastOffset = max(newest, b.MaxTimestamp()), b.LastOffset()
		hasProducers = hasProducers || b.ProducerID() >= 0
	}
	first := r.batch.BaseOffset()
	r.info.FirstOffset = first
	if first >= a.end() && !hasProducers {
		return newest, nil
	}
	// What follows looks at settled state, and tries the batches on a stage of its own.
	if err := a.settle(); err != nil {
		return 0, err
	}
	if first < a.end() && (r.batch.LastOffset() < a.end() || a.view.Current().LogStart < a.end()) {
		return 0, UnexpectedOffset(first, a.end())
	}
	if err := a.tryProducers(r); err != nil || first >= a.end() {
		return newest, err
	}
	return newest, a.reset(first)
}

func (a *Appender) tryProducers(r *request) error {
	a.producers.Stage()
	defer a.producers.Rollback()
	seam.SetAppendTime(a.producers, r.now)
	for b := range view.Batches(r.batch) {
		if err := a.producers.CheckReplica(b); err != nil {
			return err
		}
		a.producers.Apply(b)
	}
	return nil
}
