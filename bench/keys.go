package main

import (
	"errors"
	"fmt"
	"math"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	peakHeapMeasure = "peak heap"
	openReadMeasure = "read by Open"
	lookReadMeasure = "read by the first Lookup"
	caughtUpMeasure = "until the last key is found"
)

// A key is 16 hexadecimal digits, in no order.
type key [16]byte

func (k *key) set(n int64) []byte {
	const hexDigits, odd = "0123456789abcdef", 0x9e3779b97f4a7c15
	bits := uint64(n) * odd
	for i := range k {
		k[i] = hexDigits[bits>>(4*i)&15]
	}
	return k[:]
}

// appendKeys appends records with keys of their own, until there are n or limit has passed.
func appendKeys(lg *log.Log, n int64, perBatch int, limit time.Duration) (timing, error) {
	keys, values, records := make([]key, perBatch), newValues(perBatch, valueBytes), make([]record.Record, perBatch)
	t, err := repeat(n/int64(perBatch), limit, func(batch int64) error {
		first := batch * int64(perBatch)
		stamp(values, first)
		for i := range records {
			records[i] = record.Record{Key: keys[i].set(first + int64(i)), Value: values[i]}
		}
		_, err := lg.Append(records...)
		return err
	})
	return t.times(perBatch), err
}

func (l *lab) lookingUp(lg *log.Log) getter {
	var k key
	return func(n int64) ([]byte, error) {
		r, err := lg.Lookup(l.ctx, k.set(n))
		return r.Value, err
	}
}

// appendsKeys measures the appends alone, and with an index also until that has caught up.
func (l *lab) appendsKeys(name string, w load, indexed bool) subject {
	return subject{name, func(dir string) (figures []figure, err error) {
		lg, err := log.Open(dir, log.Options{Sync: w.sync, KeyIndex: indexed})
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		limit := unlimited
		if w.sync == log.SyncAlways {
			limit = l.limit
		}
		const bytesEach = 256 // more than a record and its share of the index
		if err := l.touchFreeMemory(l.keys * bytesEach); err != nil {
			return nil, err
		}
		started := time.Now()
		t, err := appendKeys(lg, l.keys, w.perBatch, limit)
		if err != nil || !indexed {
			return []figure{t.rate()}, err
		}
		value, err := l.lookingUp(lg)(t.count - 1)
		caughtUp := figure{caughtUpMeasure, report.RecordsPerSecond, float64(t.count) / time.Since(started).Seconds()}
		return []figure{t.rate(), caughtUp}, errors.Join(err, expect("record found", stampOf(value), t.count-1))
	}}
}

// getsEachThenAtRandom first reads every key, to fill whatever caches there are.
func (l *lab) getsEachThenAtRandom(get getter, keys int64, warm *bool) ([]figure, error) {
	for n := int64(0); n < keys && !*warm; n++ {
		if _, err := get(n); err != nil {
			return nil, err
		}
	}
	*warm = true
	t, err := getAtRandom(get, keys, l.limit/2)
	return []figure{t.each("")}, err
}

// looksUpKeys leaves the log open from its appends on, with its index as those have left it.
func (l *lab) looksUpKeys(name string, keys int64) subject {
	var warm bool
	return subject{name, func(string) ([]figure, error) {
		lg, err := shared(l, fmt.Sprint("keys ", keys), func(dir string) (*log.Log, error) {
			lg, err := log.Open(dir, log.Options{Sync: log.SyncNever, KeyIndex: true})
			if err != nil {
				return nil, err
			}
			if _, err = appendKeys(lg, keys, 1, unlimited); err == nil {
				err = lg.Sync()
			}
			if err != nil {
				return nil, errors.Join(err, lg.Close())
			}
			return lg, nil
		})
		if err != nil {
			return nil, err
		}
		return l.getsEachThenAtRandom(l.lookingUp(lg), keys, &warm)
	}}
}

func (l *lab) pebbleGetsKeys() subject {
	var warm bool
	return subject{peer.Pebble.Name, func(string) ([]figure, error) {
		var k key
		db, err := shared(l, "Pebble's keys", func(dir string) (*peer.PebbleMap, error) {
			values := newValues(1, valueBytes)
			return peer.FillPebbleMap(dir, l.keys, func(n int64) (key, value []byte) {
				stamp(values, n)
				return k.set(n), values[0]
			})
		})
		if err != nil {
			return nil, err
		}
		return l.getsEachThenAtRandom(func(n int64) ([]byte, error) { return db.Get(k.set(n)) }, l.keys, &warm)
	}}
}

// holdsKeys fills a log and looks keys up, and then opens it again from a cold disk.
func (l *lab) holdsKeys() subject {
	return subject{strake, func(dir string) (figures []figure, err error) {
		options := log.Options{Sync: log.SyncNever, KeyIndex: true}
		peak, err := peakHeap(func() (err error) {
			lg, err := log.Open(dir, options)
			if err != nil {
				return err
			}
			defer closing(lg, &err)
			if _, err := appendKeys(lg, l.keys, 1, unlimited); err != nil {
				return err
			}
			_, err = getAtRandom(l.lookingUp(lg), l.keys, l.limit)
			return err
		})
		if err != nil {
			return nil, err
		}
		figures = append(figures, figure{peakHeapMeasure, report.Bytes, peak})
		if err := evictFiles(dir); err != nil {
			return figures, err
		}
		cold := bytesReadFromDisk()
		lg, err := log.Open(dir, options)
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		opened := bytesReadFromDisk()
		_, err = l.lookingUp(lg)(0)
		return append(figures, figure{openReadMeasure, report.Bytes, opened - cold}, figure{lookReadMeasure, report.Bytes, bytesReadFromDisk() - opened}), err
	}}
}

// peakHeap returns how far the heap's objects, garbage included, have risen during work.
func peakHeap(work func() error) (float64, error) {
	before, peak := liveHeap(), math.Inf(-1)
	done := make(chan struct{})
	var sampling sync.WaitGroup
	sampling.Go(func() {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		for ticks := time.Tick(time.Millisecond); ; {
			metrics.Read(sample)
			peak = max(peak, float64(sample[0].Value.Uint64()))
			select {
			case <-ticks:
			case <-done:
				return
			}
		}
	})
	err := work()
	close(done)
	sampling.Wait()
	return max(peak-before, 0), err
}

func (l *lab) keyRows() []row {
	const indexed, plain, million = "With KeyIndex", "Without an index", "Strake, a tenth of the keys"
	many := report.Count.Format(float64(l.keys)) + " keys"
	appending := func(id, title string, w load) row {
		return row{
			id: id, title: title, subjects: []subject{l.appendsKeys(indexed, w, true), l.appendsKeys(plain, w, false)},
			targets: targets(faster(0.75, plain)),
		}
	}
	return []row{
		{
			id: "keys-hold", title: "A log with " + many, once: true, subjects: []subject{l.holdsKeys()},
			targets: targets(atMost(64<<20, strake, peakHeapMeasure), atMost(1<<20, strake, openReadMeasure)),
		},
		appending("keys-append-1", "Unsynced `Append` of "+many+", 1 a batch", unsynced(1)),
		appending("keys-append-100", "Unsynced `Append` of "+many+", 100 a batch", unsynced(100)),
		appending("keys-synced", "Synced `Append` of a key", synced(1, 1)),
		{
			id: "keys-lookup", title: "`Lookup`, hot, among " + many,
			subjects: []subject{l.looksUpKeys(strake, l.keys), l.pebbleGetsKeys(), l.looksUpKeys(million, l.keys/10)},
			targets:  targets(faster(1, peer.Pebble.Name), faster(0.5, million)),
		},
	}
}
