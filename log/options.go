package log

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/clean"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// A SyncPolicy says when appends are forced to the disk. Under every policy an
// append that has returned survives the death of the process.
type SyncPolicy time.Duration

const (
	// SyncAlways syncs before an append returns. Concurrent appends share a sync.
	SyncAlways SyncPolicy = 0
	// SyncNever leaves it to [Log.Sync] and [Log.Close], as Kafka does.
	SyncNever SyncPolicy = -1
)

// SyncEvery starts a sync at most interval after an append.
func SyncEvery(interval time.Duration) SyncPolicy { return SyncPolicy(max(interval, 0)) }

// A Mode says what moves the high watermark. It is stored with the log.
type Mode int

const (
	// KeepMode leaves the mode as it is. A new log stands alone, and so does one
	// that Kafka wrote, from its first append on.
	KeepMode Mode = iota
	// Standalone has the high watermark follow the acknowledged appends. With
	// [Options.ReadOnly] it shows any log up to its end.
	Standalone
	// Replicated leaves the high watermark to [Log.SetHighWatermark].
	Replicated
)

// KeepNone stands for a size or an age of zero in [Retention] and [Compaction],
// where zero itself means no limit or the default.
const KeepNone = -1

// Options configure a log. The zero value is safe: every append is synced, and
// nothing expires.
type Options struct {
	// ReadOnly changes nothing on disk, takes no lock, and follows a writer in
	// another process.
	ReadOnly bool
	// MustExist refuses to create a log.
	MustExist bool
	Mode      Mode
	Sync      SyncPolicy
	// TopicID, unless zero, is stored for Kafka, or must match the stored one.
	TopicID [16]byte

	// SegmentBytes is the size at which a segment rolls: 1 GiB by default, and
	// less than 2 GiB.
	SegmentBytes int64
	// SegmentAge rolls a segment for a batch that is this much newer than its
	// first: 7 days by default.
	SegmentAge time.Duration
	// IndexBytes rolls a segment when an index is this large: 10 MiB by default.
	IndexBytes int64
	// IndexInterval is the number of bytes between index entries: 4096 by default.
	IndexInterval int64

	// MaxBatchBytes limits a batch as stored: 16 MiB by default. It does not
	// apply to replicated batches, or to those already in the log.
	MaxBatchBytes int64
	// MaxDecompressedBytes limits a batch's records: 256 MiB by default. For
	// reading it is never less than that.
	MaxDecompressedBytes int64
	// Compression is the codec of the batches that the log encodes. Recompress
	// converts those given to [Log.AppendBatch] too.
	Compression record.Codec
	Recompress  bool

	// LogAppendTime stamps every record with the time of its append.
	LogAppendTime bool
	// MaxTimestampAge and MaxTimestampLead, unless zero, refuse a record whose
	// own timestamp lies further in the past or the future.
	MaxTimestampAge, MaxTimestampLead time.Duration

	// ProducerExpiry, unless zero, forgets a producer that has no open
	// transaction, once both its last append and that batch's timestamp are this old.
	ProducerExpiry time.Duration
	// RequireFirstSequence has a log that ends at offset 0 take only sequence 0
	// from a producer, so that a second batch cannot overtake a first that is being
	// retried. It suits a broker. A log that is filled from elsewhere leaves it off.
	RequireFirstSequence bool
	// VerifyTransaction, unless nil, is asked before a batch opens a producer's
	// transaction, and its error refuses the batch. No marker can come between
	// the answer and the append, so it must be quick, and must neither write to
	// the log nor call [Log.Producers].
	VerifyTransaction func(producerID int64, epoch int16) error

	// Retention, Compaction and Tier say what [Log.Clean] does.
	Retention  Retention
	Compaction Compaction
	Tier       Tier
	// Upkeep, unless nil, cleans the log in the background.
	Upkeep *Upkeep

	// Clock, unless nil, replaces [time.Now] for timestamps, rolling and expiry.
	// It may be called from any goroutine, and must not use the log.
	Clock func() time.Time
	// Logger, unless nil, gets each event, and warnings.
	Logger *slog.Logger
	// OnEvent, unless nil, gets each event. It may be called from any goroutine, and
	// between two appends, so it must be quick, and must neither write to the log nor
	// call [Log.Producers].
	OnEvent func(Event)
	// Progress, unless nil, is told how many bytes [Log.Clean], [Log.Backup], [Verify] or
	// [Repair] has been through, of how many. It runs on the goroutine that does
	// the work, and must not change the log.
	Progress func(done, total int64)

	// KeyIndex keeps an index for [Log.Lookup] and [Log.AppendIf], of about 21 bytes for each
	// key. It is built from the records, so a log can be opened with and without it in turn.
	KeyIndex bool
	// TxnTimeout, unless zero, aborts a [Txn] that is still open this long after its first append,
	// whatever Clock says. Its calls then fail with [ErrTxnExpired]. Each keeps the limit that it
	// began with.
	TxnTimeout time.Duration
}

// Retention limits how much a log keeps. It deletes whole segments, oldest
// first, and none that reaches above the high watermark.
type Retention struct {
	// Age, unless zero, deletes a segment whose newest record is older.
	Age time.Duration
	// Bytes, unless zero, deletes a segment if that much is left without it.
	Bytes int64
	// IgnoreFutureTimestamps takes a segment to be no newer than its last
	// append, so that one wrong timestamp cannot keep it for ever.
	IgnoreFutureTimestamps bool
	// Acknowledged deletes a segment, other than the active one, once no [Cursor] has a record
	// left to read in it. With no cursor it deletes nothing. Age and Bytes wait for none.
	Acknowledged bool
}

// Compaction keeps only the latest committed record of each key. A record with
// a nil value, a tombstone, deletes its key.
type Compaction struct {
	// Enabled also refuses records with a nil key.
	Enabled bool
	// TombstoneAge is how long a tombstone or a spent marker stays after its
	// first compaction: a day by default.
	TombstoneAge time.Duration
	// MinLag spares segments with a record newer than this.
	MinLag time.Duration
	// MaxLag, unless zero, is the longest that a record waits for [Upkeep].
	MaxLag time.Duration
	// MinDirtyRatio is the share of uncompacted bytes at which [Upkeep] compacts:
	// a half by default. [Log.Clean] always does.
	MinDirtyRatio float64
	// KeyMapBytes bounds the memory for keys: 128 MiB by default. More keys than
	// fit take more passes.
	KeyMapBytes int64
	// BytesPerSecond, unless zero, throttles the reading.
	BytesPerSecond int64
}

const day = 24 * time.Hour

// WithDefaults returns the options with their defaults filled in, as
// [Log.Options] would.
func (o Options) WithDefaults() Options {
	o.SegmentBytes = cmp.Or(o.SegmentBytes, 1<<30)
	o.SegmentAge = cmp.Or(o.SegmentAge, 7*day)
	o.IndexBytes = cmp.Or(o.IndexBytes, 10<<20)
	o.IndexInterval = cmp.Or(o.IndexInterval, 4096)
	o.MaxBatchBytes = cmp.Or(o.MaxBatchBytes, 16<<20)
	o.MaxDecompressedBytes = cmp.Or(o.MaxDecompressedBytes, record.DefaultMaxDecompressedBytes)
	o.Compaction.TombstoneAge = cmp.Or(o.Compaction.TombstoneAge, day)
	o.Compaction.MinDirtyRatio = cmp.Or(o.Compaction.MinDirtyRatio, 0.5)
	o.Compaction.KeyMapBytes = cmp.Or(o.Compaction.KeyMapBytes, 128<<20)
	o.Tier.CacheBytes = cmp.Or(o.Tier.CacheBytes, 32<<20)
	o.Tier.Timeout = cmp.Or(o.Tier.Timeout, 30*time.Second)
	o.Tier.Backoff = cmp.Or(o.Tier.Backoff, 200*time.Millisecond)
	if o.Tier.Open == nil {
		o.Tier.Open = OpenDirStore
	}
	return o
}

// resolve returns the options with their defaults, or all that is wrong with them.
func (o Options) resolve() (*Options, error) {
	o = o.WithDefaults()
	if err := o.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidOptions, err)
	}
	return &o, nil
}

// Validate reports all that is wrong with the options, as [Open] would.
func (o Options) Validate() error {
	_, err := o.resolve()
	return err
}

func (o *Options) check() error {
	var problems []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	c, t := &o.Compaction, &o.Tier
	require(o.Mode >= KeepMode && o.Mode <= Replicated, "unknown Mode %d", o.Mode)
	require(o.Sync >= SyncNever, "Sync is a negative interval")
	require(o.SegmentBytes >= record.HeaderSize && o.SegmentBytes <= segment.MaxSize,
		"SegmentBytes %d is not between %d and %d", o.SegmentBytes, record.HeaderSize, segment.MaxSize)
	require(o.IndexBytes >= 24, "IndexBytes %d is less than two entries", o.IndexBytes)
	require(o.Compression <= record.Zstd, "unknown Compression %v", o.Compression)
	require(c.MinDirtyRatio >= 0 && c.MinDirtyRatio <= 1, "Compaction.MinDirtyRatio %v is not between 0 and 1", c.MinDirtyRatio)
	require(c.MaxLag == 0 || c.MaxLag >= c.MinLag, "Compaction.MaxLag is less than MinLag")
	require(!c.Enabled || t.URL == "", "a log cannot be both compacted and tiered")
	require(!o.ReadOnly || o.Upkeep == nil, "a ReadOnly log can have no Upkeep")
	for _, limit := range [...]struct {
		name         string
		value, least int64
	}{
		{"SegmentAge", int64(o.SegmentAge), 0},
		{"IndexInterval", o.IndexInterval, 0},
		{"MaxBatchBytes", o.MaxBatchBytes, 0},
		{"MaxDecompressedBytes", o.MaxDecompressedBytes, 0},
		{"MaxTimestampAge", int64(o.MaxTimestampAge), 0},
		{"MaxTimestampLead", int64(o.MaxTimestampLead), 0},
		{"TxnTimeout", int64(o.TxnTimeout), 0},
		{"ProducerExpiry", int64(o.ProducerExpiry), 0},
		{"Retention.Age", int64(o.Retention.Age), KeepNone},
		{"Retention.Bytes", o.Retention.Bytes, KeepNone},
		{"Compaction.TombstoneAge", int64(c.TombstoneAge), KeepNone},
		{"Compaction.MinLag", int64(c.MinLag), 0},
		{"Compaction.KeyMapBytes", c.KeyMapBytes, 0},
		{"Compaction.BytesPerSecond", c.BytesPerSecond, 0},
		{"Tier.Local.Age", int64(t.Local.Age), KeepNone},
		{"Tier.Local.Bytes", t.Local.Bytes, KeepNone},
		{"Tier.CacheBytes", t.CacheBytes, 0},
		{"Tier.Timeout", int64(t.Timeout), 0},
		{"Tier.Backoff", int64(t.Backoff), 0},
	} {
		require(limit.value >= limit.least, "%s is negative", limit.name)
	}
	return errors.Join(append(problems, t.check())...)
}

// forAppender, forStore and forCleaner return what each part goes by.
func (o *Options) forAppender() *appender.Config {
	rollAge := o.SegmentAge
	if c := &o.Compaction; c.Enabled && c.MaxLag > 0 {
		rollAge = min(rollAge, c.MaxLag)
	}
	return &appender.Config{
		Sync: time.Duration(o.Sync), RollAge: rollAge, SegmentBytes: o.SegmentBytes, IndexBytes: o.IndexBytes,
		MaxBatchBytes: o.MaxBatchBytes, MaxDecompressedBytes: o.MaxDecompressedBytes, Compression: o.Compression, Recompress: o.Recompress,
		LogAppendTime: o.LogAppendTime, MaxTimestampAge: o.MaxTimestampAge, MaxTimestampLead: o.MaxTimestampLead, Clock: o.Clock,
		DistrustsFuture:      o.LogAppendTime || o.Retention.IgnoreFutureTimestamps || o.Tier.Local.IgnoreFutureTimestamps,
		RequireFirstSequence: o.RequireFirstSequence, VerifyTransaction: o.VerifyTransaction, TxnTimeout: o.TxnTimeout,
		Policy: manifest.Policy{Compacted: o.Compaction.Enabled, StoreURL: o.Tier.URL, StoreName: o.Tier.Name, ProducerExpiry: o.ProducerExpiry},
	}
}

func (o *Options) forStore(dir string) tier.Config {
	t := &o.Tier
	open := func(url string) (tier.Store, error) { return t.Open(url) }
	return tier.Config{URL: t.URL, Name: cmp.Or(t.Name, filepath.Base(dir)), Open: open, CacheBytes: t.CacheBytes, Timeout: t.Timeout, Backoff: t.Backoff}
}

func (o *Options) forCleaner() *clean.Config {
	retention := func(r Retention) clean.Retention {
		return clean.Retention{
			Age: r.Age, Bytes: r.Bytes, IgnoreFutureTimestamps: r.IgnoreFutureTimestamps, Acknowledged: r.Acknowledged, LogAppendTime: o.LogAppendTime,
		}
	}
	return &clean.Config{
		Retention: retention(o.Retention), Local: retention(o.Tier.Local), Compaction: clean.Compaction(o.Compaction), Tiered: o.Tier.URL != "",
		SegmentBytes: o.SegmentBytes, IndexBytes: o.IndexBytes, ReadLimit: o.readLimit(), Now: o.now(), Progress: o.Progress,
		ProducerExpiry: o.ProducerExpiry,
	}
}

// now returns a function that gives the time in milliseconds.
func (o *Options) now() func() int64 {
	if clock := o.Clock; clock != nil {
		return func() int64 { return clock().UnixMilli() }
	}
	return func() int64 { return time.Now().UnixMilli() }
}

// readLimit is the limit on decompressing what the log has already accepted.
func (o *Options) readLimit() int64 {
	return max(o.MaxDecompressedBytes, record.DefaultMaxDecompressedBytes)
}
