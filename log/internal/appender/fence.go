package appender

import (
	"fmt"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A role is what a log was last told to be, since it was opened.
type role struct {
	leads bool
	epoch int32
	// fenced says that it has been a follower. Until then it takes any append that names no epoch.
	fenced bool
}

// BecomeLeader begins a leader epoch at the log's end. A parked log stays so, since a failover
// may reach thousands.
func (a *Appender) BecomeLeader(leaderEpoch int32) error {
	return a.callParked(func() error {
		if err := a.catchUpIfRoom(); err != nil {
			return err
		}
		if leaderEpoch < a.leaderEpoch {
			return fmt.Errorf("%w: %d is below %d", ErrStaleEpoch, leaderEpoch, a.leaderEpoch)
		}
		if a.role.fenced && !a.role.leads && leaderEpoch <= a.role.epoch {
			return fmt.Errorf("%w: %d is not above %d, in which the log follows", ErrStaleEpoch, leaderEpoch, a.role.epoch)
		}
		a.role.leads, a.role.epoch = true, leaderEpoch
		a.raiseEpoch(leaderEpoch)
		a.epochs = a.epochs.Begin(leaderEpoch, a.end())
		a.publish()
		return nil
	})
}

// BecomeFollower refuses every later append but a leader's batches. It works on a log that has
// failed or is parked too, and changes no file.
func (a *Appender) BecomeFollower(leaderEpoch int32) error {
	return a.callParked(func() error {
		if err := a.requireReplicated("BecomeFollower"); err != nil {
			return err
		}
		if a.role.fenced || a.role.leads {
			leaderEpoch = max(leaderEpoch, a.role.epoch)
		}
		a.role = role{epoch: leaderEpoch, fenced: true}
		return nil
	})
}

// admits reports whether the log may give offsets to a request's batch.
func (a *Appender) admits(r *request) bool {
	if r.namesEpoch {
		return a.role.leads && a.role.epoch == r.epoch && a.stagedEpoch() == r.epoch
	}
	return a.role.leads || !a.role.fenced
}

func (a *Appender) checkRole(r *request) error {
	switch {
	case a.admits(r):
		return nil
	case r.namesEpoch:
		return fmt.Errorf("%w in epoch %d", ErrNotLeader, r.epoch)
	}
	return fmt.Errorf("%w: it follows in epoch %d", ErrNotLeader, a.role.epoch)
}

// A Leader is log.Leader.
type Leader struct {
	Appender *Appender
	Epoch    int32
}

// Submit starts an append of records.
func (l Leader) Submit(records []record.Record) Pending {
	r := l.Appender.newRequest(fromClient)
	r.err = r.encode(record.Encoding{}, records)
	return l.submit(r)
}

// SubmitBatch starts an append of a producer's batch.
func (l Leader) SubmitBatch(b record.Batch) Pending { return l.submit(l.Appender.batchRequest(b)) }

// SubmitFromFirstSequence is the appender's, in the leader's epoch.
func (l Leader) SubmitFromFirstSequence(b record.Batch) Pending {
	r := l.Appender.batchRequest(b)
	r.fromFirstSequence = true
	return l.submit(r)
}

// SubmitEndTransaction starts an append of a marker.
func (l Leader) SubmitEndTransaction(m record.Marker, style txn.MarkerStyle) Pending {
	return l.submit(l.Appender.markerRequest(m, style))
}

func (l Leader) submit(r *request) Pending {
	r.namesEpoch, r.epoch = true, l.Epoch
	return l.Appender.submit(r)
}
