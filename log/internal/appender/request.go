package appender

import (
	"fmt"
	"sync"
	"time"

	"github.com/strake/strake/log/internal/coarse"
	"github.com/strake/strake/log/internal/latency"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// Info is log.AppendInfo.
type Info struct {
	FirstOffset, LastOffset, AppendTime int64
	Duplicate                           bool
}

// An origin says who wrote a request's bytes, and so what is checked behind the door.
type origin int

const (
	fromClient origin = iota
	fromLocalTxn
	fromCoordinator
	fromLeader
	fromDecision // a marker that the volume's journal has made durable already
)

// AnyOffset lets an append go wherever the log ends.
const AnyOffset = -1

// A request is one call's way through the door. For an append, the caller first does
// all that needs no lock: encoding and checking.
type request struct {
	job
	buffer []byte
	clock  coarse.Clock
	uses   uint
}

// A job is the part of a request that is cleared between uses.
type job struct {
	// change, unless nil, is what to run in the place of an append.
	change func() error
	// letsSleep says that it does not wake a parked log.
	letsSleep bool

	config  *Config
	now     int64
	started time.Time // zero unless this append's latency is sampled

	origin         origin
	batch          record.Batch // several, from a leader; in buffer, if it may be changed
	expectedOffset int64
	namesEpoch     bool
	epoch          int32
	condition      *condition
	txn            *Txn
	marker         record.Marker
	style          txn.MarkerStyle
	// fromFirstSequence says that a producer which the log does not know must send sequence 0.
	fromFirstSequence bool

	info Info
	err  error
}

var (
	requests = sync.Pool{New: func() any { return new(request) }}
	// Decoders holds *record.Decoder. Any number of requests may be pending, so none
	// keeps one, whose buffer can be thousands of times the size of the batch.
	Decoders = sync.Pool{New: func() any { return new(record.Decoder) }}
)

func (a *Appender) newRequest(from origin) *request {
	const latencySample = 64
	r := requests.Get().(*request)
	r.config, r.origin, r.expectedOffset = a.config.Load(), from, AnyOffset
	r.now = r.clock.Now(r.config.Clock)
	r.uses++
	// Two more readings of the clock would slow an unsynced append by a third.
	if r.config.Sync == 0 || r.uses%latencySample == 0 {
		r.started = time.Now()
	}
	return r
}

func (r *request) waitsForSync() bool { return r.config.Sync == 0 && r.origin != fromDecision }

// finish returns the outcome and recycles the request.
func (r *request) finish(durations *latency.Histogram) (Info, error) {
	info, err := r.info, r.err
	if err != nil {
		info = Info{}
	} else if !r.started.IsZero() {
		durations.Observe(time.Since(r.started))
	}
	const maxKeptBuffer = 4 << 20
	r.job = job{}
	if cap(r.buffer) > maxKeptBuffer {
		r.buffer = nil
	}
	requests.Put(r)
	return info, err
}

// Append adds records as one batch, if the log ends at offset or that is [AnyOffset].
func (a *Appender) Append(offset int64, records []record.Record) (Info, error) {
	r := a.newRequest(fromClient)
	r.expectedOffset = offset
	r.err = r.encode(record.Encoding{}, records)
	return a.do(r)
}

// AppendBatch adds a producer's batch.
func (a *Appender) AppendBatch(b record.Batch) (Info, error) { return a.do(a.batchRequest(b)) }

// SubmitBatch starts AppendBatch.
func (a *Appender) SubmitBatch(b record.Batch) Pending { return a.submit(a.batchRequest(b)) }

// SubmitFromFirstSequence is SubmitBatch, but takes only sequence 0 from an unknown producer.
func (a *Appender) SubmitFromFirstSequence(b record.Batch) Pending {
	r := a.batchRequest(b)
	r.fromFirstSequence = true
	return a.submit(r)
}

func (a *Appender) batchRequest(b record.Batch) *request {
	r := a.newRequest(fromClient)
	r.err = r.admit(b)
	return r
}

// encode makes the request's batch from records.
func (r *request) encode(enc record.Encoding, records []record.Record) (err error) {
	c := r.config
	if c.Policy.Compacted || c.MaxTimestampAge > 0 || c.MaxTimestampLead > 0 {
		if err := r.checkRecords(r.survey(records)); err != nil {
			return err
		}
	}
	if c.Compression != record.None {
		if size := record.EncodedSize(records...) - record.HeaderSize; size > c.MaxDecompressedBytes {
			return fmt.Errorf("%w: %d bytes of records exceed MaxDecompressedBytes (%d)", record.ErrTooLarge, size, c.MaxDecompressedBytes)
		}
	}
	enc.Codec, enc.Now = c.Compression, r.now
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
	c := r.config
	r.batch, r.buffer = b, r.buffer[:0]
	if err := r.checkSize(); err != nil {
		return err
	}
	if err := b.CheckCRC(); err != nil {
		return err
	}
	decoder := Decoders.Get().(*record.Decoder)
	defer Decoders.Put(decoder)
	decoder.MaxDecompressedBytes = c.MaxDecompressedBytes
	survey, err := decoder.Validate(b)
	if err != nil {
		return err
	}
	if err := checkProducerID(b.ProducerID()); err != nil {
		return err
	}
	if c.LogAppendTime && b.IsLogAppendTime() {
		return fmt.Errorf("%w: a producer may not set the time of the append", ErrInvalidTimestamp)
	}
	if err := r.checkRecords(survey); err != nil {
		return err
	}

	newest := max(survey.MaxTimestamp, record.NoTimestamp)
	if c.LogAppendTime || b.IsLogAppendTime() || b.MaxTimestamp() != newest {
		r.buffer = append(r.buffer, b...)
		r.batch = r.buffer
		r.batch.SetMaxTimestamp(newest)
	}
	if !c.Recompress || b.Codec() == c.Compression {
		return nil
	}
	afterCopy := len(r.buffer)
	if r.buffer, err = decoder.Rewrite(r.buffer, r.batch, record.Rewrite{Codec: c.Compression}); err != nil {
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
	switch c := r.config; {
	case s.Keyless && c.Policy.Compacted:
		return fmt.Errorf("%w: a compacted log takes no record without a key", record.ErrInvalid)
	case c.LogAppendTime || s.MinTimestamp == record.NoTimestamp:
	case c.MaxTimestampAge > 0 && s.MinTimestamp < r.now-c.MaxTimestampAge.Milliseconds():
		return fmt.Errorf("%w: %d is more than MaxTimestampAge (%v) before %d", ErrInvalidTimestamp, s.MinTimestamp, c.MaxTimestampAge, r.now)
	case c.MaxTimestampLead > 0 && s.MaxTimestamp > r.now+c.MaxTimestampLead.Milliseconds():
		return fmt.Errorf("%w: %d is more than MaxTimestampLead (%v) after %d", ErrInvalidTimestamp, s.MaxTimestamp, c.MaxTimestampLead, r.now)
	}
	return nil
}

func (r *request) checkSize() error {
	if size := int64(len(r.batch)); size > r.config.MaxBatchBytes {
		return fmt.Errorf("%w: %d bytes exceed MaxBatchBytes (%d)", record.ErrTooLarge, size, r.config.MaxBatchBytes)
	}
	return nil
}

// markerBytes is the most that a marker takes, once compaction has dated it.
const markerBytes = 87

// checkFitsSegment lets any marker through, or a transaction could open and never end.
func checkFitsSegment(b record.Batch, c *Config) error {
	if size := int64(len(b)); size > c.SegmentBytes && (size > markerBytes || !b.IsControl()) {
		return fmt.Errorf("%w: %d bytes exceed SegmentBytes (%d), so %w", record.ErrTooLarge, size, c.SegmentBytes, ErrExceedsSegment)
	}
	return nil
}

// UnexpectedOffset returns an [ErrUnexpectedOffset].
func UnexpectedOffset(offset, logEnd int64) error {
	return fmt.Errorf("%w: cannot append at %d, the log ends at %d", ErrUnexpectedOffset, offset, logEnd)
}
