package segment

import (
	"context"
	"errors"
	"io"
)

const (
	minReadAhead = 8 << 10
	maxReadAhead = 256 << 10 // small enough to stay in the processor's cache
)

// errCutShort means that a file no longer has bytes that it had.
var errCutShort = errors.New("the file was cut short")

// A window shows one part of a data file after another, from a mapping or
// through a buffer.
type window struct {
	ctx    context.Context
	mapped *mappedData // or else source
	source io.ReaderAt
	size   int64

	start int64
	bytes []byte

	buffer    []byte
	readAhead int64
}

// at returns n bytes or more from position on, valid until the next call. The
// n bytes must lie below size.
func (w *window) at(position, n int64) ([]byte, error) {
	if skip := position - w.start; skip >= 0 && skip+n <= int64(len(w.bytes)) {
		return w.bytes[skip:], nil
	}
	return w.move(position, n)
}

func (w *window) move(position, n int64) ([]byte, error) {
	w.start, w.bytes = position, nil
	if err := w.ctx.Err(); err != nil {
		return nil, err
	}
	if w.mapped != nil {
		w.bytes = w.mapped.warm(position, position+n, w.size)
		return w.bytes, nil
	}
	w.readAhead = min(max(2*w.readAhead, minReadAhead), maxReadAhead)
	want := min(max(n, w.readAhead), w.size-position)
	if int64(cap(w.buffer)) < want {
		w.buffer = make([]byte, want)
	}
	got, err := w.source.ReadAt(w.buffer[:want], position)
	if int64(got) < n {
		if errors.Is(err, io.EOF) {
			err = errCutShort
		}
		return nil, err
	}
	w.bytes = w.buffer[:got]
	return w.bytes, nil
}
