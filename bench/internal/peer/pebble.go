package peer

import (
	"encoding/binary"
	"errors"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/strake/strake/log"
)

var (
	// Pebble is one database for all logs, keyed by log and offset. What is submitted
	// together is one synced batch.
	Pebble = pebbleKind("Pebble", false)
	// PebblePipelined submits a batch for each log, with ApplyNoSyncWait.
	PebblePipelined = pebbleKind("Pebble, ApplyNoSyncWait", true)
)

// memTableBytes is four times the default, for fewer compactions. A much larger one would
// delay the reuse of Pebble's WAL files, whose syncs are cheaper than those of new ones.
const memTableBytes = 16 << 20

func pebbleKind(name string, pipelined bool) GroupKind {
	return GroupKind{name, func(dir string, logs int) (Group, error) {
		options := &pebble.Options{MemTableSize: memTableBytes, Logger: quietLogger{pebble.DefaultLogger}}
		options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
		db, err := pebble.Open(dir, options)
		if err != nil {
			return nil, err
		}
		g := &pebbleGroup{db, make([]pebbleLog, logs), pipelined}
		for i := range g.logs {
			g.logs[i].db, g.logs[i].number = db, uint32(i)
		}
		return g, nil
	}}
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

type pebbleGroup struct {
	*pebble.DB
	logs      []pebbleLog
	pipelined bool
}

func (g *pebbleGroup) Log(i int) Log { return &g.logs[i] }

func (*pebbleGroup) Volume() *log.Volume { return nil }

func (g *pebbleGroup) Submitter(values [][]byte) func() error {
	if g.pipelined {
		return g.pipeliner(values)
	}
	batch := g.NewBatch()
	return func() error {
		batch.Reset()
		for i := range values {
			if err := g.logs[i].add(batch, values[i:i+1]); err != nil {
				return err
			}
		}
		return batch.Commit(pebble.Sync)
	}
}

func (g *pebbleGroup) pipeliner(values [][]byte) func() error {
	batches := make([]*pebble.Batch, len(values))
	for i := range batches {
		batches[i] = g.NewBatch()
	}
	return func() (err error) {
		for i, batch := range batches {
			batch.Reset()
			if err := g.logs[i].add(batch, values[i:i+1]); err != nil {
				return err
			}
			if err := g.ApplyNoSyncWait(batch, pebble.Sync); err != nil {
				return err
			}
		}
		for _, batch := range batches {
			err = errors.Join(err, batch.SyncWait())
		}
		return err
	}
}

type pebbleLog struct {
	db     *pebble.DB
	number uint32
	// end is taken without a lock, so that writers to one log share their syncs.
	end atomic.Uint64
}

func pebbleKey(number uint32, offset uint64) (key [12]byte) {
	binary.BigEndian.PutUint32(key[:], number)
	binary.BigEndian.PutUint64(key[4:], offset)
	return key
}

// add gives values the log's next offsets.
func (l *pebbleLog) add(batch *pebble.Batch, values [][]byte) error {
	first := l.end.Add(uint64(len(values))) - uint64(len(values))
	for i, value := range values {
		key := pebbleKey(l.number, first+uint64(i))
		if err := batch.Set(key[:], value, nil); err != nil {
			return err
		}
	}
	return nil
}

func (l *pebbleLog) Appender(values [][]byte) func() error {
	batch := l.db.NewBatch()
	return func() error {
		batch.Reset()
		if err := l.add(batch, values); err != nil {
			return err
		}
		return batch.Commit(pebble.Sync)
	}
}

func (l *pebbleLog) Scan(visit func([]byte) bool) error {
	from, to := pebbleKey(l.number, 0), pebbleKey(l.number+1, 0)
	iterator, err := l.db.NewIter(&pebble.IterOptions{LowerBound: from[:], UpperBound: to[:]})
	if err != nil {
		return err
	}
	for more := iterator.First(); more; more = iterator.Next() {
		if value, err := iterator.ValueAndErr(); err != nil || !visit(value) {
			return errors.Join(err, iterator.Close())
		}
	}
	return iterator.Close()
}
