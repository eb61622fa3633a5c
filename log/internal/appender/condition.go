package appender

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/log/internal/keys"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Absent is log.Absent.
const Absent = math.MinInt64

// ErrOutdated means that a key may have been written since its status was found, and that the
// caller is to find it again.
var ErrOutdated = errors.New("the key's status is out of date")

// A condition holds while a key's status does. The caller has found that with no lock held, so
// behind the door it is enough to see that no later batch has the key.
type condition struct {
	keys.Status
	sum uint64
}

// AppendIf adds records as one batch if a key's newest record is at an offset.
func (a *Appender) AppendIf(key []byte, status keys.Status, expected int64, records []record.Record) (Info, error) {
	newest := status.Newest
	switch {
	case status.Undecided:
		return Info{}, fmt.Errorf("%w: a transaction that is still open has written the key", ErrUnexpectedOffset)
	case newest < 0 && expected != Absent:
		return Info{}, fmt.Errorf("%w: the key has no record, so its newest is not at %d", ErrUnexpectedOffset, expected)
	case newest >= 0 && expected != newest:
		return Info{}, fmt.Errorf("%w: the key's newest record is at %d", ErrUnexpectedOffset, newest)
	}
	r := a.newRequest(fromClient)
	r.condition = &condition{status, xxhash.Sum64(key)}
	r.err = r.encode(record.Encoding{}, records)
	return a.do(r)
}

// CheckHasKey refuses records that would leave a condition on a key true for a second writer.
func CheckHasKey(key []byte, records []record.Record) error {
	if key == nil || !slices.ContainsFunc(records, func(r record.Record) bool { return r.Key != nil && bytes.Equal(r.Key, key) }) {
		return fmt.Errorf("%w: AppendIf needs a record with the key that it asks about", record.ErrInvalid)
	}
	return nil
}

// written knows the keys of a range of the last batches, staged ones included, so that each is
// decoded once however many conditions wait.
type written struct {
	view.Range
	// last has, by the xxhash of a key, the end of the last batch with that.
	last map[uint64]int64
}

// maxWritten is how many keys are kept from one group of requests to the next.
const maxWritten = 4096

func (a *Appender) checkCondition(r *request) error {
	c, now := r.condition, a.view.Current()
	if c.Truncation != now.Truncation || c.Below < max(now.LogStart, now.LocalStart) || c.Newest >= 0 && c.Newest < now.LogStart {
		return ErrOutdated
	}
	if c.Below == a.end() {
		return nil
	}
	w := a.written
	if w == nil || w.To < c.Below || len(w.last) > maxWritten && w.To <= now.LogEnd {
		w = &written{view.Range{From: c.Below, To: c.Below}, make(map[uint64]int64)}
	}
	a.written = nil // until it is whole
	err := w.cover(c.Below, &now, a.stage.requests, r.config)
	if errors.Is(err, segment.ErrRetired) {
		return ErrOutdated
	}
	if err != nil {
		return err
	}
	w.From, w.To = min(w.From, c.Below), a.end()
	a.written = w
	if w.last[c.sum] > c.Below {
		return ErrOutdated
	}
	return nil
}

// cover reads what it lacks of the batches from an offset on.
func (w *written) cover(from int64, now *view.Snapshot, staged []*request, config *Config) error {
	d := Decoders.Get().(*record.Decoder)
	defer Decoders.Put(d)
	d.MaxDecompressedBytes = max(config.MaxDecompressedBytes, record.DefaultMaxDecompressedBytes)
	if err := w.readPublished(now, d, from, w.From); err != nil {
		return err
	}
	if err := w.readPublished(now, d, w.To, now.LogEnd); err != nil {
		return err
	}
	return w.readStaged(d, staged)
}

func (w *written) readPublished(now *view.Snapshot, d *record.Decoder, from, to int64) (err error) {
	r := view.Reader{Isolation: view.ReadReplica, Next: from, Until: to, Truncation: now.Truncation}
	var undecodable error
	for more := from < to; more && err == nil && undecodable == nil; {
		more, err = r.Step(context.Background(), *now, func(b record.Batch) bool {
			undecodable = w.note(d, b, b.LastOffset()+1)
			return undecodable == nil
		})
	}
	return errors.Join(err, undecodable)
}

// readStaged goes back only as far as it has not read.
func (w *written) readStaged(d *record.Decoder, staged []*request) error {
	for _, r := range slices.Backward(staged) {
		if r.info.Duplicate || len(r.batch) == 0 {
			continue
		}
		if r.info.LastOffset < w.To {
			break
		}
		for b := range view.Batches(r.batch) {
			if err := w.note(d, b, r.info.LastOffset+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *written) note(d *record.Decoder, b record.Batch, end int64) error {
	if b.IsControl() {
		return nil
	}
	_ = d.Reset(b) // Err has it
	for v := d.Next(); v != nil; v = d.Next() {
		if v.Key != nil {
			sum := xxhash.Sum64(v.Key)
			w.last[sum] = max(w.last[sum], end)
		}
	}
	return d.Err()
}

// nudgeOffsets is how far the log grows before its key index is told.
const nudgeOffsets = 64 << 10

// nudgeKeys is cheap enough for every append.
func (a *Appender) nudgeKeys(end int64) {
	if a.keys != nil && end-a.nudgedAt >= nudgeOffsets {
		a.nudgedAt = end
		a.keys.Grown()
	}
}
