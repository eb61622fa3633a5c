// Package record reads and writes Kafka's record batches, the unit that a log
// stores and a broker sends. It does no I/O.
//
// [AppendBatch] encodes records as a batch of magic 2, the current format,
// compressed with any of Kafka's codecs. [Split] cuts stored bytes into batches,
// a [Batch] answers for its header, and a [Decoder] walks, validates or rewrites
// its records without copying them. Magic 0 and 1 are read but never written.
//
// Damaged or forged bytes yield an error that matches one of [ErrCorrupt],
// [ErrInvalid], [ErrTooLarge] and [ErrIncomplete]. Only [Batch.CheckCRC] checks
// the checksum. Input is read on the calling goroutine alone, so it may be a
// mapping guarded by [runtime/debug.SetPanicOnFault].
package record

import (
	"errors"
	"fmt"
	"time"
)

// A Record is one entry of a log. A nil Key or Value is Kafka's null, which
// stays distinct from an empty one.
type Record struct {
	// Offset is set on reading and ignored on writing.
	Offset int64
	// Timestamp is stored in milliseconds. The zero time is written as the
	// present, and a record without one has time.UnixMilli(NoTimestamp).
	Timestamp  time.Time
	Key, Value []byte
	Headers    []Header
}

// A Header annotates a record. Keys are UTF-8 and may repeat; a nil Value is null.
type Header struct {
	Key   string
	Value []byte
}

// What a batch stores for a timestamp or a producer id that it lacks.
const (
	NoTimestamp = -1
	NoProducer  = -1
)

var (
	// ErrCorrupt reports an impossible length, an unknown magic or a wrong CRC.
	ErrCorrupt = errors.New("corrupt batch")
	// ErrInvalid reports a well-framed batch that breaks a rule of the format,
	// or whose records or compressed stream are malformed.
	ErrInvalid = errors.New("invalid batch")
	// ErrTooLarge reports a batch that decompresses beyond the decoder's limit,
	// or whose size does not fit the format's 32 bits.
	ErrTooLarge = errors.New("batch too large")
	// ErrIncomplete reports bytes that end inside a batch.
	ErrIncomplete = errors.New("incomplete batch")
)

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
