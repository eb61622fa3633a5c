package segment

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment/internal/room"
)

// MaxSize is the size of the largest segment that Kafka can index.
const MaxSize = math.MaxInt32

const (
	// largeWrite is the size from which a system call beats a mapped copy.
	largeWrite = 256 << 10
	// largeInCrowd is the same where nobody else reserves space and takes the page faults. A
	// write then fills each page once, and a mapped copy twice.
	largeInCrowd = 2 << 10
	// trickle is the most that a sync finds new in a log that is appended to slowly.
	trickle = 64 << 10
	// maxBuffered is the most that is held back for one system call.
	maxBuffered = 1 << 20
)

// A Writer appends batches to a segment: it stages any number, flushes them to
// the file, and then publishes them to readers or discards them. It serves one
// goroutine, though others may call Sync meanwhile.
type Writer struct {
	// Buffered gathers staged batches for one system call. That suits writes
	// that will be synced at once, since a mapped store dirties far more of the
	// file. Otherwise they are copied into a mapping. It may change only while
	// nothing is staged.
	Buffered bool

	segment *Segment
	handle  *handle // nil while parked; it changes under syncing
	staged  tally
	space   *room.Space
	buffer  *[]byte
	pager   *room.Pager
	// littered says that a failed write may have left bytes after the batches.
	littered bool
	// extended says that extend has added batches since the last Publish.
	extended bool
	marks    []mark // ascending
	nextMark int64  // the size at which to add one

	// trickleEnd is the position up to which batches are written by system calls,
	// because the last sync had little to do. See Buffered for the reason.
	trickleEnd atomic.Int64

	syncing sync.Mutex // guards the rest, and is held over a sync
	synced  int64      // the published size at the last sync
	syncErr error
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Create starts an empty segment of at most capacity bytes, in a file such as
// "00000000000000000000.log". The file must be empty or absent. Its name is not
// synced.
func (d *Dir) Create(name string, capacity int64) (*Writer, error) {
	return d.openWriter(name, vfs.WriteOrMake, capacity, nil)
}

// Resume closes t and returns a writer that appends to its batches, which the
// file must end with. The writer has a new Segment, and t's is retired.
//
// Deprecated: log.Open goes on with a directory's last segment.
func (t *Tail) Resume(capacity int64) (*Writer, error) {
	t.segment.Retire()
	defer t.handle.release()
	return t.segment.dir.openWriter(t.segment.name(layout.Log), vfs.Write, max(capacity, t.state.Size), &t.state)
}

func (d *Dir) openWriter(name string, mode vfs.Mode, capacity int64, state *tally) (*Writer, error) {
	if capacity <= 0 || capacity > MaxSize && state == nil {
		return nil, fmt.Errorf("segment capacity %d is not between 1 and %d", capacity, MaxSize)
	}
	s, h, err := d.openGrowing(name, mode)
	if err != nil {
		return nil, err
	}
	if state != nil {
		s.publishLocked(state) // nobody else has it yet
	}
	info, err := h.file.Stat()
	if err == nil && info.Size != s.summary.Size {
		err = fmt.Errorf("%s has %d bytes, and its batches %d", s.Path(), info.Size, s.summary.Size)
	}
	if err == nil && !d.Unmapped {
		h.data, err = mapData(h.file, capacity)
	}
	if err != nil {
		s.Retire()
		h.release()
		return nil, err
	}
	w := &Writer{segment: s, handle: h, staged: s.published(), synced: info.Size, space: room.NewSpace(h.file, info.Size, capacity)}
	s.sent.Store(info.Size)
	w.nextMark = max(info.Size, markInterval)
	w.markIfDue()
	w.pager = room.NewPager(d.files().FS, w.space, d.isCrowded)
	return w, nil
}

// Segment returns the segment, which shows readers what has been published.
func (w *Writer) Segment() *Segment { return w.segment }

// Staged returns the summary with the staged batches. It is valid until the
// writer's next call, and must not be changed.
func (w *Writer) Staged() *Summary { return &w.staged.Summary }

// Fits reports whether size more bytes, ending with lastOffset, are within the
// capacity and the reach of the indexes.
func (w *Writer) Fits(size, lastOffset int64) bool {
	return w.staged.Size+size <= w.space.Capacity() && lastOffset-w.staged.Base <= math.MaxInt32
}

// IndexFull reports whether one more batch could take an index file past limit
// bytes.
func (w *Writer) IndexFull(limit int64) bool { return w.staged.indexes.Full(limit) }

// Stage adds a batch that has its final offsets. It comes in two parts, of which
// the first holds at least the header, so that a caller can stamp a copy of that.
// After an error the caller must Discard.
func (w *Writer) Stage(head record.Batch, rest []byte) error {
	w.publishExtended()
	position, size := w.staged.Size, int64(len(head)+len(rest))
	if size != head.Size() || head.BaseOffset() < w.staged.End || !w.Fits(size, head.LastOffset()) {
		return fmt.Errorf("a batch of %d bytes at offset %d does not fit %s", size, head.BaseOffset(), w.segment.Path())
	}
	err := w.scrub()
	isDirect := size >= w.directFrom()
	if err == nil && !isDirect && position+size > w.space.End() {
		err = w.space.Reserve(position + size)
	}
	switch {
	case err != nil:
	case size < largeWrite && (w.Buffered || isDirect || w.buffer != nil):
		err = w.gather(head, rest)
	case size >= largeWrite || position < w.trickleEnd.Load():
		err = w.writeThrough(head, rest)
	default:
		err = w.store(head, rest)
	}
	if err == nil {
		w.staged.add(head)
	}
	return err
}

// directFrom returns the size from which a batch is written with no space reserved.
func (w *Writer) directFrom() int64 {
	if w.segment.dir.isCrowded {
		return largeInCrowd
	}
	return largeWrite
}

// StageAbort notes that the batch just staged aborts a transaction.
func (w *Writer) StageAbort(a index.Aborted) { w.staged.abort(a) }

// store copies a batch into the mapping. A fault there does not say why, so a
// system call then writes the batch, or names the cause.
func (w *Writer) store(head, rest []byte) error {
	err := w.pager.Store(w.staged.Size, head, rest)
	if err == nil || !errors.Is(err, vfs.ErrFault) {
		return err
	}
	err = w.checkLength()
	if err == nil {
		err = w.writeThrough(head, rest)
	}
	w.littered = w.littered || err != nil
	return err
}

func (w *Writer) gather(head, rest []byte) error {
	if w.buffer != nil && len(*w.buffer) >= maxBuffered {
		if err := w.Flush(); err != nil {
			return err
		}
	}
	if w.buffer == nil {
		w.buffer = buffers.Get().(*[]byte)
	}
	*w.buffer = append(append(*w.buffer, head...), rest...)
	return nil
}

func (w *Writer) writeThrough(head, rest []byte) error {
	if err := w.Flush(); err != nil {
		return err
	}
	if err := w.writeAt(head, w.staged.Size); err != nil || len(rest) == 0 {
		return err
	}
	return w.writeAt(rest, w.staged.Size+int64(len(head)))
}

func (w *Writer) writeAt(data []byte, position int64) error {
	err := w.space.Write(data, position)
	w.littered = w.littered || err != nil
	return err
}

// Flush hands the staged batches to the kernel, so that they survive the
// process. After an error the caller must Discard.
func (w *Writer) Flush() error {
	if w.buffer == nil {
		return nil
	}
	defer w.releaseBuffer()
	return w.writeAt(*w.buffer, w.staged.Size-int64(len(*w.buffer)))
}

func (w *Writer) releaseBuffer() {
	*w.buffer = (*w.buffer)[:0]
	buffers.Put(w.buffer)
	w.buffer = nil
}

// Publish shows readers the batches that have been flushed, and sets the
// modification time, in milliseconds.
func (w *Writer) Publish(modTime int64) {
	w.staged.ModTime, w.extended = modTime, false
	s := w.segment
	s.mu.Lock()
	s.publishLocked(&w.staged)
	s.mu.Unlock()
	w.markIfDue()
}

// Discard forgets the batches staged since the last Publish, and durably erases
// what reached the file. If that fails, Stage, Discard and Trim try again.
func (w *Writer) Discard() error {
	w.publishExtended()
	written := w.staged.Size
	if w.buffer != nil {
		written -= int64(len(*w.buffer))
		w.releaseBuffer()
	}
	w.staged = w.segment.published()
	w.littered = w.littered || written > w.staged.Size
	return w.scrub()
}

// scrub needs the sync, or after a crash a discarded batch could follow a later
// one of the same length.
func (w *Writer) scrub() error {
	if !w.littered {
		return nil
	}
	err := w.trim()
	w.littered = err != nil
	return err
}

// checkLength notices that someone else has cut the file, which a write or a
// truncation would hide under zeros.
func (w *Writer) checkLength() error {
	info, err := w.handle.file.Stat()
	if err == nil && info.Size < w.staged.Size {
		return &CorruptionError{Path: w.segment.Path(), Position: info.Size, Offset: w.staged.Base, EndOffset: -1, Reason: errCutShort.Error()}
	}
	return err
}

func (w *Writer) trim() error {
	if err := w.checkLength(); err != nil {
		return err
	}
	if err := w.space.Cut(w.staged.Size); err != nil {
		return err
	}
	return w.Sync()
}

// Sync makes what has been flushed durable. A failure is final, since the
// kernel may have dropped the pages and would report success next time.
func (w *Writer) Sync() error {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	published, _ := w.segment.Summary()
	if published.Size-w.synced < trickle {
		w.trickleEnd.Store(published.Size + trickle)
	}
	w.synced = published.Size
	if w.syncErr == nil && w.handle != nil {
		w.syncErr = w.handle.file.Sync()
	}
	return w.syncErr
}

// SyncErr returns the error of a failed sync, if there has been one.
//
// Deprecated: [Writer.Sync] returns that error at every later call.
func (w *Writer) SyncErr() error {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	return w.syncErr
}

// Trim ends the appending: it gives back the reserved space, syncs, and sets
// the file's modification time to the published one. Nothing may be staged.
func (w *Writer) Trim() error {
	w.publishExtended()
	if err := errors.Join(w.pager.Close(), w.trim()); err != nil {
		return err
	}
	return w.segment.dir.files().SetModTime(w.segment.name(layout.Log), time.UnixMilli(w.staged.ModTime))
}

// Close lets go of the file without changing it, and must be the last call. The
// segment remains, as a finished one.
func (w *Writer) Close() error {
	w.publishExtended()
	if w.handle == nil {
		w.segment.finishParked()
		return nil
	}
	err := w.pager.Close()
	w.segment.finish(w.handle, &w.staged)
	return err
}
