package replica

import (
	"errors"
	"fmt"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A follower carries out answers. Its partition's lock guards it.
type follower struct {
	log *log.Log
	// pending is the append under way, or nil.
	pending *log.Pending
	// leaderStart and leaderWatermark are to be taken over once that has succeeded, or are zero.
	leaderStart, leaderWatermark int64
	// owesSync says that the log may end with unsynced batches of transactions.
	owesSync bool
}

func (f *follower) append(a Answer) error {
	for rest := a.Batches; len(rest) > 0; {
		b, after, err := record.Split(rest)
		if err != nil {
			return err
		}
		if err := checkEpoch(b, a.Fetch.Epoch); err != nil {
			return err
		}
		f.owesSync = f.owesSync || b.IsTransactional()
		rest = after
	}
	if len(a.Batches) > 0 {
		f.pending = f.log.SubmitReplica(a.Batches)
	}
	f.leaderStart = a.LogStart
	f.leaderWatermark = a.HighWatermark
	return nil
}

// checkEpoch finds damage to a field that the CRC does not cover, and that would fence the log's
// later leaders.
func checkEpoch(b record.Batch, epoch int32) error {
	if b.LeaderEpoch() > epoch {
		return fmt.Errorf("%w: the batch at offset %d has leader epoch %d, in epoch %d", record.ErrCorrupt, b.BaseOffset(), b.LeaderEpoch(), epoch)
	}
	return nil
}

// finish completes the last answer, and makes the whole log fit to be acknowledged.
func (f *follower) finish() error {
	start, watermark := f.leaderStart, f.leaderWatermark
	if err := f.abandon(); err != nil {
		return err
	}
	o := f.log.Offsets()
	if o.Durable < o.LogEnd && (f.owesSync || syncsAlways(f.log)) {
		if err := f.log.Sync(); err != nil {
			return err
		}
	}
	f.owesSync = false
	watermark = min(watermark, o.LogEnd)
	if watermark > o.HighWatermark {
		if err := f.log.SetHighWatermark(watermark); err != nil {
			return err
		}
	}
	if start = min(start, watermark); start > o.LogStart {
		return f.log.DeleteBefore(start)
	}
	return nil
}

// abandon waits for the append under way, and forgets the rest of its answer.
func (f *follower) abandon() (err error) {
	if f.pending != nil {
		_, err = f.pending.Wait()
	}
	f.pending = nil
	f.leaderStart = 0
	f.leaderWatermark = 0
	return err
}

// truncate drops what the leader cannot have. The next fetch shows whether that was all.
func (f *follower) truncate(a Answer) error {
	end := a.CommonEnd
	if end < 0 {
		return fmt.Errorf("the leader's answer has the negative offset %d", end)
	}
	if found, ownEnd := f.log.EndOffsetForEpoch(a.CommonEpoch); found >= 0 {
		end = min(end, ownEnd)
	}
	err := f.log.TruncateTo(end)
	if errors.Is(err, log.ErrOffsetOutOfRange) {
		// The cut lies in a segment that only the object store has, so all is copied anew.
		return f.log.ResetAt(a.LogStart)
	}
	if o := f.log.Offsets(); err == nil && o.LogStart == a.Fetch.LogEnd && f.log.LatestEpoch() == a.Fetch.LastEpoch {
		// The epoch that the leader does not know is that of records which have been deleted.
		return f.log.ResetAt(o.LogStart)
	}
	return err
}

func syncsAlways(l *log.Log) bool { return l.Options().Sync == log.SyncAlways }
