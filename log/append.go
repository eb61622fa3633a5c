package log

import (
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/record"
)

// AppendInfo says where an append went.
type AppendInfo struct {
	FirstOffset, LastOffset int64
	// AppendTime is the records' timestamp under [Options.LogAppendTime], in Unix
	// milliseconds, and otherwise zero.
	AppendTime int64
	// Duplicate says that the batch was a producer's retry. Nothing was written,
	// and the rest describes the original.
	Duplicate bool
}

// Append adds records as one batch, of which readers and recovery see all or
// nothing. It keeps no reference to them. A zero timestamp means now.
func (l *Log) Append(records ...record.Record) (AppendInfo, error) {
	return appended(l.appender.Append(appender.AnyOffset, records))
}

// AppendAt is [Log.Append] if the log ends at offset, and otherwise fails with
// [ErrUnexpectedOffset].
func (l *Log) AppendAt(offset int64, records ...record.Record) (AppendInfo, error) {
	if offset < 0 {
		return AppendInfo{}, appender.UnexpectedOffset(offset, l.Offsets().LogEnd)
	}
	return appended(l.appender.Append(offset, records))
}

func appended(info appender.Info, err error) (AppendInfo, error) { return AppendInfo(info), err }

// AppendBatch adds a producer's encoded batch as a Kafka leader would: it checks
// every record and the producer's sequence, and assigns offsets. It neither
// changes b nor keeps it.
func (l *Log) AppendBatch(b record.Batch) (AppendInfo, error) {
	return appended(l.appender.AppendBatch(b))
}

// SubmitBatch starts [Log.AppendBatch] without waiting for its sync, so that one
// goroutine can have many logs syncing at once. No later call overtakes it, not
// even [Log.Close]. The caller leaves b alone until Wait has returned.
//
// In a [Volume] the sync begins once someone waits, or within about a millisecond, so that
// all that has been submitted by then shares it.
func (l *Log) SubmitBatch(b record.Batch) *Pending { return &Pending{l.appender.SubmitBatch(b)} }

func init() {
	seam.Cork = func(l any) func() { return l.(*Log).appender.Cork() }
	seam.SubmitFromFirstSequence = func(l any, b []byte) any {
		if leader, ok := l.(Leader); ok {
			return &Pending{leader.leader.SubmitFromFirstSequence(b)}
		}
		return &Pending{l.(*Log).appender.SubmitFromFirstSequence(b)}
	}
}

// A Pending is an append that has been submitted. It serves one goroutine.
// The append goes ahead whether or not anyone waits for it.
type Pending struct{ pending appender.Pending }

// Wait returns the outcome, once the append is as durable as the log's
// [SyncPolicy] promises, or has failed. Later calls return the same.
func (p *Pending) Wait() (AppendInfo, error) { return appended(p.pending.Wait()) }
