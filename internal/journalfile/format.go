// Package journalfile is the format of a volume's journal, which docs/format.md
// describes. It encodes and reads the files, and changes none.
package journalfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/cespare/xxhash/v2"
)

const (
	version = 1
	// HeaderSize keeps a file's header out of the block that its first frame is in.
	HeaderSize = 4096

	checksumSize = 8
	// A frame is a salt, a sequence number, the length of its entries, the entries,
	// and a checksum of all that. The checksum comes last, so no short write has it.
	sequenceAt, lengthAt, entriesAt = 8, 16, 20
)

var (
	be = binary.BigEndian

	errChecksum = errors.New("its checksum does not match")
)

// A Header begins each of the journal's files. Its fields are in their stored order.
type Header struct {
	// Volume is random, and tells this journal from any other.
	Volume int64
	// Salt is drawn whenever the file is reused, and begins each frame written since.
	Salt uint64
	// Checkpointed is the last frame, of either file, that is no longer needed.
	Checkpointed int64
	// Closed says that the volume was closed, and left every log a plain one.
	Closed bool
}

// A Mark records a sync. It is written afterwards and never synced itself, so it may
// lag. Its fields are in their stored order.
type Mark struct {
	Volume int64
	// Sequence is the frame's, File which of the two has it, and End where it ends.
	Sequence, File, End int64
}

// Append adds the header, without the padding that follows it.
func (h Header) Append(data []byte) []byte { return appendBlock(data, h) }

// Append adds the mark.
func (m Mark) Append(data []byte) []byte { return appendBlock(data, m) }

// A block is a checksum of the rest, a length and a version, which every version keeps
// in place, and then the fields.
const blockLengthAt, blockVersionAt, blockFieldsAt = 8, 10, 12

func appendBlock(data []byte, fields any) []byte {
	start := len(data)
	data = append(data, make([]byte, blockFieldsAt)...)
	data, _ = binary.Append(data, be, fields) // it cannot fail
	block := data[start:]
	be.PutUint16(block[blockLengthAt:], uint16(len(block)))
	be.PutUint16(block[blockVersionAt:], version)
	be.PutUint64(block, xxhash.Sum64(block[blockLengthAt:]))
	return data
}

// parseBlock reports a newer version as errors.ErrUnsupported.
func parseBlock(data []byte, fields any) error {
	if len(data) < blockFieldsAt {
		return errChecksum
	}
	length := int(be.Uint16(data[blockLengthAt:]))
	if length < blockFieldsAt || length > len(data) || be.Uint64(data) != xxhash.Sum64(data[blockLengthAt:length]) {
		return errChecksum
	}
	if found := be.Uint16(data[blockVersionAt:]); found != version {
		return fmt.Errorf("%w: its format is version %d, and this one reads up to %d", errors.ErrUnsupported, found, version)
	}
	_, err := binary.Decode(data[blockFieldsAt:length], be, fields)
	return err
}

// A Kind says what an entry records.
type Kind byte

// The kinds, as stored.
const (
	Write  Kind = 1 + iota // batches that have been appended to a segment
	Commit                 // a transaction's part in the decision that its frame holds
	Leave                  // that the log needs none of its entries any more
	Cursor                 // a slot of the log's file of cursors
)

// An Entry is one fact about one log.
type Entry struct {
	Kind Kind
	// Log is the incarnation, and Truncations how many the log had seen. A later
	// truncation makes the entry void.
	Log, Truncations int64

	// A Write has Data at Position in the segment named Base. End is the offset after
	// its batches, and Epoch the log's greatest leader epoch. A Cursor has only Position
	// and Data, and no truncation makes it void.
	Base, Position, End, Epoch int64
	Data                       []byte

	// Producer is the id of the transaction that a Commit commits.
	Producer int64
}

// Append adds the entry to a frame that has been begun.
func (e *Entry) Append(frame []byte) []byte {
	frame = be.AppendUint64(append(frame, byte(e.Kind)), uint64(e.Log))
	frame = binary.AppendUvarint(frame, uint64(e.Truncations))
	switch e.Kind {
	case Write:
		for _, n := range [...]int64{e.Base, e.Position, e.End, e.Epoch, int64(len(e.Data))} {
			frame = binary.AppendUvarint(frame, uint64(n))
		}
		frame = append(frame, e.Data...)
	case Commit:
		frame = binary.AppendUvarint(frame, uint64(e.Producer))
	case Cursor:
		frame = binary.AppendUvarint(frame, uint64(e.Position))
		frame = binary.AppendUvarint(frame, uint64(len(e.Data)))
		frame = append(frame, e.Data...)
	case Leave:
	}
	return frame
}

// parseEntry returns what follows the entry, whose Data lies in data.
func parseEntry(data []byte) (e Entry, rest []byte, ok bool) {
	const fixedSize = 9
	if len(data) < fixedSize {
		return e, nil, false
	}
	e.Kind, e.Log, rest = Kind(data[0]), int64(be.Uint64(data[1:])), data[fixedSize:]
	var length int64
	numbers := []*int64{&e.Truncations}
	switch e.Kind {
	case Write:
		numbers = append(numbers, &e.Base, &e.Position, &e.End, &e.Epoch, &length)
	case Commit:
		numbers = append(numbers, &e.Producer)
	case Cursor:
		numbers = append(numbers, &e.Position, &length)
	case Leave:
	default:
		return e, nil, false
	}
	for _, field := range numbers {
		n, size := binary.Uvarint(rest)
		if size <= 0 || n > math.MaxInt64 {
			return e, nil, false
		}
		*field, rest = int64(n), rest[size:]
	}
	if length > int64(len(rest)) || e.Position > math.MaxInt32 || e.Epoch > math.MaxInt32 {
		return e, nil, false
	}
	if length > 0 {
		e.Data = rest[:length:length]
	}
	return e, rest[length:], true
}

// BeginFrame starts a frame in a buffer, whose contents it drops.
func BeginFrame(buffer []byte, salt uint64, sequence int64) []byte {
	frame := be.AppendUint64(be.AppendUint64(buffer[:0], salt), uint64(sequence))
	return be.AppendUint32(frame, 0)
}

// FrameSize returns the size that a frame would have if it ended now.
func FrameSize(frame []byte) int64 { return int64(len(frame)) + checksumSize }

// EndFrame completes a frame.
func EndFrame(frame []byte) []byte {
	be.PutUint32(frame[lengthAt:], uint32(len(frame)-entriesAt))
	return be.AppendUint64(frame, xxhash.Sum64(frame))
}
