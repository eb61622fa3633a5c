package journalfile

import (
	"bytes"
	"errors"
	"iter"

	"github.com/cespare/xxhash/v2"
)

// A Frame is the entries that one sync has made durable, all or none. Frames are
// numbered from 1 across both files, and each is written after the one before it
// has been synced.
type Frame struct {
	Sequence int64
	// Position and End place it in its file.
	Position, End int64
	entries       []byte
}

// Entries yields the entries, whose Data lies in the bytes of the file.
func (f Frame) Entries() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		e, rest, ok := parseEntry(f.entries)
		for ok && yield(e) {
			e, rest, ok = parseEntry(rest)
		}
	}
}

// A File is what one file holds.
type File struct {
	Header
	// Frames are the intact ones, with those that follow damage.
	Frames []Frame
}

// Parse reads the bytes of a file. Its error is about the header, and matches
// errors.ErrUnsupported if that has a newer version. If the header is damaged, it still
// returns the frames that have the salt of the first.
func Parse(data []byte) (f File, err error) {
	err = parseBlock(data, &f.Header)
	if err == nil {
		f.Frames = FindFrames(data, f.Salt)
	} else if _, ok := parseFrame(data, min(HeaderSize, len(data))); ok && errors.Is(err, errChecksum) {
		f.Frames = FindFrames(data, be.Uint64(data[HeaderSize:]))
	}
	return f, err
}

// FindFrames returns the intact frames in the bytes of a file. It goes by the salt, which
// the frames of an earlier use lack, and which no record can imitate.
func FindFrames(data []byte, salt uint64) (frames []Frame) {
	start := be.AppendUint64(nil, salt)
	// Each false start costs a checksum, so a file that is full of them is given up on.
	const maxFalseStarts = 1000
	for position, falseStarts := HeaderSize, 0; position < len(data) && falseStarts < maxFalseStarts; {
		skipped := bytes.Index(data[position:], start)
		if skipped < 0 {
			break
		}
		position += skipped
		if frame, ok := parseFrame(data, position); ok {
			frames = append(frames, frame)
			position = int(frame.End)
		} else {
			position++
			falseStarts++
		}
	}
	return frames
}

func parseFrame(data []byte, position int) (Frame, bool) {
	data = data[position:]
	if len(data) < entriesAt+checksumSize {
		return Frame{}, false
	}
	checksumAt := entriesAt + int(be.Uint32(data[lengthAt:]))
	if checksumAt > len(data)-checksumSize || be.Uint64(data[checksumAt:]) != xxhash.Sum64(data[:checksumAt]) {
		return Frame{}, false
	}
	frame := Frame{
		Sequence: int64(be.Uint64(data[sequenceAt:])), entries: data[entriesAt:checksumAt],
		Position: int64(position), End: int64(position + checksumAt + checksumSize),
	}
	for rest := frame.entries; len(rest) > 0; {
		var ok bool
		if _, rest, ok = parseEntry(rest); !ok {
			return Frame{}, false
		}
	}
	return frame, true
}

// Format returns a file that holds entries in one frame.
func Format(header Header, entries []Entry) []byte {
	frame := BeginFrame(nil, header.Salt, header.Checkpointed+1)
	for i := range entries {
		frame = entries[i].Append(frame)
	}
	data := make([]byte, HeaderSize, HeaderSize+FrameSize(frame))
	header.Append(data[:0])
	return append(data, EndFrame(frame)...)
}
