package segment

import (
	"errors"
	"fmt"
)

var (
	// ErrCorrupt matches every [*CorruptionError].
	ErrCorrupt = errors.New("corrupt log")
	// ErrRetired means that a segment's file has been removed or replaced.
	ErrRetired = errors.New("segment was removed or replaced")
	// ErrNoSnapshot means that a segment cannot tell which of its transactions were
	// aborted until [Segment.Reindex] has been given its producers. Its batches can be read.
	ErrNoSnapshot = errors.New("no snapshot has the producers at the segment's base")
	// ErrRewritten means that another program has changed batches that a [Tail]
	// had read.
	ErrRewritten = errors.New("segment was truncated")
)

// A CorruptionError places damage to stored bytes.
type CorruptionError struct {
	Path string
	// Position is the first byte in doubt. Length is how many are, or 0 if they
	// are missing or their extent is unknown.
	Position, Length int64
	// Offset is the first offset in doubt, or -1 if the file holds no records.
	// EndOffset is the first after it that is not, or -1 if that is unknown.
	Offset, EndOffset int64
	Reason            string
}

func (e *CorruptionError) Error() string {
	place := fmt.Sprintf("%s is corrupt at byte %d", e.Path, e.Position)
	switch {
	case e.Offset < 0:
		return fmt.Sprintf("%s: %s", place, e.Reason)
	case e.EndOffset > e.Offset+1:
		return fmt.Sprintf("%s, offset %d to %d: %s", place, e.Offset, e.EndOffset-1, e.Reason)
	}
	return fmt.Sprintf("%s, offset %d: %s", place, e.Offset, e.Reason)
}

// Is makes the error match [ErrCorrupt].
func (e *CorruptionError) Is(target error) bool { return target == ErrCorrupt }
