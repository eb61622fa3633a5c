package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// epoch is the time of a data set's first batch, in milliseconds. A later batch
// is a millisecond younger for each record before it.
const epoch = 1_700_000_000_000

// A filler appends batches whose values are stamped with their offsets.
type filler struct {
	log     *log.Log
	values  [][]byte
	records []record.Record
	next    int64
	// producer, unless nil, makes the batches idempotent.
	producer *record.Producer
	encoded  record.Batch
}

func newFiller(l *log.Log, perBatch int) *filler {
	f := &filler{log: l, values: newValues(perBatch, valueBytes), next: l.Offsets().LogEnd}
	for _, value := range f.values {
		f.records = append(f.records, record.Record{Value: value})
	}
	return f
}

func (f *filler) appendBatch() (err error) {
	stamp(f.values, f.next)
	timestamp := time.UnixMilli(epoch + f.next)
	for i := range f.records {
		f.records[i].Timestamp = timestamp
	}
	first := f.next
	f.next += int64(len(f.records))
	if f.producer == nil {
		_, err = f.log.Append(f.records...)
		return err
	}
	f.producer.Sequence = int32(first)
	if f.encoded, err = record.AppendBatch(f.encoded[:0], record.Encoding{Producer: f.producer}, f.records...); err == nil {
		_, err = f.log.AppendBatch(f.encoded)
	}
	return err
}

func (f *filler) appendBatches(ctx context.Context, n int64) error {
	for range n {
		if err := errors.Join(ctx.Err(), f.appendBatch()); err != nil {
			return err
		}
	}
	return nil
}

// A dataSet is a closed log that a filler has written.
type dataSet struct {
	dir          string
	perBatch     int
	batches      int64 // at first: trials may append more
	segmentBytes int64
}

func (d dataSet) records() int64 { return d.batches * int64(d.perBatch) }

func (d dataSet) open() (*log.Log, error) {
	return log.Open(d.dir, log.Options{Sync: log.SyncNever, SegmentBytes: d.segmentBytes})
}

// A source returns a data set, which it builds the first time.
type source func() (dataSet, error)

func (l *lab) dataSet(perBatch int, batches, segmentBytes int64) source {
	return func() (dataSet, error) {
		return shared(l, fmt.Sprint("log", perBatch, batches, segmentBytes), func(dir string) (_ dataSet, err error) {
			d := dataSet{dir, perBatch, batches, segmentBytes}
			lg, err := d.open()
			if err != nil {
				return d, err
			}
			defer closing(lg, &err)
			return d, newFiller(lg, perBatch).appendBatches(l.ctx, batches)
		})
	}
}

// ofBytes returns a data set of 16 KiB batches.
func (l *lab) ofBytes(size int64) source {
	return l.dataSet(recordsIn16KiB, size/unsynced(recordsIn16KiB).batchBytes(), l.segment)
}

// onWarm returns a trial that opens a data set and reads it all before work.
func (l *lab) onWarm(from source, work func(dataSet, *log.Log) ([]figure, error)) func(string) ([]figure, error) {
	return func(string) (_ []figure, err error) {
		d, err := from()
		if err != nil {
			return nil, err
		}
		lg, err := d.open()
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		if lg.Offsets().LogEnd < d.records() {
			return nil, expect("records after reopening", lg.Offsets().LogEnd, d.records())
		}
		if _, err := l.scanAll(lg); err != nil {
			return nil, err
		}
		return work(d, lg)
	}
}

// scanAll times a scan of what fillers have written, and checks every stamp.
func (l *lab) scanAll(lg *log.Log) (timing, error) {
	return timed(unlimited, func(*atomic.Bool) (int64, error) {
		end := lg.Offsets().LogEnd
		return end, l.scanRange(lg, 0, end)
	})
}

func (l *lab) scanRange(lg *log.Log, from, to int64) error {
	next := from
	err := lg.Scan(l.ctx, from, log.ReadUncommitted, func(v *record.View) bool {
		if stampOf(v.Value) != next {
			return false
		}
		next++
		return next < to
	})
	return errors.Join(err, expect("end of the records read back intact", next, to))
}

// eachFile opens every file under dir.
func eachFile(dir string, use func(*os.File) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) { // an open store has replaced it
			return nil
		} else if err != nil {
			return err
		}
		return errors.Join(use(file), file.Close())
	})
}

// warmFiles brings the files under dir into the page cache.
func warmFiles(dir string) error {
	buffer := make([]byte, 1<<20)
	return eachFile(dir, func(file *os.File) error {
		for {
			if _, err := file.Read(buffer); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}
