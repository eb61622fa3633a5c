package keys

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// ErrNoKey is the error of a key that has no record.
var ErrNoKey = fmt.Errorf("%w has the key", view.ErrNoRecord)

// A Status is what the log says of a key, below an offset and since a truncation.
type Status struct {
	// Newest is the offset of its newest record that counts, or -1.
	Newest int64
	// Undecided says that a transaction which has written it may yet commit.
	Undecided  bool
	Below      int64
	Truncation *view.Truncation
}

// Lookup sets found to a copy of the newest committed record that has a key. It sees at least
// all that a snapshot does, which it may replace by a later one.
func (x *Index) Lookup(ctx context.Context, now *view.Snapshot, d *record.Decoder, key []byte, found *record.Record) error {
	var status Status
	var err error
	if x.isOneOff() {
		status, err = scan(ctx, now, d, key, found)
	} else {
		status, err = x.find(ctx, now, d, key, found, new(hit))
	}
	if err == nil && status.Newest < 0 {
		return ErrNoKey
	}
	return err
}

// isOneOff reports whether this is the first look-up in a read-only log that has no files to
// go by. It may be the only one, which is not worth an index on the heap.
func (x *Index) isOneOff() bool {
	if !x.chain.readOnly || x.asked.Load() || x.asked.Swap(true) {
		return false
	}
	names, err := Files(x.chain.dir)
	return err == nil && len(names) == 0
}

// Status is Lookup for a writer, to whom the records above the high watermark count too.
func (x *Index) Status(ctx context.Context, now *view.Snapshot, d *record.Decoder, key []byte) (Status, error) {
	var found record.Record
	var h hit
	status, err := x.find(ctx, now, d, key, &found, &h)
	if err == nil && h.undecided >= now.LogStart {
		err = now.Get(ctx, d, h.undecided, view.ReadReplica, &found)
		if err == nil && bytes.Equal(found.Key, key) {
			status.Undecided = true
		} else if err == nil || errors.Is(err, view.ErrNoRecord) { // another key has the same hash
			status, err = scan(ctx, now, d, key, &found)
		}
	}
	if err != nil {
		return status, err
	}
	r := view.Reader{Isolation: view.ReadReplica, Next: max(status.Below, now.LogStart), Until: now.LogEnd, Truncation: now.Truncation}
	var undecodable error
	note := func(b record.Batch) bool {
		var offset int64
		if offset, undecodable = lastWithKey(d, b, key); undecodable != nil {
			undecodable = now.Undecodable(ctx, b.BaseOffset(), undecodable)
		}
		if offset >= now.LogStart && b.IsTransactional() {
			status.Undecided = true
		} else if offset >= now.LogStart {
			status.Newest = offset
		}
		return undecodable == nil
	}
	// If a truncation ends this early, the status is of no use anyway.
	for more := true; more && err == nil && undecodable == nil && now.Truncation.IsLast(); {
		more, err = r.Step(ctx, *now, note)
	}
	status.Below = now.LogEnd
	return status, errors.Join(err, undecodable)
}

// find leaves now a snapshot that reaches as far as the status. It may miss that the key is
// undecided, for which it fills in h.
func (x *Index) find(ctx context.Context, now *view.Snapshot, d *record.Decoder, key []byte, found *record.Record, h *hit) (Status, error) {
	if err := x.probe(ctx, now, xxhash.Sum64(key), h); err != nil {
		return Status{}, err
	}
	status := Status{Newest: -1, Below: h.next, Truncation: h.truncation}
	if h.offset < now.LogStart {
		return status, nil
	}
	err := now.Get(ctx, d, h.offset, view.ReadReplica, found)
	if err == nil && found.Key != nil && bytes.Equal(found.Key, key) {
		status.Newest = h.offset
		return status, nil
	}
	isGone := errors.Is(err, view.ErrNoRecord)
	if err != nil && !isGone {
		return status, err
	}
	// Another key has the same hash, or compaction has taken the record.
	status, err = scan(ctx, now, d, key, found)
	if err != nil || !isGone || status.Newest >= h.offset {
		return status, err
	}
	if x.chain.readOnly {
		return status, x.unload(ctx)
	}
	x.stale.Store(true)
	x.mergeInBackground()
	return status, nil
}

// probe asks the chain once that has caught up with a snapshot. If the chain is further on, or
// the log has been truncated, it replaces the snapshot by one that fits the hit.
func (x *Index) probe(ctx context.Context, now *view.Snapshot, sum uint64, h *hit) error {
	const maxDrops = 64 // beyond which the disk damages whatever is built again
	for until, drops := now.HighWatermark, 0; ; {
		current, err := x.chain.probe(sum, now.Truncation, until, h)
		if current && err == nil && h.next > now.HighWatermark {
			*now, err = x.view.Snapshot()
			current = now.Truncation == h.truncation && h.next <= now.HighWatermark
		}
		if current && err == nil {
			return nil
		}
		if damage, ok := errors.AsType[damagedRun](err); ok && drops < maxDrops {
			drops++
			err = x.drop(ctx, damage)
		}
		if err == nil {
			err = x.catchUp(ctx, until)
		}
		if err == nil {
			*now, err = x.view.Snapshot()
		}
		if err != nil {
			return err
		}
		until = min(until, now.HighWatermark)
	}
}

// scan finds a key without the index, by reading backwards from the high watermark.
func scan(ctx context.Context, now *view.Snapshot, d *record.Decoder, key []byte, found *record.Record) (Status, error) {
	status := Status{Newest: -1, Below: now.HighWatermark, Truncation: now.Truncation}
	// commits has, for each producer, what its next marker says.
	commits := make(map[int64]bool)
	// A transaction that is still open may have written the key before its newest record.
	for walk := (view.Backward{Below: now.HighWatermark}); walk.Below > now.LogStart && (status.Newest < 0 || walk.Below > now.LastStable); {
		batches, err := walk.Step(ctx, now)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return status, err
		}
		for _, b := range batches {
			if b.LastOffset() >= now.HighWatermark {
				status.Below = min(status.Below, b.BaseOffset())
				continue
			}
			if b.IsControl() {
				if marker, ok, _ := b.Marker(); ok {
					commits[b.ProducerID()] = marker.Commit
				}
				continue
			}
			offset, err := lastWithKey(d, b, key)
			if err != nil {
				return status, now.Undecodable(ctx, b.BaseOffset(), err)
			}
			committed, decided := commits[b.ProducerID()]
			switch {
			case offset < now.LogStart:
			case !b.IsTransactional() || committed:
				status.Newest = max(status.Newest, offset)
			case !decided:
				status.Undecided = true
			}
			if b.ProducerID() == txn.FirstLocalID+b.BaseOffset() { // a local transaction begins here
				delete(commits, b.ProducerID())
			}
		}
	}
	if status.Newest < 0 {
		return status, nil
	}
	return status, now.Get(ctx, d, status.Newest, view.ReadReplica, found)
}

// lastWithKey returns the offset of a batch's last record with a key, or -1.
func lastWithKey(d *record.Decoder, b record.Batch, key []byte) (int64, error) {
	offset := int64(-1)
	_ = d.Reset(b) // Err has it
	for v := d.Next(); v != nil; v = d.Next() {
		if v.Key != nil && bytes.Equal(v.Key, key) {
			offset = v.Offset
		}
	}
	return offset, d.Err()
}
