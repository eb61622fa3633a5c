package log

import (
	"github.com/strake/strake/internal/commit"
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
	return l.appendRecords(anyOffset, records)
}

// AppendAt is [Log.Append] if the log ends at offset, and otherwise fails with
// [ErrUnexpectedOffset].
func (l *Log) AppendAt(offset int64, records ...record.Record) (AppendInfo, error) {
	if offset < 0 {
		return AppendInfo{}, unexpectedOffset(offset, l.Offsets().LogEnd)
	}
	return l.appendRecords(offset, records)
}

func (l *Log) appendRecords(offset int64, records []record.Record) (AppendInfo, error) {
	r := l.newRequest()
	r.expectedOffset = offset
	r.err = r.encode(record.Encoding{}, records)
	return l.do(r)
}

// AppendBatch adds a producer's encoded batch as a Kafka leader would: it checks
// every record and the producer's sequence, and assigns offsets. It neither
// changes b nor keeps it.
func (l *Log) AppendBatch(b record.Batch) (AppendInfo, error) {
	r := l.newRequest()
	r.err = r.admit(b)
	return l.do(r)
}

// SubmitBatch starts [Log.AppendBatch] without waiting for its sync, so that one
// goroutine can have many logs syncing at once. Batches are appended in the
// order of their submission. The caller leaves b alone until Wait has returned.
func (l *Log) SubmitBatch(b record.Batch) *Pending {
	r := l.newRequest()
	r.err = r.admit(b)
	return l.submit(r)
}

// A Pending is an append that has been submitted. It serves one goroutine.
// The append goes ahead whether or not anyone waits for it.
type Pending struct {
	queued *request
	queue  *commit.Queue[*request]
	ticket commit.Ticket
	info   AppendInfo
	err    error
}

// Wait returns the outcome, once the append is as durable as the log's
// [SyncPolicy] promises, or has failed. Later calls return the same.
func (p *Pending) Wait() (AppendInfo, error) {
	if p.queued != nil {
		p.queue.Wait(p.ticket)
		p.info, p.err = p.queued.finish()
		p.queued = nil
	}
	return p.info, p.err
}

// do carries out a request, unless preparing it failed.
func (l *Log) do(r *request) (AppendInfo, error) {
	switch {
	case l.writer == nil:
		r.err = ErrReadOnly
	case r.err != nil:
	case l.writer.queues(r):
		l.writer.queue.Do(r)
	default:
		l.writer.commit([]*request{r})
	}
	return r.finish()
}

func (l *Log) submit(r *request) *Pending {
	if l.writer != nil && r.err == nil && l.writer.queues(r) {
		return &Pending{queued: r, queue: l.writer.queue, ticket: l.writer.queue.Submit(r)}
	}
	info, err := l.do(r)
	return &Pending{info: info, err: err}
}

// queues reports whether r has a sync to share, or would overtake what was
// submitted before the policy changed.
func (w *writer) queues(r *request) bool { return r.options.Sync == SyncAlways || w.queue.Busy() }
