package log_test

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// For a long run: go test ./log -run Model -rapid.checks 2000 -rapid.seed 0
func TestLogAgreesWithModel(t *testing.T) {
	for _, mode := range []log.Mode{log.Standalone, log.Replicated} {
		for _, policy := range []string{"plain", "compacted", "tiered"} {
			t.Run(fmt.Sprintf("%s/replicated=%t", policy, mode == log.Replicated), rapid.MakeCheck(func(t *rapid.T) {
				m := newMachine(t, mode, policy, false)
				t.Repeat(m.steps())
				m.checkAll(t)
				m.close(t)
				require.Empty(t, m.disk.Leaks())
			}))
		}
	}
}

// A machine does the same to a log and to a model.
type machine struct {
	model
	disk     *simfs.FS
	unmounts []func() // of the disk, and of those that kills have left behind
	clock    clock
	dir      string
	opts     log.Options
	writer   *log.Log
	observer *log.Log // read-only, beside the writer
	// volume has the writer and its neighbour, unless it is nil.
	volume    *log.Volume
	neighbour *log.Log
	locals    []*localTxn
	follower  *follower
	// consumers are the writer's, and guest one beside it or nil. inUse has the cursors that the
	// writer has acknowledged through since it was opened.
	consumers map[string]*consumer
	guest     *consumer
	inUse     map[string]bool
	// settled is the high watermark that a compaction has relied on.
	settled int64
	serial  int
	// backups numbers the directory for the next backup, which takes only the same log's.
	backups int
}

type localTxn struct {
	*log.Txn
	producer  record.Producer
	end       int64
	truncated bool
}

const (
	modelProducers    = 3
	modelTombstoneAge = 50 * time.Millisecond
)

func pick[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func drawOffset(t *rapid.T, low, high int64) int64 {
	// Counting from either end, since rapid favours small numbers.
	n := rapid.Int64Range(0, high-low).Draw(t, "offset")
	return pick(t, "from", high-n, low+n)
}

func newMachine(t *rapid.T, mode log.Mode, policy string, inVolume bool) *machine {
	m := &machine{disk: simfs.New(1), model: model{replicated: mode == log.Replicated, cursors: map[string]int64{}}}
	seam.KeysPerRun.Store(pick[int64](t, "keys per run", 1, 3, 0))
	t.Cleanup(func() { seam.KeysPerRun.Store(0) })
	m.unmounts = append(m.unmounts, m.disk.Mount())
	t.Cleanup(func() {
		for _, unmount := range m.unmounts {
			unmount()
		}
	})
	m.dir = m.disk.Path("v/orders-0")
	if inVolume {
		m.joinVolume()
		t.Cleanup(func() { require.NoError(t, m.volume.Close()) })
	}
	m.opts = log.Options{
		Mode: mode, Clock: m.clock.now, KeyIndex: true,
		Sync:          pick(t, "sync", log.SyncNever, log.SyncAlways),
		SegmentBytes:  pick[int64](t, "segment bytes", 400, 1000, 4000),
		IndexInterval: pick[int64](t, "index interval", 1, 200, 4096),
		IndexBytes:    pick[int64](t, "index bytes", 0, 0, 60),
	}
	switch policy {
	case "compacted":
		m.opts.Compaction = log.Compaction{Enabled: true, TombstoneAge: modelTombstoneAge, KeyMapBytes: pick[int64](t, "key map", 1, 200, 4096)}
	case "tiered":
		m.opts.Tier = log.Tier{URL: "file:///store", Open: m.openStore, Name: "orders", CacheBytes: pick[int64](t, "cache", 1, 0)}
	}
	m.openWriter()
	m.observer = m.openReader()
	t.Cleanup(func() { m.close(t) })
	return m
}

// openStore follows the disk, whose path changes with each kill.
func (m *machine) openStore(string) (log.Store, error) {
	return log.OpenDirStore("file://" + m.disk.Path("store"))
}

func (m *machine) openReader() *log.Log {
	return must(log.Open(m.dir, log.Options{ReadOnly: true, KeyIndex: true, Tier: log.Tier{Open: m.openStore}}))
}

func (m *machine) openWriter() {
	m.consumers, m.inUse, m.skipped = map[string]*consumer{}, map[string]bool{}, stretch{}
	if m.volume != nil {
		m.writer = must(m.volume.Open(filepath.Base(m.dir), m.opts))
	} else {
		m.writer = must(log.Open(m.dir, m.opts))
	}
}

func (m *machine) close(t *rapid.T) {
	m.stopFollower()
	m.dismissGuest()
	require.NoError(t, m.writer.Close())
	require.NoError(t, m.observer.Close())
}

func (m *machine) steps() map[string]func(*rapid.T) {
	steps := map[string]func(*rapid.T){"": m.checkStep}
	offer := func(name string, weight int, step func(*rapid.T)) {
		for i := range weight {
			steps[fmt.Sprint(i, " ", name)] = step
		}
	}
	offer("append", 4, m.append)
	offer("produce", 6, m.produce)
	offer("end", 5, m.endTransaction)
	offer("retry", 1, m.retry)
	offer("misbehave", 1, m.misbehave)
	offer("roll", 1, func(t *rapid.T) { require.NoError(t, m.writer.Roll()) })
	offer("seal", 1, func(*rapid.T) { m.disk.RunBackground() })
	offer("lead", 1, m.lead)
	offer("truncate", 1, m.truncateTo)
	offer("delete", 1, m.deleteBefore)
	offer("clean", 3, m.clean)
	offer("reopen", 1, m.reopen)
	offer("kill", 1, m.kill)
	offer("consume", 4, m.consumeSome)
	offer("ack", 1, m.ackAnything)
	offer("move cursor", 1, m.moveCursor)
	offer("delete cursor", 1, m.deleteCursor)
	offer("visit", 1, m.visit)
	offer("append if", 3, m.appendIf)
	offer("look up", 2, m.lookUp)
	offer("spoil", 1, m.spoilKeyFile)
	offer("back up", 2, m.backUp)
	offer("follow", 2, m.follow)
	offer("check", 2, m.checkAll)
	if m.replicated {
		offer("replicate", 2, m.replicate)
		offer("acknowledge", 4, m.acknowledge)
	} else {
		offer("local append", 3, m.appendLocal)
		offer("local end", 3, m.endLocal)
	}
	if m.opts.Tier.URL != "" {
		offer("restore", 1, m.restore)
	} else {
		offer("lend", 1, m.lendToKafka)
	}
	return steps
}

func (m *machine) drawRecords(t *rapid.T) []record.Record {
	m.clock.advance(5 * time.Millisecond)
	records := make([]record.Record, rapid.IntRange(1, 3).Draw(t, "records"))
	for i := range records {
		m.serial++
		r := &records[i]
		r.Timestamp = m.clock.now().Add(time.Duration(rapid.IntRange(-60, 60).Draw(t, "skew")) * time.Millisecond)
		r.Key, r.Value = []byte(pick(t, "key", modelKeys...)), fmt.Append(nil, m.serial)
		switch rapid.IntRange(0, 7).Draw(t, "shape") {
		case 3, 4:
			r.Value = nil
		case 5:
			r.Value, r.Headers = []byte{}, []record.Header{{Key: "h"}, {Key: "h", Value: r.Value}}
		case 6:
			r.Timestamp = time.UnixMilli(record.NoTimestamp)
		case 7:
			if !m.opts.Compaction.Enabled {
				r.Key = nil
			}
		}
	}
	return records
}

func drawCodec(t *rapid.T) record.Codec {
	return pick(t, "codec", record.None, record.None, record.None, record.Snappy, record.LZ4, record.Zstd, record.Gzip)
}

// appended checks the answer to a leader's append, and does it to the model.
func (m *machine) appended(t *rapid.T, e *entry, info log.AppendInfo, err error) {
	require.NoError(t, err)
	m.stamp(e)
	require.Equal(t, log.AppendInfo{FirstOffset: e.first(), LastOffset: e.last()}, info)
}

func (m *machine) stamp(e *entry) {
	e.written.SetBaseOffset(m.end)
	e.written.SetLeaderEpoch(m.leaderEpoch)
	m.add(e)
}

func (m *machine) markerEntry(marker record.Marker) *entry {
	now := m.clock.now()
	return &entry{written: record.AppendMarker(nil, marker, now.UnixMilli()), marker: &marker, records: []record.Record{{Timestamp: now}}}
}

func (m *machine) append(t *rapid.T) {
	records := m.drawRecords(t)
	m.opts.Compression = drawCodec(t)
	require.NoError(t, m.writer.Reconfigure(m.opts))
	info, err := m.writer.AppendAt(m.end, records...)
	m.appended(t, &entry{written: encode(record.Encoding{Codec: m.opts.Compression}, records...), records: records}, info, err)
}

func (m *machine) drawProducer(t *rapid.T) (id int64, known *modelProducer) {
	id = rapid.Int64Range(0, modelProducers-1).Draw(t, "producer")
	return id, m.producers()[id]
}

func (m *machine) produce(t *rapid.T) {
	id, known := m.drawProducer(t)
	enc := record.Encoding{Codec: drawCodec(t), Producer: &record.Producer{ID: id}, Transactional: pick(t, "transactional", true, false)}
	switch {
	case known == nil:
		enc.Producer.Sequence = pick[int32](t, "first sequence", 0, math.MaxInt32-2)
	case known.TxnFirstOffset < 0 && pick(t, "new epoch", false, false, false, true):
		enc.Producer.Epoch = known.Epoch + 1
	default:
		enc.Producer.Epoch, enc.Producer.Sequence = known.Epoch, (known.LastSequence+1)&math.MaxInt32
		enc.Transactional = enc.Transactional || known.TxnFirstOffset >= 0
	}
	records := m.drawRecords(t)
	b := encode(enc, records...)
	info, err := m.writer.SubmitBatch(b).Wait()
	m.appended(t, &entry{written: b, records: records}, info, err)
}

// retry sends each producer's last five batches again.
func (m *machine) retry(t *rapid.T) {
	var recent []*entry
	for id := range int64(modelProducers) {
		if known := m.producers()[id]; known != nil {
			recent = append(recent, known.recent...)
		}
	}
	for _, e := range slices.DeleteFunc(recent, func(e *entry) bool { return e.lent }) {
		again := slices.Clone(e.written)
		again.SetBaseOffset(0)
		info, err := m.writer.AppendBatch(again)
		require.NoError(t, err)
		require.Equal(t, log.AppendInfo{FirstOffset: e.first(), LastOffset: e.last(), Duplicate: true}, info)
	}
}

func (m *machine) misbehave(t *rapid.T) {
	id, known := m.drawProducer(t)
	if known == nil {
		return
	}
	next, r := (known.LastSequence+1)&math.MaxInt32, pair("a", "refused")
	_, err := m.writer.AppendBatch(transactional(id, known.Epoch, (next+1)&math.MaxInt32, r))
	require.ErrorIs(t, err, txn.ErrOutOfOrderSequence)
	if known.Epoch > 0 {
		_, err = m.writer.AppendBatch(transactional(id, known.Epoch-1, next, r))
		require.ErrorIs(t, err, txn.ErrProducerFenced)
	}
	if known.TxnFirstOffset >= 0 {
		_, err = m.writer.AppendBatch(idempotent(id, known.Epoch, next, r))
		require.ErrorIs(t, err, txn.ErrInvalidTxnState)
	}
}

func (m *machine) endTransaction(t *rapid.T) {
	id, known := m.drawProducer(t)
	for _, p := range m.sortedProducers() { // an open transaction is likelier
		if known != nil && known.TxnFirstOffset < 0 && p.TxnFirstOffset >= 0 && p.ID < txn.FirstLocalID {
			id, known = p.ID, &modelProducer{Producer: p}
		}
	}
	marker, style := record.Marker{ProducerID: id, Commit: rapid.Bool().Draw(t, "commit")}, pick(t, "style", txn.SameEpoch, txn.BumpedEpoch)
	if known != nil {
		marker.ProducerEpoch, marker.CoordinatorEpoch = known.Epoch, known.CoordinatorEpoch+1
	}
	if style == txn.BumpedEpoch {
		marker.ProducerEpoch++
	}
	info, err := m.writer.EndTransaction(marker, style)
	m.appended(t, m.markerEntry(marker), info, err)
}

func (m *machine) appendLocal(t *rapid.T) {
	i := rapid.IntRange(0, min(len(m.locals), 2)).Draw(t, "transaction")
	if i == len(m.locals) {
		m.locals = append(m.locals, &localTxn{Txn: must(m.writer.Begin()), producer: record.Producer{ID: txn.FirstLocalID + m.end}})
	}
	local, records := m.locals[i], m.drawRecords(t)
	info, err := local.Append(records...)
	if local.truncated {
		require.ErrorIs(t, err, log.ErrTruncated)
		return
	}
	enc := record.Encoding{Codec: m.opts.Compression, Producer: &local.producer, Transactional: true}
	m.appended(t, &entry{written: encode(enc, records...), records: records}, info, err)
	local.producer.Sequence, local.end = local.producer.Sequence+int32(len(records)), m.end
}

func (m *machine) endLocal(t *rapid.T) {
	if len(m.locals) == 0 {
		return
	}
	i, commit := rapid.IntRange(0, len(m.locals)-1).Draw(t, "transaction"), rapid.Bool().Draw(t, "commit")
	local := m.locals[i]
	switch m.locals = slices.Delete(m.locals, i, i+1); {
	case !commit:
		require.NoError(t, local.Abort())
	case local.truncated:
		require.ErrorIs(t, local.Commit(), log.ErrTruncated)
	default:
		require.NoError(t, local.Commit())
	}
	if !local.truncated {
		m.stamp(m.markerEntry(record.Marker{ProducerID: local.producer.ID, Commit: commit}))
	}
}

// abortOrphans ends the local transactions that no usable Txn stands for.
func (m *machine) abortOrphans() {
	for _, p := range m.sortedProducers() {
		owned := slices.ContainsFunc(m.locals, func(l *localTxn) bool { return l.producer.ID == p.ID && !l.truncated })
		if p.ID >= txn.FirstLocalID && !owned {
			m.stamp(m.markerEntry(record.Marker{ProducerID: p.ID}))
		}
	}
}

func (m *machine) lead(t *rapid.T) {
	require.NoError(t, m.writer.BecomeLeader(m.leaderEpoch+2))
	m.beginEpoch(m.leaderEpoch+2, m.end)
}

func (m *machine) replicate(t *rapid.T) {
	var data []byte
	for range rapid.IntRange(1, 3).Draw(t, "batches") {
		records := m.drawRecords(t)
		b := replicated(m.end+pick[int64](t, "gap", 0, 0, 3), m.leaderEpoch+pick[int32](t, "new leader", 0, 0, 1), records...)
		data = append(data, b...)
		m.add(&entry{written: b, records: records})
	}
	info, err := m.writer.AppendReplica(data)
	require.NoError(t, err)
	require.Equal(t, m.end-1, info.LastOffset)
}

func (m *machine) acknowledge(t *rapid.T) {
	offset := drawOffset(t, m.start, m.end+1)
	require.NoError(t, m.writer.SetHighWatermark(offset))
	m.highWatermark = max(m.highWatermark, min(offset, m.end))
}
