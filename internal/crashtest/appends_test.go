package crashtest

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// An action makes calls on an open log. One that does not apply makes none.
type action func(*process) error

const idempotentID = 1

// producerIDs lists the idempotent producer, and then the transactional ones.
var producerIDs = []int64{idempotentID, 2, 3}

// newBatch returns a batch that may follow what a promise has. There are few
// sizes, so that a stale batch often lies where a later one would begin.
func (p *process) newBatch(after promise, k kind, producer int64) batch {
	b := batch{header: header{first: after.end, last: after.end, leaderEpoch: p.leaderEpoch, kind: k, producer: producer, sequence: -1}}
	if b.isMarker() {
		return b
	}
	if producer != record.NoProducer {
		b.sequence = after.written.producer(producer).lastSequence + 1
	}
	shapes := [...]struct{ records, bytes int }{{1, 8}, {1, 440}, {1, 440}, {3, 60}}
	shape := shapes[p.random.IntN(len(shapes))]
	for i := range int64(shape.records) {
		p.values++
		value := fmt.Sprintf("%08d", p.values) + strings.Repeat("v", shape.bytes-8)
		b.last, b.entries = b.first+i, append(b.entries, entry{b.first + i, keys[p.random.IntN(len(keys))], value})
	}
	return b
}

func (p *process) newPlainBatch() batch { return p.newBatch(p.now(), plain, record.NoProducer) }

// acknowledged returns a promise once all of its appends have returned.
func (p *process) acknowledged(written promise) promise {
	if written.acked = written.end; p.profile.options.Sync == log.SyncAlways {
		written.durable = written.end
	}
	return written
}

func (p *process) append(call func() (log.AppendInfo, error), batches ...batch) error {
	for _, b := range batches {
		p.tell("append %+v", b.header)
	}
	during := p.now().with(batches...)
	return p.attempt(promises{during}, func() error {
		info, err := call()
		if err == nil && (info.FirstOffset != batches[0].first || info.LastOffset != during.end-1) {
			return broken("the append went to %+v", info)
		}
		return err
	}, p.acknowledged(during))
}

func appendPlain(p *process) error {
	b := p.newPlainBatch()
	return p.append(func() (log.AppendInfo, error) { return p.log.Append(b.records()...) }, b)
}

func (p *process) appendEncoded(b batch) error {
	return p.append(func() (log.AppendInfo, error) { return p.log.AppendBatch(b.encode()) }, b)
}

func appendIdempotent(p *process) error {
	return p.appendEncoded(p.newBatch(p.now(), plain, idempotentID))
}

func (p *process) anyTransactionalID() int64 { return producerIDs[1+p.random.IntN(len(producerIDs)-1)] }

func (p *process) anyMarker() kind { return commitMarker + kind(p.random.IntN(2)) }

func appendTransactional(p *process) error {
	return p.appendEncoded(p.newBatch(p.now(), transactional, p.anyTransactionalID()))
}

func endTransaction(p *process) error {
	for _, id := range producerIDs {
		if p.now().written.producer(id).txnFirst >= 0 {
			b := p.newBatch(p.now(), p.anyMarker(), id)
			return p.append(func() (log.AppendInfo, error) { return p.log.EndTransaction(b.marker(), txn.SameEpoch) }, b)
		}
	}
	return nil
}

func appendLocal(p *process) error {
	if p.now().replicated {
		return nil
	}
	i := p.random.IntN(len(p.txns) + 1)
	if i == len(p.txns) {
		begun, err := p.log.Begin()
		if err != nil {
			return err
		}
		p.txns = append(p.txns, localTxn{begun, txn.FirstLocalID + p.now().end})
	}
	t := p.txns[i]
	b := p.newBatch(p.now(), transactional, t.id)
	err := p.append(func() (log.AppendInfo, error) { return t.Append(b.records()...) }, b)
	if err != nil && b.sequence == 0 { // it has no id after all
		p.txns = p.txns[:i]
	}
	return err
}

func endLocal(p *process) error {
	if len(p.txns) == 0 {
		return nil
	}
	i := p.random.IntN(len(p.txns))
	t := p.txns[i]
	p.txns = slices.Delete(p.txns, i, i+1)
	b, end := p.newBatch(p.now(), p.anyMarker(), t.id), t.Abort
	if b.kind == commitMarker {
		end = t.Commit
	}
	return p.append(func() (log.AppendInfo, error) { return log.AppendInfo{FirstOffset: b.first, LastOffset: b.last}, end() }, b)
}

// appendReplica appends a leader's batches, with gaps and new epochs among them.
func appendReplica(p *process) error {
	if !p.now().replicated {
		return nil
	}
	var batches []batch
	var data []byte
	for range 1 + p.random.IntN(4) {
		if p.random.IntN(6) == 0 {
			p.leaderEpoch++
		}
		soFar, k, producer := p.now().with(batches...), plain, int64(record.NoProducer)
		if id := p.anyTransactionalID(); p.random.IntN(3) == 0 {
			if k, producer = transactional, id; soFar.written.producer(id).txnFirst >= 0 {
				k = p.anyMarker()
			}
		}
		gaps := [...]int64{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 7, math.MaxInt32 + 5}
		b := p.newBatch(soFar, k, producer).movedTo(soFar.end + gaps[p.random.IntN(len(gaps))])
		batches, data = append(batches, b), append(data, b.stored()...)
	}
	return p.append(func() (log.AppendInfo, error) { return p.log.AppendReplica(data) }, batches...)
}

// appendTogether makes a group of the appends that arrive while one is being
// synced. Where appends are not synced, it appends during a Sync.
func appendTogether(p *process) error {
	if p.profile.options.Sync != log.SyncAlways {
		return p.appendDuring("Sync", p.log.Sync)
	}
	before := p.now()
	var batches []batch
	for range 4 {
		batches = append(batches, p.newBatch(before.with(batches...), plain, record.NoProducer))
	}
	p.tell("append a group from %d to %d", before.end, before.with(batches...).end)
	return p.attempt(promises{before.with(batches...)}, func() error {
		var group []*log.Pending
		p.interjection = func() {
			for _, b := range batches[1:] {
				group = append(group, p.log.SubmitBatch(b.encode()))
			}
		}
		_, err := p.log.AppendBatch(batches[0].encode())
		errs := []error{err}
		for _, pending := range group {
			_, err := pending.Wait()
			errs = append(errs, err)
		}
		p.interjection = nil
		// Those that succeeded have closed ranks, and the others may have been written.
		outcome, failed := before, []batch(nil)
		for i, err := range errs {
			if err == nil {
				outcome = p.acknowledged(outcome.with(batches[i].movedTo(outcome.end)))
			} else {
				failed = append(failed, batches[i])
			}
		}
		for _, b := range failed {
			outcome = outcome.with(b.movedTo(outcome.end))
		}
		p.promises = promises{outcome}
		return cmp.Or(errs...)
	}, p.acknowledged(before.with(batches...)))
}

// appendDuring appends, unsynced, at the first step of a call, if it takes any.
func (p *process) appendDuring(name string, call func() error) error {
	if wasFull(p.disk) { // the call may be catching up with that, which appends wait for
		return p.keep(name, call)
	}
	b := p.newPlainBatch()
	p.tell("append %+v during %s", b.header, name)
	during := p.now().with(b)
	return p.attempt(promises{during}, func() error {
		var appendErr error
		p.interjection = func() {
			if p.mayAppendDuring(lastStep(p.disk)) {
				_, appendErr = p.log.Append(b.records()...)
			}
		}
		err := call()
		p.interjection = nil
		return cmp.Or(err, appendErr)
	}, during)
}

// mayAppendDuring reports whether an unsynced append needs no lock that a step holds. It may
// need that of the log's state, and those of any other log, to park it.
func (p *process) mayAppendDuring(step simfs.Step) bool {
	return strings.HasPrefix(step.Path, p.dir) && path.Base(step.Path) != layout.StateFile
}

// appendOnTimer waits for the sync that an interval starts.
func appendOnTimer(p *process) error {
	before, timed := p.log.Options(), p.log.Options()
	timed.Sync = log.SyncEvery(time.Microsecond)
	p.tell("set a sync interval")
	if err := p.log.Reconfigure(timed); err != nil {
		return err
	}
	b := p.newPlainBatch()
	err := p.append(func() (log.AppendInfo, error) {
		info, err := p.log.Append(b.records()...)
		for err == nil && p.log.Offsets().Durable <= b.last {
			time.Sleep(50 * time.Microsecond)
			err = p.log.Stats().Err
		}
		return info, err
	}, b)
	return cmp.Or(err, p.log.Reconfigure(before))
}
