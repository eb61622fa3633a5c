package keyfile

import (
	"io"
	"slices"
)

const bufferSlots = 64 * blockSlots

// A Writer writes a file from entries that come in the order of their hashes.
type Writer struct {
	file   io.WriterAt
	header Header
	// buffer is zero but for the entries that have been added, and has the slots from written on.
	buffer  []byte
	written int64
	sums    []byte
	err     error
}

// NewWriter returns a writer for about so many entries. It fills in the header's sizes.
func NewWriter(file io.WriterAt, h Header, entries int64) *Writer {
	h.Entries, h.Homes, h.Slots = 0, entries+entries/3+1, 0
	blocks := h.Homes/blockSlots + 1
	return &Writer{file: file, header: h, buffer: make([]byte, min(blocks*blockSize, bufferSlots*slotSize))}
}

// Add adds an entry at its home, or after those that are there.
func (w *Writer) Add(e Entry) {
	slot := max(w.header.home(e.Hash), w.header.Slots)
	w.advance(slot)
	fields := w.buffer[(slot-w.written)*slotSize:][:slotSize]
	be.PutUint64(fields, e.Hash)
	be.PutUint64(fields[8:], uint64(e.Offset)+1)
	w.header.Entries, w.header.Slots = w.header.Entries+1, slot+1
}

// advance makes the buffer reach a slot.
func (w *Writer) advance(slot int64) {
	for (slot-w.written)*slotSize >= int64(len(w.buffer)) {
		w.flush(w.buffer)
	}
}

func (w *Writer) flush(slots []byte) {
	for block := range slices.Chunk(slots, blockSize) {
		w.sums = be.AppendUint64(w.sums, w.header.sum(int64(len(w.sums)/sumSize), block))
	}
	w.write(slots, HeaderSize+w.written*slotSize)
	w.written += int64(len(slots) / slotSize)
	clear(slots)
}

func (w *Writer) write(data []byte, position int64) {
	if w.err == nil && len(data) > 0 {
		_, w.err = w.file.WriteAt(data, position)
	}
}

// Finish writes the rest, and the header last, so that a file that has one is whole unless
// the power has failed.
func (w *Writer) Finish() (Header, error) {
	h := &w.header
	h.Slots = max(h.Slots, h.Homes)
	w.advance(h.Slots)
	w.flush(w.buffer[:(h.Slots-w.written)*slotSize])
	w.write(w.sums, h.sumsAt())
	w.write(h.Append(nil), 0)
	return *h, w.err
}
