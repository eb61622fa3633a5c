package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/strake/strake/internal/interop"
	"github.com/strake/strake/log"
)

const firstSegment = "00000000000000000000.log"

// A wreck is what the death of a process leaves of a log with one segment.
// Every subject recovers the same file, through a hard link.
type wreck struct {
	dataSet
	// unsynced and synced hold the log's other files, as they were while it was
	// open: before its only sync, and after.
	unsynced, synced string
	// size is that of the batches, and reserved that of the file while open.
	size, reserved int64
}

func (w wreck) segment() string { return filepath.Join(w.dir, firstSegment) }

func (l *lab) makeWreck(dir string, perBatch int, size int64) (w wreck, err error) {
	w.dataSet = dataSet{filepath.Join(dir, "log"), perBatch, size / unsynced(perBatch).batchBytes(), size + size/2}
	w.unsynced, w.synced = filepath.Join(dir, "unsynced"), filepath.Join(dir, "synced")
	lg, err := w.open()
	if err != nil {
		return w, err
	}
	defer closing(lg, &err)
	if err := newFiller(lg, perBatch).appendBatches(l.ctx, w.batches); err != nil {
		return w, err
	}
	info, err := os.Stat(w.segment())
	if err != nil {
		return w, err
	}
	w.size, w.reserved = lg.Stats().Bytes, info.Size()
	return w, errors.Join(
		expect("segments", lg.Stats().Segments, 1),
		expect("durable offset before the sync", lg.Offsets().Durable, 0),
		copyAllButSegment(w.dir, w.unsynced),
		lg.Sync(),
		copyAllButSegment(w.dir, w.synced))
}

func copyAllButSegment(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(to, 0o755); err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() == firstSegment {
			continue
		}
		data, err := os.ReadFile(filepath.Join(from, entry.Name()))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(to, entry.Name()), data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// placeSegment links the segment into dir, at a size and in the page cache.
func (w wreck) placeSegment(dir string, size int64) error {
	path := filepath.Join(dir, firstSegment)
	return errors.Join(os.RemoveAll(path), os.Link(w.segment(), path), os.Truncate(path, size), warmFiles(dir))
}

// A recoverer times the opening of a wreck in dir, and counts the records found.
type recoverer func(w wreck, dir string) (timing, error)

func recoverSynced(w wreck, dir string) (timing, error) { return w.reopen(w.synced, dir) }

func recoverUnsynced(w wreck, dir string) (timing, error) { return w.reopen(w.unsynced, dir) }

func (w wreck) reopen(files, dir string) (timing, error) {
	if err := errors.Join(copyAllButSegment(files, dir), w.placeSegment(dir, w.reserved)); err != nil {
		return timing{}, err
	}
	crashed := w.dataSet
	crashed.dir = dir
	return crashed.timeOpen()
}

// timeOpen counts the records that the log then has.
func (d dataSet) timeOpen() (timing, error) {
	var lg *log.Log
	t, err := timed(unlimited, func(*atomic.Bool) (_ int64, err error) {
		lg, err = d.open()
		return 0, err
	})
	if err != nil {
		return t, err
	}
	t.count = lg.Offsets().LogEnd
	return t, lg.Close()
}

// recoverKafka puts the segment into an empty log of Kafka's making. Without
// that log's index files, Kafka would recover the segment twice.
func (l *lab) recoverKafka(w wreck, dir string) (timing, error) {
	workload, partition := unsynced(w.perBatch).encoded(), partitionIn(dir)
	k, err := l.openKafka(dir, workload, w.segmentBytes)
	if err != nil {
		return timing{}, err
	}
	if err := errors.Join(k.Close(), interop.ForgetShutdown(partition), w.placeSegment(partition, w.size)); err != nil {
		return timing{}, err
	}
	if k, err = l.openKafka(dir, workload, w.segmentBytes); err != nil {
		return timing{}, err
	}
	return timing{elapsed: k.opening.Elapsed, count: k.opening.Records}, k.Close()
}

func (l *lab) recovers(name string, perBatch int, reopen recoverer) subject {
	return subject{name, func(dir string) ([]figure, error) {
		_, err := shared(l, fmt.Sprint("proof", name, perBatch), func(dir string) (bool, error) {
			return true, l.proveChecks(dir, perBatch, reopen)
		})
		if err != nil {
			return nil, err
		}
		w, err := shared(l, fmt.Sprint("wreck", perBatch), func(dir string) (wreck, error) {
			return l.makeWreck(dir, perBatch, l.large)
		})
		if err != nil {
			return nil, err
		}
		t, err := reopen(w, dir)
		if err != nil {
			return nil, err
		}
		return []figure{seconds("", t.elapsed)}, expect("records recovered", t.count, w.records())
	}}
}

// proveChecks fails unless a recoverer notices one changed byte of a value in
// the middle of a small wreck, as it can only by checking the CRCs.
func (l *lab) proveChecks(dir string, perBatch int, reopen recoverer) error {
	w, err := l.makeWreck(dir, perBatch, 1<<20)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(w.segment())
	if err != nil {
		return err
	}
	data[w.batches/2*(w.size/w.batches)-valueBytes/2] ^= 1
	if err := os.WriteFile(w.segment(), data, 0o644); err != nil {
		return err
	}
	damaged, err := os.MkdirTemp(dir, "damaged")
	if err != nil {
		return err
	}
	t, err := reopen(w, damaged)
	switch {
	case errors.Is(err, log.ErrCorrupt):
		return nil
	case err == nil && t.count >= w.records():
		return errors.New("recovery overlooked a damaged record")
	}
	return err
}
