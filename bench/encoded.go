package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/internal/interop"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// baseTimestampAt is the position in a batch of the one field that has no setter.
const baseTimestampAt = 27

func (w load) encoded() interop.Workload {
	return interop.Workload{RecordsPerBatch: w.perBatch, ValueBytes: w.valueBytes, Flush: w.sync == log.SyncAlways}
}

// loadOf is the reverse of [load.encoded].
func loadOf(w interop.Workload) load {
	if w.Flush {
		return load{w.ValueBytes, w.RecordsPerBatch, 1, log.SyncAlways}
	}
	return load{w.ValueBytes, w.RecordsPerBatch, 1, log.SyncNever}
}

// A burst is batches of one size, end to end: those that Kafka is given for the
// same workload.
type burst struct {
	bytes   []byte
	size    int64
	batches int64
}

func (b burst) batch(i int64) record.Batch { return b.bytes[i*b.size : (i+1)*b.size] }

// memory returns a buffer whose pages are present, and which is reused.
func (l *lab) memory(name string, size int64) ([]byte, error) {
	buffer, err := shared(l, name, func(string) (*[]byte, error) { return new([]byte), nil })
	if err != nil {
		return nil, err
	}
	if int64(len(*buffer)) < size {
		*buffer = bytes.Repeat([]byte{1}, int(max(size, l.burst)))
	}
	return (*buffer)[:size], nil
}

// encodeBurst returns a burst that lasts until the next call. Encoding it all
// beforehand gives a log's background work no pause in which to catch up.
func (l *lab) encodeBurst(w interop.Workload) (b burst, err error) {
	template, err := w.Batch()
	if err != nil {
		return b, err
	}
	b.size, b.batches = template.Size(), max(1, l.burst/loadOf(w).batchBytes())
	if b.bytes, err = l.memory("burst", b.size*b.batches); err != nil {
		return b, err
	}
	for i := range b.batches {
		batch, offset, timestamp := b.batch(i), i*int64(w.RecordsPerBatch), template.MaxTimestamp()+i
		copy(batch, template)
		binary.BigEndian.PutUint64(batch[baseTimestampAt:], uint64(timestamp))
		batch.SetMaxTimestamp(timestamp)
		if w.Follower {
			batch.SetBaseOffset(offset)
			batch.SetLeaderEpoch(0)
		}
		if id := template.ProducerID(); id != record.NoProducer {
			batch.SetProducer(record.Producer{ID: id, Sequence: int32(offset)})
		}
	}
	return b, nil
}

// readBack checks that a log holds a burst, passes times over. Its batches have
// the same values, so their timestamps show the order.
func (b burst) readBack(l *log.Log, passes int64) error {
	var values [][]byte
	var decoder record.Decoder
	if err := decoder.Reset(b.batch(0)); err != nil {
		return err
	}
	for v := decoder.Next(); v != nil; v = decoder.Next() {
		values = append(values, v.Value)
	}
	var intact int64
	perBatch, first := int64(len(values)), b.batch(0).MaxTimestamp()
	err := l.Scan(context.Background(), log.Earliest, log.ReadUncommitted, func(v *record.View) bool {
		same := bytes.Equal(v.Value, values[intact%perBatch]) && v.Timestamp == first+intact/perBatch%b.batches
		if same {
			intact++
		}
		return same
	})
	return errors.Join(decoder.Err(), err, expect("records read back intact", intact, passes*b.batches*perBatch))
}

// appendsEncoded measures AppendBatch, or AppendReplica for a follower.
func (l *lab) appendsEncoded(w interop.Workload) subject {
	return subject{peer.Strake.Name, func(dir string) (_ []figure, err error) {
		b, err := l.encodeBurst(w)
		if err != nil {
			return nil, err
		}
		options := log.Options{Sync: log.SyncNever, SegmentBytes: l.segment}
		if w.Follower {
			options.Mode = log.Replicated
		}
		lg, err := log.Open(dir, options)
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		t, err := repeat(b.batches, unlimited, func(i int64) (err error) {
			if w.Follower {
				_, err = lg.AppendReplica(b.batch(i))
			} else {
				_, err = lg.AppendBatch(b.batch(i))
			}
			return err
		})
		if err == nil && w.Follower {
			err = lg.SetHighWatermark(lg.Offsets().LogEnd)
		}
		if err != nil {
			return nil, err
		}
		if lg.Stats().Rolls == 0 {
			return nil, fmt.Errorf("%d batches crossed no roll", b.batches)
		}
		return []figure{t.times(w.RecordsPerBatch).rate()}, b.readBack(lg, 1)
	}}
}

func bytesPerSecond(t timing) figure {
	return figure{"", report.BytesPerSecond, t.rate().value}
}

// sustains appends burst after burst, and stops the clock when all is on the disk.
func (l *lab) sustains(w interop.Workload) subject {
	return subject{peer.Strake.Name, func(dir string) (_ []figure, err error) {
		b, err := l.encodeBurst(w)
		if err != nil {
			return nil, err
		}
		lg, err := log.Open(dir, log.Options{Sync: log.SyncNever, SegmentBytes: l.segment})
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		passes := l.large / l.burst
		t, err := timed(unlimited, func(*atomic.Bool) (int64, error) {
			for i := range passes * b.batches {
				if _, err := lg.AppendBatch(b.batch(i % b.batches)); err != nil {
					return 0, err
				}
			}
			return passes * int64(len(b.bytes)), lg.Sync()
		})
		if err != nil {
			return nil, err
		}
		return []figure{bytesPerSecond(t)}, b.readBack(lg, passes)
	}}
}
