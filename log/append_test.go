package log_test

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func TestEachRefusalHasItsOwnErrorAndChangesNothing(t *testing.T) {
	var c clock
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{
		Mode: log.Replicated, Clock: c.now, SegmentBytes: 1000, MaxBatchBytes: 2000, MaxDecompressedBytes: 5000,
		MaxTimestampAge: time.Hour, MaxTimestampLead: time.Hour, Compaction: log.Compaction{Enabled: true},
	})
	at := func(d time.Duration) record.Record { return record.Record{Key: []byte("k"), Timestamp: epoch.Add(d)} }
	sized := func(n int) record.Record {
		return record.Record{Key: []byte("k"), Value: make([]byte, n), Timestamp: epoch}
	}
	ok := at(0)
	check(l.BecomeLeader(5))
	must(l.EndTransaction(record.Marker{ProducerID: 7, ProducerEpoch: 3, CoordinatorEpoch: 9}, txn.SameEpoch))
	must(l.AppendBatch(transactional(7, 3, 0, ok)))

	batch := func(b []byte) func() error { return func() error { return errorOf(l.AppendBatch(b)) } }
	records := func(r ...record.Record) func() error { return func() error { return errorOf(l.Append(r...)) } }
	replica := func(b ...record.Batch) func() error {
		return func() error { return errorOf(l.AppendReplica(slices.Concat(b...))) }
	}
	marker := func(id int64, epoch int16, coordinatorEpoch int32) func() error {
		m := record.Marker{ProducerID: id, ProducerEpoch: epoch, CoordinatorEpoch: coordinatorEpoch, Commit: true}
		return func() error { return errorOf(l.EndTransaction(m, txn.SameEpoch)) }
	}
	plain, damaged, outsideTxn := encode(record.Encoding{}, ok), replicated(3, 5, ok), idempotent(7, 3, 1, ok)
	damaged[len(damaged)-2]++
	outsideTxn.SetBaseOffset(3)

	kinds := []error{
		record.ErrInvalid, record.ErrIncomplete, record.ErrCorrupt, log.ErrTooLarge, log.ErrExceedsSegment, log.ErrInvalidTimestamp, log.ErrUnexpectedOffset,
		log.ErrOffsetOutOfRange, log.ErrStaleEpoch, log.ErrWrongMode,
		txn.ErrOutOfOrderSequence, txn.ErrProducerFenced, txn.ErrCoordinatorFenced, txn.ErrInvalidTxnState,
	}
	for name, c := range map[string]struct {
		call func() error
		want error
	}{
		"no records":                 {records(), record.ErrInvalid},
		"no key":                     {records(ok, value("v")), record.ErrInvalid},
		"no key in a batch":          {batch(encode(record.Encoding{Now: epoch.UnixMilli()}, value("v"))), record.ErrInvalid},
		"no bytes":                   {batch(nil), record.ErrIncomplete},
		"half a batch":               {batch(plain[:40]), record.ErrIncomplete},
		"two batches":                {batch(slices.Concat(plain, plain)), record.ErrCorrupt},
		"wrong CRC":                  {batch(damaged), record.ErrCorrupt},
		"a client's marker":          {batch(record.AppendMarker(nil, record.Marker{ProducerID: 7, ProducerEpoch: 3}, 1)), record.ErrInvalid},
		"a local producer id":        {batch(transactional(txn.FirstLocalID, 0, 0, ok)), record.ErrInvalid},
		"a local commit":             {marker(txn.FirstLocalID, 0, 0), record.ErrInvalid},
		"over MaxBatchBytes":         {records(sized(2000)), log.ErrTooLarge},
		"over MaxDecompressedBytes":  {batch(encode(record.Encoding{Codec: record.Zstd}, sized(6000))), log.ErrTooLarge},
		"over SegmentBytes":          {records(sized(1500)), log.ErrExceedsSegment},
		"too old":                    {records(ok, at(-time.Hour-time.Millisecond)), log.ErrInvalidTimestamp},
		"too far ahead":              {batch(encode(record.Encoding{}, ok, at(time.Hour+time.Millisecond))), log.ErrInvalidTimestamp},
		"not at the end":             {func() error { return errorOf(l.AppendAt(1, ok)) }, log.ErrUnexpectedOffset},
		"at a negative offset":       {func() error { return errorOf(l.AppendAt(-1, ok)) }, log.ErrUnexpectedOffset},
		"a sequence skipped":         {batch(transactional(7, 3, 2, ok)), txn.ErrOutOfOrderSequence},
		"a new epoch not from zero":  {batch(transactional(7, 4, 1, ok)), txn.ErrOutOfOrderSequence},
		"an old producer":            {batch(transactional(7, 2, 1, ok)), txn.ErrProducerFenced},
		"an old producer's marker":   {marker(7, 2, 9), txn.ErrProducerFenced},
		"an old coordinator":         {marker(7, 3, 8), txn.ErrCoordinatorFenced},
		"outside the transaction":    {batch(idempotent(7, 3, 1, ok)), txn.ErrInvalidTxnState},
		"a replica's old offset":     {replica(replicated(1, 5, ok)), log.ErrUnexpectedOffset},
		"a replica's disorder":       {replica(replicated(3, 5, ok), replicated(2, 5, ok)), log.ErrUnexpectedOffset},
		"a replica's damage":         {replica(replicated(2, 5, ok), damaged), record.ErrCorrupt},
		"a replica's transaction":    {replica(replicated(2, 5, ok), outsideTxn), txn.ErrInvalidTxnState},
		"an old leader":              {func() error { return l.BecomeLeader(4) }, log.ErrStaleEpoch},
		"a local transaction":        {func() error { return errorOf(l.Begin()) }, log.ErrWrongMode},
		"deleting what is unsettled": {func() error { return l.DeleteBefore(1) }, log.ErrOffsetOutOfRange},
		"a negative truncation":      {func() error { return l.TruncateTo(-1) }, log.ErrOffsetOutOfRange},
		"a negative reset":           {func() error { return l.ResetAt(-1) }, log.ErrOffsetOutOfRange},
		"a negative watermark":       {func() error { return l.SetHighWatermark(-1) }, log.ErrOffsetOutOfRange},
	} {
		t.Run(name, func(t *testing.T) {
			offsets, producers, steps := l.Offsets(), must(l.Producers(t.Context())), disk.Steps()
			err := c.call()
			require.ErrorIs(t, err, c.want)
			for _, other := range kinds {
				if other != c.want && (c.want != log.ErrExceedsSegment || other != log.ErrTooLarge) { //nolint:errorlint // both are sentinels
					require.NotErrorIs(t, err, other)
				}
			}
			require.Equal(t, offsets, l.Offsets())
			require.Equal(t, producers, must(l.Producers(t.Context())))
			require.Empty(t, disk.Trace()[steps:])
		})
	}
	require.EqualValues(t, 2, must(l.AppendBatch(transactional(7, 3, 1, at(-time.Hour), at(time.Hour)))).FirstOffset)
}

func TestStandaloneLogRefusesReplication(t *testing.T) {
	l := newLog(t, log.Options{})
	require.ErrorIs(t, l.SetHighWatermark(0), log.ErrWrongMode)
	require.ErrorIs(t, errorOf(l.AppendReplica(replicated(0, 0, value("v")))), log.ErrWrongMode)
}

func TestLogRunsOutOfOffsetsWithAnError(t *testing.T) {
	l := newLog(t, log.Options{})
	check(l.ResetAt(math.MaxInt64 - 2))
	require.ErrorIs(t, errorOf(l.Append(value("a"), value("b"), value("c"))), log.ErrOffsetOutOfRange)
	must(l.Append(value("a"), value("b")))
	require.ErrorIs(t, errorOf(l.Append(value("c"))), log.ErrOffsetOutOfRange)
	require.Equal(t, span(math.MaxInt64-2, math.MaxInt64), offsetsIn(reopen(t, l), log.ReadCommitted))
}

func TestLogAppendTimeReplacesEveryTimestamp(t *testing.T) {
	var c clock
	l := newLog(t, log.Options{Clock: c.now, LogAppendTime: true, MaxTimestampAge: time.Second})
	old := record.Record{Timestamp: time.UnixMilli(5)}
	b := idempotent(7, 0, 0, old, old)
	require.Equal(t, epoch.UnixMilli(), must(l.AppendBatch(b)).AppendTime)
	c.advance(time.Minute)
	require.Equal(t, c.now().UnixMilli(), must(l.Append(old)).AppendTime)
	require.Equal(t, log.AppendInfo{LastOffset: 1, AppendTime: epoch.UnixMilli(), Duplicate: true}, must(l.AppendBatch(b)))

	var times []time.Time
	for _, r := range must(readAll(l, 0, log.ReadCommitted)) {
		times = append(times, r.Timestamp)
	}
	require.Equal(t, []time.Time{epoch, epoch, c.now()}, times)
	require.EqualValues(t, 2, listOffset(t, l, epoch.UnixMilli()+1, log.ReadCommitted))

	forged := encode(record.Encoding{}, old)
	forged.SetLogAppendTime(1)
	require.ErrorIs(t, errorOf(l.AppendBatch(forged)), log.ErrInvalidTimestamp)
}

func TestAppendBatchCorrectsItsCopyAndLeavesTheArgumentAlone(t *testing.T) {
	for name, opts := range map[string]log.Options{
		"as it is":      {},
		"recompressed":  {Compression: record.Snappy, Recompress: true},
		"with its time": {LogAppendTime: true},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLog(t, opts)
			check(l.BecomeLeader(3))
			fill(l, 2)
			b := encode(record.Encoding{Codec: record.Gzip}, pair("k", "v"))
			b.SetMaxTimestamp(1) // wrong, as some clients have it
			original := bytes.Clone(b)
			must(l.AppendBatch(b))
			require.Equal(t, original, []byte(b))
			clear(b)

			stored := storedBatches(t, l)[2]
			require.NoError(t, stored.CheckCRC())
			require.EqualValues(t, 3, stored.LeaderEpoch())
			require.Equal(t, opts.Recompress, stored.Codec() == record.Snappy)
			r := decode(stored)[0]
			require.Equal(t, record.Record{Offset: 2, Key: []byte("k"), Value: []byte("v"), Timestamp: time.UnixMilli(stored.MaxTimestamp())}, r)
		})
	}
}

func TestSegmentRollsBySizeAgeAndIndex(t *testing.T) {
	size := int64(len(encode(record.Encoding{}, value("v"))))
	for name, c := range map[string]struct {
		opts      log.Options
		timestamp time.Time
		want      []int64
	}{
		"size":                   {log.Options{SegmentBytes: 3 * size}, time.Time{}, []int64{0, 3, 6}},
		"age":                    {log.Options{SegmentAge: 3 * time.Minute}, time.Time{}, []int64{0, 4}},
		"age without timestamps": {log.Options{SegmentAge: 3 * time.Minute}, time.UnixMilli(record.NoTimestamp), []int64{0, 4}},
		"age of old records":     {log.Options{SegmentAge: 3 * time.Minute}, time.UnixMilli(5), []int64{0}},
		"offset index":           {log.Options{IndexInterval: 1, IndexBytes: 4 * 8}, time.UnixMilli(record.NoTimestamp), []int64{0, 5}},
		"time index":             {log.Options{IndexInterval: 1, IndexBytes: 3 * 12}, time.Time{}, []int64{0, 3, 6}},
	} {
		t.Run(name, func(t *testing.T) {
			var clock clock
			c.opts.Clock = clock.now
			l := newLog(t, c.opts)
			for range 8 {
				must(l.Append(record.Record{Value: []byte("v"), Timestamp: c.timestamp}))
				clock.advance(time.Minute)
			}
			require.Equal(t, c.want, bases(t, l))
		})
	}
}
