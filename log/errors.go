package log

import (
	"errors"
	"fmt"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Errors about the log as a whole.
var (
	// ErrClosed means that the log has been closed.
	ErrClosed = view.ErrClosed
	// ErrReadOnly means that a read-only log was asked to change.
	ErrReadOnly = appender.ErrReadOnly
	// ErrLocked means that another writer, or a Kafka broker, has the directory, or that
	// another process has a cursor.
	ErrLocked = state.ErrLocked
	// ErrNotLog means that a directory holds no partition log.
	ErrNotLog = load.ErrNotLog
	// ErrNewerFormat means that a later release of Strake wrote the directory.
	ErrNewerFormat = state.ErrNewer
	// ErrCorrupt matches every [*CorruptionError]. See [Repair].
	ErrCorrupt = segment.ErrCorrupt
	// ErrFailed means that a sync has failed, that someone has cut a file short, or
	// that VerifyTransaction or OnEvent has panicked during an append. Reads go on,
	// and writes fail until the log is reopened.
	ErrFailed = manifest.ErrFailed
	// ErrStore means that the object store of a tiered log did not do as asked.
	ErrStore = tier.ErrStore
	// ErrNotOwner means that the log's folder in the store is another log's, so this
	// one neither writes nor deletes there. The message says what to do.
	ErrNotOwner = tier.ErrNotOwner
	// ErrInvalidOptions means that options are out of range, or contradict each
	// other or the directory.
	ErrInvalidOptions = load.ErrInvalidOptions
)

// Errors that refuse one call. Where Kafka has a code for it, that is given.
var (
	// ErrOffsetOutOfRange is OFFSET_OUT_OF_RANGE.
	ErrOffsetOutOfRange = view.ErrOutOfRange
	// ErrNoRecord means that an offset within the log, or a key, has no record to show.
	ErrNoRecord = view.ErrNoRecord
	// ErrUnexpectedOffset means that the log does not end where [Log.AppendAt]
	// or [Log.AppendReplica] needs it to, or that a key is not as [Log.AppendIf] expects.
	ErrUnexpectedOffset = appender.ErrUnexpectedOffset
	// ErrTooLarge is MESSAGE_TOO_LARGE. The message names the limit.
	ErrTooLarge = record.ErrTooLarge
	// ErrExceedsSegment is RECORD_LIST_TOO_LARGE. It comes with [ErrTooLarge].
	ErrExceedsSegment = appender.ErrExceedsSegment
	// ErrInvalidTimestamp is INVALID_TIMESTAMP.
	ErrInvalidTimestamp = appender.ErrInvalidTimestamp
	// ErrStaleEpoch is FENCED_LEADER_EPOCH.
	ErrStaleEpoch = appender.ErrStaleEpoch
	// ErrNotLeader is NOT_LEADER_OR_FOLLOWER. See [Log.BecomeFollower] and [Leader].
	ErrNotLeader = appender.ErrNotLeader
	// ErrWrongMode means that a call needs the other [Mode].
	ErrWrongMode = appender.ErrWrongMode
	// ErrTxnDone means that a [Txn] has already been committed or aborted.
	ErrTxnDone = appender.ErrTxnDone
	// ErrTxnExpired means that [Options.TxnTimeout] has aborted a [Txn]. It matches [ErrTxnDone] too.
	ErrTxnExpired = appender.ErrTxnExpired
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

// exported gives the error of a part the type that this package promises.
func exported(err error) error {
	if truncated, ok := errors.AsType[view.TruncatedError](err); ok {
		return &TruncatedError{Offset: int64(truncated)}
	}
	return err
}
