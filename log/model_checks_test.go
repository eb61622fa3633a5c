package log_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

var isolations = []log.Isolation{log.ReadUncommitted, log.ReadCommitted, log.ReadReplica}

// decode returns the records of a batch, which may be nil.
func decode(b record.Batch) (records []record.Record) {
	if b == nil {
		return nil
	}
	d := record.Decoder{Retain: true}
	check(d.Reset(b))
	for v := d.Next(); v != nil; v = d.Next() {
		records = append(records, v.Record())
	}
	check(d.Err())
	return records
}

// requireSameRecords tells nil from empty in keys and values alone.
func requireSameRecords(t require.TestingT, want, got []record.Record, context ...any) {
	if len(want)+len(got) > 0 && !reflect.DeepEqual(want, got) {
		require.Equal(t, want, got, context...)
	}
}

// checkStep follows every step. It leaves the read-only log alone, so that it
// falls behind by any number of them.
func (m *machine) checkStep(t *rapid.T) {
	m.checkOffsets(t, m.writer)
	m.segments = m.checkMetadata(t, m.writer)
	m.checkProducers(t, m.writer)
	m.checkReadsFromBelow(t)
	if m.guest != nil { // which so may have read all that there is
		m.checkOffsets(t, m.guest.log)
	}
	require.Equal(t, m.latestEpoch(), m.writer.LatestEpoch())
	for epoch := range m.leaderEpoch + 2 {
		wantEpoch, wantEnd := m.endOfEpoch(epoch)
		gotEpoch, gotEnd := m.writer.EndOffsetForEpoch(epoch)
		require.Equal(t, epochStart{wantEpoch, wantEnd}, epochStart{gotEpoch, gotEnd}, "the end of epoch %d", epoch)
	}
}

func (m *machine) checkAll(t *rapid.T) {
	from, maxBytes := drawOffset(t, m.start, m.end), pick[int64](t, "max bytes", 1, 250, 0)
	at := m.clock.now().UnixMilli() + 60 - rapid.Int64Range(0, 300).Draw(t, "age")
	for _, l := range []*log.Log{m.writer, m.observer} {
		t.Logf("read-only: %t", l == m.observer)
		m.checkOffsets(t, l)
		m.checkMetadata(t, l)
		m.checkProducers(t, l)
		m.checkCursors(t, must(l.Cursors(t.Context())))
		m.checkLookups(t, l)
		for _, isolation := range isolations {
			for _, from := range []int64{m.start, from} {
				m.checkReads(t, l, from, isolation)
				m.checkFetches(t, l, log.FetchRequest{Offset: from, Isolation: isolation, MaxBytes: maxBytes})
			}
			for _, from := range []int64{log.Latest, log.Earliest, from} {
				m.checkBackward(t, l, from, isolation)
			}
			for _, spec := range []int64{-1, -2, -3, -4, -5, -6, 0, at, at - 25, at - 50} {
				m.checkListOffset(t, l, spec, isolation)
			}
		}
		_, err := readAll(l, m.end+1, log.ReadReplica)
		require.ErrorIs(t, err, log.ErrOffsetOutOfRange)
		if m.start > 0 {
			_, err = readAll(l, m.start-1, log.ReadReplica)
			require.ErrorIs(t, err, log.ErrOffsetOutOfRange)
		}
	}
}

func (m *machine) checkOffsets(t *rapid.T, l *log.Log) {
	o := l.Offsets()
	require.True(t, slices.IsSorted([]int64{o.LogStart, o.LastStable, o.HighWatermark, o.LogEnd}), "%+v", o)
	require.Equal(t, log.Offsets{
		LogStart: m.start, LastStable: m.bound(log.ReadCommitted), HighWatermark: m.highWatermark, LogEnd: m.end, Durable: o.Durable,
	}, o)
	require.LessOrEqual(t, o.Durable, o.LogEnd)
	if m.opts.Sync == log.SyncAlways {
		require.Equal(t, o.LogEnd, o.Durable)
	}
}

// checkMetadata leaves it to the log where segments begin.
func (m *machine) checkMetadata(t *rapid.T, l *log.Log) []log.SegmentInfo {
	got, err := l.Metadata(t.Context(), log.MetadataFilter{})
	require.NoError(t, err)
	require.Len(t, got.Segments, got.SegmentCount)
	require.LessOrEqual(t, got.Segments[0].BaseOffset, m.start)
	var total, local int64
	for i, s := range got.Segments {
		want := log.SegmentInfo{
			BaseOffset: s.BaseOffset, EndOffset: m.end, LastModified: s.LastModified,
			Local: s.BaseOffset >= m.localStart, Remote: s.BaseOffset < m.tieredEnd,
		}
		if i+1 < len(got.Segments) {
			want.EndOffset = got.Segments[i+1].BaseOffset
		}
		for _, e := range m.batches(want.BaseOffset, want.EndOffset) {
			want.Bytes += int64(len(e.stored))
			if at := e.stored.MaxTimestamp(); at != record.NoTimestamp && time.UnixMilli(at).After(want.MaxTimestamp) {
				want.MaxTimestamp = time.UnixMilli(at)
			}
		}
		if want != s {
			require.Equal(t, want, s)
		}
		require.True(t, s.Local || s.Remote)
		if total += s.Bytes; s.Local {
			local += s.Bytes
		}
	}
	require.Equal(t, [2]int64{total, local}, [2]int64{got.Bytes, got.LocalBytes})
	m.checkCursors(t, got.Cursors)
	return got.Segments
}

func (m *machine) checkProducers(t *rapid.T, l *log.Log) {
	var got []txn.Producer
	for _, p := range must(l.Producers(t.Context())) {
		got = append(got, p.Producer)
	}
	require.Equal(t, m.sortedProducers(), got)
}

func (m *machine) checkReads(t *rapid.T, l *log.Log, from int64, isolation log.Isolation) {
	want := m.read(from, m.end, isolation)
	got, err := readAll(l, from, isolation)
	require.NoError(t, err)
	requireSameRecords(t, want, got, "Records(%d, %d)", from, isolation)

	got = nil
	require.NoError(t, l.Scan(t.Context(), from, isolation, func(v *record.View) bool {
		r := v.Record()
		r.Key, r.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
		for i := range r.Headers {
			r.Headers[i].Value = bytes.Clone(r.Headers[i].Value)
		}
		got = append(got, r)
		return true
	}))
	requireSameRecords(t, want, got, "Scan(%d, %d)", from, isolation)

	got = nil
	for offset := from; offset < m.end; offset++ {
		if r, err := l.Get(t.Context(), offset, isolation); err == nil {
			got = append(got, r)
		} else if !errors.Is(err, log.ErrNoRecord) {
			require.ErrorIs(t, err, log.ErrOffsetOutOfRange)
		}
	}
	requireSameRecords(t, want, got, "Get from %d, %d", from, isolation)
}

func (m *machine) checkBackward(t *rapid.T, l *log.Log, from int64, isolation log.Isolation) {
	var got []record.Record
	for r, err := range l.Backward(from, isolation) {
		require.NoError(t, err)
		got = append(got, r)
	}
	slices.Reverse(got)
	want := slices.DeleteFunc(m.read(m.start, m.end, isolation), func(r record.Record) bool {
		return from != log.Latest && r.Offset > max(from, m.start)
	})
	requireSameRecords(t, want, got, "Backward(%d, %d)", from, isolation)
}

// checkFetches goes up to the bound as a Kafka client does.
func (m *machine) checkFetches(t *rapid.T, l *log.Log, req log.FetchRequest) {
	bound := m.bound(req.Isolation)
	for {
		f, err := l.Fetch(t.Context(), req)
		require.NoError(t, err)
		data := must(f.Bytes())
		require.NoError(t, f.Close())
		if len(data) == 0 {
			require.Empty(t, m.batches(req.Offset, bound), "%+v returned nothing", req)
			return
		}
		var want []byte
		for _, e := range m.batches(req.Offset, min(f.NextOffset, bound)) {
			want = append(want, e.stored...)
		}
		require.Equal(t, want, data, "%+v", req)
		batches := split(data)
		require.True(t, len(batches) == 1 || req.MaxBytes == 0 || int64(len(data)) <= req.MaxBytes)
		requireSameRecords(t, m.read(req.Offset, f.NextOffset, req.Isolation), consume(batches, f, req.Offset), "%+v with %v", req, f.Aborted)
		req.Offset = f.NextOffset
	}
}

// consume filters batches by the rules of Kafka's consumer, which is told only
// the producer and first offset of each aborted transaction.
func consume(batches []record.Batch, f *log.Fetched, from int64) (records []record.Record) {
	aborting, begun := map[int64]bool{}, make([]bool, len(f.Aborted))
	for _, b := range batches {
		for i, a := range f.Aborted {
			if !begun[i] && a.FirstOffset <= b.LastOffset() {
				begun[i], aborting[a.ProducerID] = true, true
			}
		}
		if marker, ok, _ := b.Marker(); ok && !marker.Commit {
			delete(aborting, marker.ProducerID)
		}
		if !b.IsControl() && (!b.IsTransactional() || !aborting[b.ProducerID()]) {
			records = append(records, decode(b)...)
		}
	}
	return slices.DeleteFunc(records, func(r record.Record) bool { return r.Offset < from })
}

func (m *machine) checkListOffset(t *rapid.T, l *log.Log, spec int64, isolation log.Isolation) {
	got, err := l.ListOffset(t.Context(), spec, isolation)
	require.NoError(t, err)
	// A reader learns of the store from the first pass.
	tiered := l.Options().Tier.URL != "" || must(l.Metadata(t.Context(), log.MetadataFilter{Count: 1})).StoreURL != ""
	want := got
	want.Offset, want.Timestamp = m.listOffset(spec, isolation, tiered)
	switch {
	case want.Offset < 0:
		want.LeaderEpoch = -1
	case spec == log.Latest && l == m.writer:
		want.LeaderEpoch = m.latestEpoch()
	case len(m.history) > 0 && want.Offset < m.history[0].first() && m.epochAt(want.Offset) < 0:
		// Recovery may take the first epoch to begin with its segment, and so in a gap.
	case want.Offset >= m.start && (l == m.writer || want.Timestamp >= 0): // a reader knows only the epochs of batches
		want.LeaderEpoch = m.epochAt(want.Offset)
	}
	require.Equal(t, want, got, "ListOffset(%d, %d)", spec, isolation)
}

// A follower is a loop over Follow that lasts for many steps.
type follower struct {
	next      func() (record.Record, error, bool)
	stop      func()
	isolation log.Isolation
	position  int64
	// truncatedTo is the lowest truncation below position, or math.MaxInt64.
	truncatedTo int64
}

func (m *machine) follow(t *rapid.T) {
	if m.follower == nil {
		f := &follower{isolation: pick(t, "isolation", isolations...), position: drawOffset(t, m.start, m.end), truncatedTo: math.MaxInt64}
		if len(m.read(f.position, m.end, f.isolation)) == 0 {
			return // it would block
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		next, stop := iter.Pull2(m.writer.Follow(ctx, f.position, f.isolation))
		f.next, f.stop, m.follower = next, func() { stop(); cancel() }, f
	}
	f := m.follower
	if f.truncatedTo < f.position {
		_, err, _ := f.next()
		require.Equal(t, &log.TruncatedError{Offset: f.truncatedTo}, err)
		m.stopFollower()
		return
	}
	due := m.read(f.position, m.end, f.isolation)
	for _, want := range due[:min(len(due), rapid.IntRange(1, 30).Draw(t, "records"))] {
		got, err, _ := f.next()
		require.NoError(t, err)
		require.Equal(t, want, got)
		f.position = got.Offset + 1
	}
}

func (m *machine) truncateFollower(offset int64) {
	switch f := m.follower; {
	case f == nil || offset >= m.end:
	case offset < f.position:
		f.truncatedTo = min(f.truncatedTo, offset)
	case offset < m.bound(f.isolation): // it may or may not have read past hidden batches there
		m.stopFollower()
	}
}

func (m *machine) stopFollower() {
	if m.follower != nil {
		m.follower.stop()
		m.follower = nil
	}
}
