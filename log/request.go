package log

import (
	"fmt"
	"sync"
	"time"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// An origin says who wrote a request's bytes, and so what the writer checks.
type origin int

const (
	fromClient origin = iota
	fromLocalTxn
	fromCoordinator
	fromLeader
)

const anyOffset = -1

// A request is one append. Its caller does all that needs no lock, encoding and
// checking, and the writer does the rest.
type request struct {
	call
	buffer []byte
	clock  coarseClock
	uses   uint
}

// call is the part of a request that is cleared between uses.
type call struct {
	options *Options
	meters  *meters
	now     int64
	started time.Time // zero unless this append's latency is sampled

	origin         origin
	batch          record.Batch // several, from a leader; in buffer, if the writer may change it
	expectedOffset int64
	txn            *Txn
	marker         record.Marker
	style          txn.MarkerStyle

	info AppendInfo
	err  error
}

var requests = sync.Pool{New: func() any { return new(request) }}

func (l *Log) newRequest() *request {
	r := requests.Get().(*request)
	r.options, r.meters, r.expectedOffset = l.core.options.Load(), &l.core.meters, anyOffset
	r.now = r.clock.now(r.options)
	// Two more readings of the clock would slow an unsynced append by a third.
	if r.uses++; r.options.Sync == SyncAlways || r.uses%latencySample == 0 {
		r.started = time.Now()
	}
	return r
}

// borrowed reports whether the batch is the caller's, and so must not change.
func (r *request) borrowed() bool { return len(r.buffer) == 0 }

// finish returns the outcome and recycles the request.
func (r *request) finish() (info AppendInfo, err error) {
	if err = r.err; err == nil {
		if info = r.info; !r.started.IsZero() {
			r.meters.appendLatency.observe(time.Since(r.started))
		}
	}
	const maxKeptBuffer = 4 << 20
	if r.call = (call{}); cap(r.buffer) > maxKeptBuffer {
		r.buffer = nil
	}
	requests.Put(r)
	return info, err
}

// encode makes the request's batch from records.
func (r *request) encode(enc record.Encoding, records []record.Record) (err error) {
	o := r.options
	if o.Compaction.Enabled || o.MaxTimestampAge > 0 || o.MaxTimestampLead > 0 {
		if err := r.checkRecords(r.survey(records)); err != nil {
			return err
		}
	}
	if o.Compression != record.None {
		if size := record.EncodedSize(records...) - record.HeaderSize; size > o.MaxDecompressedBytes {
			return fmt.Errorf("%w: %d bytes of records exceed MaxDecompressedBytes (%d)", ErrTooLarge, size, o.MaxDecompressedBytes)
		}
	}
	enc.Codec, enc.Now = o.Compression, r.now
	if r.buffer, err = record.AppendBatch(r.buffer[:0], enc, records...); err != nil {
		return err
	}
	r.batch = r.buffer
	return r.checkSize()
}

func (r *request) survey(records []record.Record) record.Survey {
	s := record.Survey{MinTimestamp: r.now, MaxTimestamp: r.now}
	for i := range records {
		s.Keyless = s.Keyless || records[i].Key == nil
		if t := records[i].Timestamp; !t.IsZero() && t.UnixMilli() != record.NoTimestamp {
			s.MinTimestamp, s.MaxTimestamp = min(s.MinTimestamp, t.UnixMilli()), max(s.MaxTimestamp, t.UnixMilli())
		}
	}
	return s
}

// admit checks a client's batch, and copies it only if it has to change.
func (r *request) admit(b record.Batch) error {
	o := r.options
	r.batch, r.buffer = b, r.buffer[:0]
	if err := r.checkSize(); err != nil {
		return err
	}
	if err := b.CheckCRC(); err != nil {
		return err
	}
	// Any number of requests may be pending, so none keeps a decoder, whose buffer
	// can be thousands of times the size of the batch.
	decoder := decoders.Get().(*record.Decoder)
	defer decoders.Put(decoder)
	decoder.MaxDecompressedBytes = o.MaxDecompressedBytes
	survey, err := decoder.Validate(b)
	if err != nil {
		return err
	}
	if err := checkProducerID(b.ProducerID()); err != nil {
		return err
	}
	if o.LogAppendTime && b.IsLogAppendTime() {
		return fmt.Errorf("%w: a producer may not set the time of the append", ErrInvalidTimestamp)
	}
	if err := r.checkRecords(survey); err != nil {
		return err
	}

	newest := max(survey.MaxTimestamp, record.NoTimestamp)
	if o.LogAppendTime || b.IsLogAppendTime() || b.MaxTimestamp() != newest {
		r.buffer = append(r.buffer, b...)
		r.batch = r.buffer
		r.batch.SetMaxTimestamp(newest)
	}
	if !o.Recompress || b.Codec() == o.Compression {
		return nil
	}
	afterCopy := len(r.buffer)
	if r.buffer, err = decoder.Rewrite(r.buffer, r.batch, record.Rewrite{Codec: o.Compression}); err != nil {
		return err
	}
	r.batch = r.buffer[afterCopy:]
	return r.checkSize()
}

func checkProducerID(id int64) error {
	if id >= txn.FirstLocalID {
		return fmt.Errorf("%w: producer ids from %d on are for local transactions", record.ErrInvalid, int64(txn.FirstLocalID))
	}
	return nil
}

func (r *request) checkRecords(s record.Survey) error {
	o := r.options
	if s.Keyless && o.Compaction.Enabled {
		return fmt.Errorf("%w: a compacted log takes no record without a key", record.ErrInvalid)
	}
	switch {
	case o.LogAppendTime || s.MinTimestamp == record.NoTimestamp:
	case o.MaxTimestampAge > 0 && s.MinTimestamp < r.now-o.MaxTimestampAge.Milliseconds():
		return fmt.Errorf("%w: %d is more than MaxTimestampAge (%v) before %d", ErrInvalidTimestamp, s.MinTimestamp, o.MaxTimestampAge, r.now)
	case o.MaxTimestampLead > 0 && s.MaxTimestamp > r.now+o.MaxTimestampLead.Milliseconds():
		return fmt.Errorf("%w: %d is more than MaxTimestampLead (%v) after %d", ErrInvalidTimestamp, s.MaxTimestamp, o.MaxTimestampLead, r.now)
	}
	return nil
}

func (r *request) checkSize() error {
	if size := int64(len(r.batch)); size > r.options.MaxBatchBytes {
		return fmt.Errorf("%w: %d bytes exceed MaxBatchBytes (%d)", ErrTooLarge, size, r.options.MaxBatchBytes)
	}
	return nil
}

func checkFitsSegment(b record.Batch, o *Options) error {
	if size := int64(len(b)); size > o.SegmentBytes {
		return fmt.Errorf("%w: %d bytes exceed SegmentBytes (%d), so %w", ErrTooLarge, size, o.SegmentBytes, ErrExceedsSegment)
	}
	return nil
}

func unexpectedOffset(offset, logEnd int64) error {
	return fmt.Errorf("%w: cannot append at %d, the log ends at %d", ErrUnexpectedOffset, offset, logEnd)
}
