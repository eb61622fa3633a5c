package log

import (
	"errors"
	"fmt"

	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Errors about the log as a whole.
var (
	// ErrClosed means that the log has been closed.
	ErrClosed = errors.New("log is closed")
	// ErrReadOnly means that a read-only log was asked to change.
	ErrReadOnly = errors.New("log is read-only")
	// ErrLocked means that another writer, or a Kafka broker, has the directory.
	ErrLocked = state.ErrLocked
	// ErrNotLog means that a directory holds no partition log.
	ErrNotLog = errors.New("not a partition log")
	// ErrNewerFormat means that a later release of Strake wrote the directory.
	ErrNewerFormat = state.ErrNewer
	// ErrCorrupt matches every [*CorruptionError]. See [Repair].
	ErrCorrupt = segment.ErrCorrupt
	// ErrFailed means that a sync has failed, or that someone has cut a file short.
	// Reads go on, and writes fail until the log is reopened.
	ErrFailed = errors.New("log has failed and must be reopened")
	// ErrStore means that the object store of a tiered log did not do as asked.
	ErrStore = tier.ErrStore
	// ErrNotOwner means that the log's folder in the store is another log's, so this
	// one neither writes nor deletes there. The message says what to do.
	ErrNotOwner = tier.ErrNotOwner
	// ErrInvalidOptions means that options are out of range, or contradict each
	// other or the directory.
	ErrInvalidOptions = errors.New("invalid options")
)

// Errors that refuse one call. Where Kafka has a code for it, that is given.
var (
	// ErrOffsetOutOfRange is OFFSET_OUT_OF_RANGE.
	ErrOffsetOutOfRange = errors.New("offset out of range")
	// ErrUnexpectedOffset means that the log does not end where [Log.AppendAt]
	// or [Log.AppendReplica] needs it to.
	ErrUnexpectedOffset = errors.New("unexpected offset")
	// ErrTooLarge is MESSAGE_TOO_LARGE. The message names the limit.
	ErrTooLarge = record.ErrTooLarge
	// ErrExceedsSegment is RECORD_LIST_TOO_LARGE. It comes with [ErrTooLarge].
	ErrExceedsSegment = errors.New("no segment can hold it")
	// ErrInvalidTimestamp is INVALID_TIMESTAMP.
	ErrInvalidTimestamp = errors.New("invalid timestamp")
	// ErrStaleEpoch is FENCED_LEADER_EPOCH.
	ErrStaleEpoch = errors.New("stale leader epoch")
	// ErrWrongMode means that a call needs the other [Mode].
	ErrWrongMode = errors.New("wrong replication mode")
	// ErrTxnDone means that a [Txn] has already been committed or aborted.
	ErrTxnDone = errors.New("transaction has ended")
	// ErrTruncated matches every [*TruncatedError].
	ErrTruncated = errors.New("log was truncated")
)

// A CorruptionError names the file, byte position and offset of damage.
type CorruptionError = segment.CorruptionError

// A TruncatedError tells a reader, or a [Txn], that records which it has
// already seen are no longer in the log.
type TruncatedError struct {
	// Offset is the first that was dropped.
	Offset int64
}

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("%v to offset %d", ErrTruncated, e.Offset)
}

// Is makes the error match [ErrTruncated].
func (e *TruncatedError) Is(target error) bool { return target == ErrTruncated }

func outOfRange(offset, lowest, highest int64) error {
	return fmt.Errorf("%w: %d is not between %d and %d", ErrOffsetOutOfRange, offset, lowest, highest)
}

// fileDamage places damage in a file that holds no records.
func fileDamage(path string, position int64, reason string) *CorruptionError {
	return &CorruptionError{Path: path, Position: position, Offset: -1, EndOffset: -1, Reason: reason}
}
