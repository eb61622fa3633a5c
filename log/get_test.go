package log_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestGetSaysWhyAnOffsetHasNoRecord(t *testing.T) {
	l, ctx := newLog(t, log.Options{Mode: log.Replicated}), t.Context()
	must(l.Append(value("gone"), value("first")))
	must(l.AppendBatch(transactional(7, 0, 0, value("aborted"))))
	end(l, 7, 0, false)
	must(l.AppendReplica(replicated(6, 0, value("after a gap"))))
	must(l.AppendBatch(transactional(7, 0, 1, value("undecided"))))
	must(l.Append(value("split"), value("by the high watermark")))
	check(l.SetHighWatermark(9))
	check(l.DeleteBefore(1))

	none, outside := log.ErrNoRecord, log.ErrOffsetOutOfRange
	for offset, want := range map[int64][3]any{ // uncommitted, committed, replica
		log.Earliest: {"first", "first", "first"},
		log.Latest:   {outside, outside, outside},
		-3:           {outside, outside, outside},
		0:            {outside, outside, outside},
		2:            {"aborted", none, "aborted"},
		3:            {none, none, none},
		5:            {none, none, none},
		6:            {"after a gap", "after a gap", "after a gap"},
		7:            {"undecided", outside, "undecided"},
		8:            {outside, outside, "split"},
		10:           {outside, outside, outside},
	} {
		for _, isolation := range isolations {
			r, err := l.Get(ctx, offset, isolation)
			if wantErr, fails := want[isolation].(error); fails {
				require.ErrorIs(t, err, wantErr, "offset %d, isolation %d", offset, isolation)
			} else {
				require.Equal(t, want[isolation], string(r.Value), "offset %d, isolation %d: %v", offset, isolation, err)
			}
		}
	}
	require.ErrorIs(t, errorOf(l.Get(ctx, 1, 9)), log.ErrInvalidOptions)
	check(l.Close())
	require.ErrorIs(t, errorOf(l.Get(ctx, 1, log.ReadReplica)), log.ErrClosed)
}

// fillUnevenly appends batches of one to three records, whose values name their offsets.
func fillUnevenly(l *log.Log, end int64, prefix string) {
	for offset := l.Offsets().LogEnd; offset < end; offset = l.Offsets().LogEnd {
		var records []record.Record
		for i := range min(offset%3+1, end-offset) {
			records = append(records, value(fmt.Sprint(prefix, offset+i)))
		}
		must(l.Append(records...))
	}
}

func TestGetFindsEveryRecordWhileTheLogGrowsAndIsCut(t *testing.T) {
	l := newLog(t, log.Options{Sync: log.SyncNever})
	requireValues := func(from, to int64, prefix string) {
		for range 2 { // the second time, by the table of positions
			for offset := from; offset < to; offset++ {
				require.Equal(t, fmt.Sprint(prefix, offset), string(must(l.Get(t.Context(), offset, log.ReadCommitted)).Value))
			}
		}
	}
	for _, end := range []int64{100, 300, 1000} {
		fillUnevenly(l, end, "old ")
		requireValues(0, end, "old ")
	}
	check(l.TruncateTo(501))
	fillUnevenly(l, 800, "a longer one ")
	check(l.Roll())
	requireValues(0, 501, "old ")
	requireValues(501, 800, "a longer one ")
}

func TestGetNoticesDamageThatComesAfterItsTableWasBuilt(t *testing.T) {
	const victim = 70
	for name, position := range map[string]int64{"offset": 7, "length": 11, "epoch": 15, "value": 70} {
		l := newLog(t, log.Options{Sync: log.SyncNever})
		fill(l, 300)
		size := int64(len(storedBatches(t, l)[0]))
		must(l.Get(t.Context(), victim, log.ReadCommitted))
		overwrite(dataFile(l.Dir(), 0), victim*size+position, []byte{victim - 1})
		require.ErrorIs(t, errorOf(l.Get(t.Context(), victim, log.ReadCommitted)), log.ErrCorrupt, name)
	}
}

func TestGetReturnsMemoryOfItsOwn(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{})
	sent := record.Record{Key: []byte{}, Value: []byte("v"), Timestamp: epoch, Headers: []record.Header{{Key: "none"}, {Key: "h", Value: []byte("x")}}}
	must(l.Append(sent))
	got := must(l.Get(t.Context(), 0, log.ReadCommitted))
	check(l.Close())
	_ = append(got.Value, '!')
	require.Equal(t, sent, got)
}
