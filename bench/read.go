package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// strakeReads does work on a warm log of the standard size.
func (l *lab) strakeReads(perBatch int, work func(dataSet, *log.Log) ([]figure, error)) subject {
	return subject{peer.Strake.Name, l.onWarm(l.dataSet(perBatch, l.records/int64(perBatch), l.segment), work)}
}

func (l *lab) scans(perBatch int) subject {
	return l.strakeReads(perBatch, func(_ dataSet, lg *log.Log) ([]figure, error) {
		t, err := l.scanAll(lg)
		return []figure{t.rate(), t.allocationsEach()}, err
	})
}

// gets first reads every record by offset, as the peers do to fill their caches.
func (l *lab) gets() subject {
	return l.strakeReads(1, func(d dataSet, lg *log.Log) ([]figure, error) {
		store := peer.OfLog(lg)
		for n := range d.records() {
			if _, err := store.Get(n); err != nil {
				return nil, err
			}
		}
		t, err := getAtRandom(store.Get, d.records(), l.limit/2)
		return []figure{t.each("")}, err
	})
}

func (l *lab) looksUp() subject {
	return l.strakeReads(1, func(d dataSet, lg *log.Log) ([]figure, error) {
		t, err := l.lookUpAtRandom(lg, d, l.limit/2)
		return []figure{t.each("")}, err
	})
}

// A getter returns the value at an offset, which lasts until the next call.
type getter func(offset int64) ([]byte, error)

// seeking reads one record by Scan, which goes by the indexes on disk, as a consumer's
// first read does.
func seeking(lg *log.Log) getter {
	var value []byte
	return func(offset int64) ([]byte, error) {
		value = value[:0]
		err := lg.Scan(context.Background(), offset, log.ReadUncommitted, func(v *record.View) bool {
			value = append(value, v.Value...)
			return false
		})
		return value, err
	}
}

func getAtRandom(get getter, records int64, limit time.Duration) (timing, error) {
	return getEach(get, limit, func(random *rand.Rand) int64 { return random.Int64N(records) })
}

// getEach reads the records that choose names, one after another.
func getEach(get getter, limit time.Duration, choose func(*rand.Rand) int64) (timing, error) {
	random := rand.New(rand.NewPCG(1, 1))
	return repeat(math.MaxInt64, limit, func(int64) error {
		n := choose(random)
		value, err := get(n)
		if err != nil {
			return err
		}
		return expect("record read", stampOf(value), n)
	})
}

func (l *lab) lookUpAtRandom(lg *log.Log, d dataSet, limit time.Duration) (timing, error) {
	random := rand.New(rand.NewPCG(2, 2))
	return repeat(math.MaxInt64, limit, func(int64) error {
		offset := random.Int64N(d.batches) * int64(d.perBatch)
		found, err := lg.ListOffset(l.ctx, epoch+offset, log.ReadUncommitted)
		if err != nil {
			return err
		}
		return expect("offset found", found.Offset, offset)
	})
}

// A filledStore is a store that stays open for a section.
type filledStore struct {
	peer.Store
	dir string
}

// peerReads does work on a warm store. It is filled in batches of perBatch.
func (l *lab) peerReads(kind peer.Kind, perBatch int, records int64, work func(peer.Store) (figure, error)) subject {
	return subject{kind.Name, func(string) ([]figure, error) {
		s, err := shared(l, kind.Name, func(dir string) (filledStore, error) {
			store, err := kind.Open(dir, peer.Settings{Sync: log.SyncNever})
			if err != nil {
				return filledStore{}, err
			}
			if err := fillStore(store, records, perBatch, valueBytes); err != nil {
				return filledStore{}, errors.Join(err, store.Close())
			}
			return filledStore{store, dir}, nil
		})
		if err != nil {
			return nil, err
		}
		if err := warmFiles(s.dir); err != nil {
			return nil, err
		}
		// NATS holds its cache by weak pointers, so a collection would leave it cold.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		// This fills its own caches. A store that has any gets to the end well within the time.
		if _, err := scanStore(s, records, 4*l.limit); err != nil {
			return nil, err
		}
		f, err := work(s)
		return []figure{f}, err
	}}
}

// bulk is the batch size that fills a peer, where it has no bearing on reads.
const bulk = 1000

func (l *lab) peerScans(kind peer.Kind) subject {
	return l.peerReads(kind, bulk, l.records, func(store peer.Store) (figure, error) {
		t, err := scanStore(store, l.records, l.limit/2)
		return t.rate(), err
	})
}

func (l *lab) peerGets(kind peer.Kind, perBatch int, records int64) subject {
	return l.peerReads(kind, perBatch, records, func(store peer.Store) (figure, error) {
		t, err := getAtRandom(store.Get, records, l.limit/2)
		return t.each(""), err
	})
}

// scanStore checks every stamp, until the end or the limit.
func scanStore(store peer.Store, records int64, limit time.Duration) (timing, error) {
	return timed(limit, func(stop *atomic.Bool) (n int64, _ error) {
		stopped := false
		err := store.Scan(func(value []byte) bool {
			if stampOf(value) != n {
				return false
			}
			n++
			stopped = stop.Load()
			return !stopped
		})
		if err == nil && !stopped {
			err = expect("records read back intact", n, records)
		}
		return n, err
	})
}
