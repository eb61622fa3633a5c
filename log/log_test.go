package log_test

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestSecondWriterIsRefusedAtOnce(t *testing.T) {
	first := openLog(t, t.TempDir(), log.Options{})
	require.ErrorIs(t, errorOf(log.Open(first.Dir(), log.Options{})), log.ErrLocked)
	require.ErrorIs(t, log.Remove(t.Context(), first.Dir(), log.Options{}), log.ErrLocked)
	fill(first, 1)
	require.Equal(t, []int64{0}, offsetsIn(openLog(t, first.Dir(), log.Options{ReadOnly: true}), log.ReadCommitted))
	fill(reopen(t, first), 2)
}

func TestWriterAndKafkaBrokerExcludeEachOther(t *testing.T) {
	data := vfs.At(t.TempDir())
	check(data.WriteFile(layout.BrokerMetaFile, []byte("version=1\n")))
	startBroker := func() (vfs.File, error) {
		lock := must(data.Open(layout.BrokerLockFile, vfs.WriteOrMake))
		return lock, lock.Lock(true)
	}
	a, b := openLog(t, data.Join("orders-0"), log.Options{}), openLog(t, data.Join("orders-1"), log.Options{})
	lock, err := startBroker()
	require.ErrorIs(t, err, vfs.ErrLocked)
	require.NoError(t, errors.Join(lock.Close(), a.Close(), b.Close()))

	defer must(startBroker()).Close()
	require.ErrorIs(t, errorOf(log.Open(a.Dir(), log.Options{})), log.ErrLocked)
	openLog(t, a.Dir(), log.Options{ReadOnly: true})
	require.ErrorIs(t, errorOf(log.Open(data.Join("orders-2"), log.Options{})), log.ErrLocked)
	require.NoDirExists(t, data.Join("orders-2"))
}

func TestWhatIsNoLogIsRefusedAndLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		file string
		opts log.Options
	}{
		"empty, to read":     {"", log.Options{ReadOnly: true}},
		"empty, must exist":  {"", log.Options{MustExist: true}},
		"Kafka 0.7":          {layout.Name(0, layout.Kafka07), log.Options{}},
		"a broker's own one": {layout.BrokerMetaFile, log.Options{}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if c.file != "" {
				check(os.WriteFile(filepath.Join(dir, c.file), nil, 0o644))
			}
			before := namesEnding(dir, "")
			require.ErrorIs(t, errorOf(log.Open(dir, c.opts)), log.ErrNotLog)
			require.Equal(t, before, namesEnding(dir, ""))
		})
	}
	mistyped := filepath.Join(t.TempDir(), "odrers")
	for _, opts := range []log.Options{{ReadOnly: true}, {MustExist: true}} {
		require.ErrorIs(t, errorOf(log.Open(mistyped, opts)), fs.ErrNotExist)
		require.NoDirExists(t, mistyped)
	}
}

func TestInvalidOptionsAreNamed(t *testing.T) {
	for name, opts := range map[string]log.Options{
		"SegmentBytes":         {SegmentBytes: 1 << 31},
		"Mode":                 {Mode: 9},
		"Compression":          {Compression: 9},
		"Retention.Age":        {Retention: log.Retention{Age: -time.Hour}},
		"MinDirtyRatio":        {Compaction: log.Compaction{MinDirtyRatio: 2}},
		"compacted and tiered": {Compaction: log.Compaction{Enabled: true}, Tier: log.Tier{URL: "file:///a"}},
		"password":             {Tier: log.Tier{URL: "s3://me:secret@bucket"}},
		"Tier.Name":            {Tier: log.Tier{URL: "file:///a", Name: "../b"}},
	} {
		disk, dir := newDisk(t)
		_, err := log.Open(dir, opts)
		require.ErrorIs(t, err, log.ErrInvalidOptions)
		require.ErrorContains(t, err, name)
		require.NotContains(t, err.Error(), "secret")
		require.EqualError(t, opts.Validate(), err.Error())
		require.Empty(t, disk.Trace())
	}
}

func TestClosedLogRefusesEveryCall(t *testing.T) {
	l := newLog(t, log.Options{})
	tx := must(l.Begin())
	must(tx.Append(value("v")))
	require.NoError(t, l.Close())
	require.NoError(t, l.Close())
	for name, change := range changes(t, l) {
		require.ErrorIs(t, change(), log.ErrClosed, name)
	}
	for i, err := range []error{
		tx.Commit(), l.Reconfigure(l.Options()), l.Stats().Err,
		errorOf(readAll(l, 0, log.ReadCommitted)),
		errorOf(l.Fetch(t.Context(), log.FetchRequest{})),
		errorOf(l.ListOffset(t.Context(), log.Latest, log.ReadCommitted)),
		errorOf(l.Metadata(t.Context(), log.MetadataFilter{})),
		errorOf(l.Producers(t.Context())),
		errorOf(l.PlanClean(t.Context())),
	} {
		require.ErrorIs(t, err, log.ErrClosed, i)
	}
	requireOffsets(t, l, 0, 2, 2, 2)
}

func TestCloseBesideAppendsKeepsExactlyTheAcknowledged(t *testing.T) {
	l := newLog(t, log.Options{SegmentBytes: 2000})
	var writers sync.WaitGroup
	acknowledged := make([]int64, 4)
	for i := range acknowledged {
		writers.Go(func() {
			for errorOf(l.Append(value("v"))) == nil {
				acknowledged[i]++
			}
		})
	}
	for r := range l.Follow(t.Context(), 0, log.ReadCommitted) {
		if r.Offset == 100 {
			break
		}
	}
	require.NoError(t, l.Close())
	writers.Wait()
	require.Equal(t, span(0, acknowledged[0]+acknowledged[1]+acknowledged[2]+acknowledged[3]), offsetsIn(reopen(t, l), log.ReadCommitted))
}

func TestReconfigureChangesLimitsAtOnce(t *testing.T) {
	l := newLog(t, log.Options{SegmentBytes: 200})
	large := record.Record{Value: make([]byte, 1000)}
	require.ErrorIs(t, errorOf(l.Append(large)), log.ErrExceedsSegment)
	reconfigure(t, l, func(o *log.Options) { o.SegmentBytes = 5000 })
	must(l.Append(large))
	must(l.Append(large))
	reconfigure(t, l, func(o *log.Options) { o.SegmentBytes = 200 })
	fill(l, 3)
	require.Equal(t, []int64{0, 2}, bases(t, l))

	for _, opts := range []log.Options{{ReadOnly: true}, {Mode: log.Replicated}, {TopicID: [16]byte{1}}, {IndexInterval: 1}, {SegmentBytes: -1}} {
		require.ErrorIs(t, l.Reconfigure(opts), log.ErrInvalidOptions)
		require.EqualValues(t, 200, l.Options().SegmentBytes)
	}
	require.Equal(t, span(0, 3), offsetsIn(reopen(t, l), log.ReadCommitted))
}

func TestRemoveDeletesTheLogAndNothingElse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "orders-0")
	create := func() {
		l := openLog(t, dir, log.Options{Sync: log.SyncNever, TopicID: [16]byte{1}})
		fillSegments(l, 5, 10)
		require.NoError(t, l.Close())
	}
	create()
	require.ErrorIs(t, log.Remove(t.Context(), dir, log.Options{ReadOnly: true}), log.ErrReadOnly)
	for range 2 {
		require.NoError(t, log.Remove(t.Context(), dir, log.Options{}))
		require.NoDirExists(t, dir)
	}

	create()
	check(os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o644))
	require.Error(t, log.Remove(t.Context(), dir, log.Options{}))
	require.Equal(t, []string{"notes.txt"}, namesEnding(dir, ""))
}

func TestStatsAndEventsTellWhatTheLogHasDone(t *testing.T) {
	var events journal
	var logged bytes.Buffer
	l := newLog(t, log.Options{
		OnEvent: events.add, Logger: slog.New(slog.NewTextHandler(&logged, nil)), Compaction: log.Compaction{Enabled: true},
	})
	for range 3 {
		must(l.Append(pair("k", "v")))
		check(l.Roll())
	}
	must(l.Append(pair("a", "1"), pair("b", "2")))
	size, total := int64(len(storedBatches(t, l)[0])), l.Stats().Bytes
	check(l.DeleteBefore(1))
	must(l.Clean(t.Context()))

	require.Equal(t, []log.Event{
		log.Rolled{BaseOffset: 1}, log.Rolled{BaseOffset: 2}, log.Rolled{BaseOffset: 3},
		log.Deleted{LogStart: 1, Segments: 1, Bytes: size}, log.Compacted{Records: 1, Bytes: size, Passes: 1},
	}, events.all())
	require.Contains(t, logged.String(), `msg="compacted the log" records=1`)

	s := l.Stats()
	require.EqualValues(t, 4, s.AppendLatency.Count)
	require.EqualValues(t, 4, s.SyncLatency.Count)
	s.AppendLatency, s.SyncLatency = log.Latency{}, log.Latency{}
	require.Equal(t, log.Stats{
		Offsets: l.Offsets(), Segments: 2, Bytes: total - 2*size, LocalBytes: total - 2*size,
		Appended: log.Throughput{Batches: 4, Records: 5, Bytes: total},
		Rolls:    3, Cleanings: 1, DeletedBytes: size, CompactedBytes: size,
	}, s)
}

func TestMetadataListsTheNewestSegmentsModifiedByATime(t *testing.T) {
	var c clock
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Clock: c.now})
	var all []log.SegmentInfo
	for base := int64(0); base < 40; base += 10 {
		c.advance(time.Hour)
		check(l.Roll())
		before := l.Stats().Bytes
		fill(l, base+10)
		all = append(all, log.SegmentInfo{
			BaseOffset: base, EndOffset: base + 10, Bytes: l.Stats().Bytes - before, LastModified: c.now(), MaxTimestamp: c.now(), Local: true,
		})
	}
	l = reopen(t, l)
	mappings, reads := disk.Mappings(), disk.Reads()
	require.LessOrEqual(t, mappings, 2, "only the last segment and the lock may be mapped")

	for filter, want := range map[log.MetadataFilter][]log.SegmentInfo{
		{}:                                all,
		{Count: 9}:                        all,
		{Count: 1}:                        all[3:],
		{Count: log.KeepNone}:             {},
		{ModifiedBy: epoch}:               {},
		{ModifiedBy: all[2].LastModified}: all[:3],
		{ModifiedBy: all[2].LastModified, Count: 2}: all[1:3],
	} {
		got := must(l.Metadata(t.Context(), filter))
		total := 4 * all[0].Bytes
		require.Equal(t, log.Metadata{Offsets: l.Offsets(), SegmentCount: 4, Bytes: total, Mode: log.Standalone, LocalBytes: total, Segments: want}, got, "%+v", filter)
	}
	require.Equal(t, [2]int{mappings, reads}, [2]int{disk.Mappings(), disk.Reads()})
}
