package log_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

type ailment int32

const (
	healthy ailment = iota
	down
	hanging
	short // it returns less of the data than it has
)

var ailments = map[string]ailment{"down": down, "hanging": hanging, "short": short}

// A moodyStore fails as it is told to.
type moodyStore struct {
	log.Store
	ailment, requests atomic.Int32
	ranged            atomic.Int64 // the bytes that were asked for by range
}

func (s *moodyStore) suffer(a ailment) { s.ailment.Store(int32(a)) }

func (s *moodyStore) begin(ctx context.Context) error {
	s.requests.Add(1)
	switch ailment(s.ailment.Load()) {
	case down:
		return errors.New("connection refused")
	case hanging:
		<-ctx.Done()
	}
	return ctx.Err()
}

func (s *moodyStore) Put(ctx context.Context, name string, data io.Reader, size int64) error {
	if err := s.begin(ctx); err != nil {
		return err
	}
	return s.Store.Put(ctx, name, data, size)
}

func (s *moodyStore) Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error) {
	if err := s.begin(ctx); err != nil {
		return nil, err
	}
	if ailment(s.ailment.Load()) == short && strings.HasSuffix(name, layout.Log) {
		length = 10
	}
	s.ranged.Add(max(length, 0))
	return s.Store.Get(ctx, name, position, length)
}

// newTieredLog has segments at 0, 10, 20 and 30, of which the last two are to
// stay on the local disk.
func newTieredLog(t *testing.T, opts log.Options) (*log.Log, *moodyStore) {
	disk, dir := newDisk(t)
	url := "file://" + disk.Path("store")
	store := &moodyStore{Store: must(log.OpenDirStore(url))}
	opts.Tier = log.Tier{URL: url, Open: func(string) (log.Store, error) { return store, nil }, Local: log.Retention{Bytes: 1000}}
	l := openLog(t, dir, opts)
	fillSegments(l, 10, 20, 30, 35)
	return l, store
}

func copiedBases(t *testing.T, store log.Store) (offsets []int64) {
	for _, name := range must(store.List(t.Context(), "orders-0")) {
		if base, _, ok := layout.Parse(name); ok {
			offsets = append(offsets, base)
		}
	}
	slices.Sort(offsets)
	return slices.Compact(offsets)
}

func TestTieredLogReadsAsBeforeWithoutBeingToldItsStore(t *testing.T) {
	l, _ := newTieredLog(t, log.Options{})
	before := must(readAll(l, 0, log.ReadCommitted))
	done := must(l.Clean(t.Context()))
	require.Equal(t, [2]int{3, 2}, [2]int{done.Tiered.Segments, done.Evicted.Segments})
	require.Equal(t, []string{layout.Name(20, layout.Log), layout.Name(30, layout.Log)}, namesEnding(l.Dir(), layout.Log))
	require.NoError(t, l.Close())

	for _, opts := range []log.Options{{ReadOnly: true}, {}} {
		l := openLog(t, l.Dir(), opts)
		require.Equal(t, before, must(readAll(l, 0, log.ReadCommitted)))
		for spec, want := range map[int64]int64{log.Earliest: 0, log.EarliestLocal: 20, log.LatestTiered: 29, log.EarliestPendingUpload: 30} {
			require.Equal(t, want, listOffset(t, l, spec, log.ReadCommitted), spec)
		}
	}
}

func TestRemoteReadFetchesOnlyTheBlockThatItNeeds(t *testing.T) {
	l, store := newTieredLog(t, log.Options{Sync: log.SyncNever})
	for epoch := range int32(2) {
		check(l.BecomeLeader(epoch))
		for range 20 {
			must(l.Append(record.Record{Value: make([]byte, 100_000)}))
		}
	}
	reconfigure(t, l, func(o *log.Options) { o.Tier.Local.Bytes = log.KeepNone })
	must(l.Clean(t.Context()))

	f := must(l.Fetch(t.Context(), log.FetchRequest{Offset: 60, MaxBytes: 1}))
	defer f.Close()
	require.EqualValues(t, 61, f.NextOffset)
	require.InDelta(t, 1<<20, store.ranged.Load(), 4096)
}

func TestRetentionDeletesCopiesToo(t *testing.T) {
	l, store := newTieredLog(t, log.Options{})
	must(l.Clean(t.Context()))
	reconfigure(t, l, func(o *log.Options) { o.Retention.Bytes = l.Stats().Bytes * 25 / 35 })
	must(l.Clean(t.Context()))
	require.Equal(t, []int64{10, 20}, copiedBases(t, store))
	require.Equal(t, span(10, 35), offsetsIn(l, log.ReadCommitted))

	require.NoError(t, l.Close())
	require.NoError(t, log.Remove(t.Context(), l.Dir(), l.Options()))
	require.Empty(t, must(store.List(t.Context(), "orders-0")))
}

func TestAilingStoreBlocksNoAppendAndLosesNothing(t *testing.T) {
	for name, a := range ailments {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, store := newTieredLog(t, log.Options{})
				store.suffer(a)
				started, finished := time.Now(), make(chan error, 1)
				go func() { finished <- errorOf(l.Clean(t.Context())) }()
				synctest.Wait()
				fillSegments(l, 40, 45)
				check(l.TruncateTo(42))
				require.Empty(t, finished, "it should be waiting for the store, or to try again")
				require.Zero(t, time.Since(started))

				require.ErrorIs(t, <-finished, log.ErrStore)
				require.Zero(t, listOffset(t, l, log.EarliestLocal, log.ReadCommitted))
				require.EqualValues(t, -1, listOffset(t, l, log.LatestTiered, log.ReadCommitted))

				store.suffer(healthy)
				require.Equal(t, 4, must(l.Clean(t.Context())).Tiered.Segments)
				require.Equal(t, span(0, 42), offsetsIn(l, log.ReadCommitted))
			})
		})
	}
}

func TestAilingStoreFailsOnlyRemoteReads(t *testing.T) {
	for name, a := range ailments {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, store := newTieredLog(t, log.Options{})
				must(l.Clean(t.Context()))
				store.suffer(a)
				requests := store.requests.Load()
				l = reopen(t, l)
				fill(l, 36)
				require.Len(t, must(readAll(l, 20, log.ReadCommitted)), 16)
				require.Equal(t, []int64{0, 10, 20, 30}, bases(t, l))
				require.Equal(t, requests, store.requests.Load())

				for _, err := range []error{
					errorOf(readAll(l, 0, log.ReadCommitted)),
					errorOf(l.Fetch(t.Context(), log.FetchRequest{Offset: 12})),
					errorOf(l.ListOffset(t.Context(), 0, log.ReadCommitted)),
				} {
					require.ErrorIs(t, err, log.ErrStore)
					require.ErrorContains(t, err, l.Options().Tier.URL)
					require.NotErrorIs(t, err, log.ErrCorrupt)
				}
				store.suffer(healthy)
				require.Equal(t, span(0, 36), offsetsIn(l, log.ReadCommitted))
			})
		})
	}
}

func TestReadThatWaitsBehindAnotherForTheStoreCanBeCancelled(t *testing.T) {
	l, store := newTieredLog(t, log.Options{})
	must(l.Clean(t.Context()))
	store.suffer(hanging)
	reconfigure(t, l, func(o *log.Options) { o.Tier.Timeout = 2 * patience })
	fetch := func() (cancel func(), failure chan error) {
		ctx, cancel := context.WithCancel(t.Context())
		failure = make(chan error, 1)
		go func() { failure <- errorOf(l.Fetch(ctx, log.FetchRequest{})) }()
		return cancel, failure
	}
	requests := store.requests.Load()
	cancelFirst, first := fetch()
	defer func() { require.ErrorIs(t, receive(t, first), context.Canceled) }()
	defer cancelFirst()
	require.Eventually(t, func() bool { return store.requests.Load() > requests }, patience, time.Millisecond)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	second := make(chan error, 1)
	go func() { second <- errorOf(l.Fetch(ctx, log.FetchRequest{})) }()
	require.ErrorIs(t, receive(t, second), context.DeadlineExceeded)
}

func TestUpkeepReportsAFailedCopyAndTriesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events journal
		upkeep := log.NewUpkeep(1, time.Minute)
		defer upkeep.Close()
		l, store := newTieredLog(t, log.Options{Upkeep: upkeep, OnEvent: events.add})
		store.suffer(down)
		afterUpkeep(90 * time.Second)
		failure := events.all()[len(events.all())-1].(log.BackgroundFailure)
		require.Equal(t, "clean", failure.Task)
		require.ErrorIs(t, failure.Err, log.ErrStore)
		require.EqualValues(t, 1, l.Stats().BackgroundFailures)

		store.suffer(healthy)
		afterUpkeep(time.Minute)
		require.Contains(t, events.all(), log.Tiered{Segments: 3, Bytes: l.Stats().TieredBytes})
	})
}

func TestLogKeepsToItsOwnFolder(t *testing.T) {
	l, store := newTieredLog(t, log.Options{})
	must(l.Clean(t.Context()))
	opts := l.Options()

	stranger := newLog(t, opts)
	fillSegments(stranger, 5, 6)
	require.ErrorIs(t, errorOf(stranger.Clean(t.Context())), log.ErrInvalidOptions)
	require.NoError(t, stranger.Close())
	require.NoError(t, log.Remove(t.Context(), stranger.Dir(), opts))
	require.Equal(t, []int64{0, 10, 20}, copiedBases(t, store))

	for _, stranding := range []log.Options{{Tier: log.Tier{URL: "file:///elsewhere"}}, {Compaction: log.Compaction{Enabled: true}}} {
		require.ErrorIs(t, l.Reconfigure(stranding), log.ErrInvalidOptions)
	}
}

func TestRestoreNeedsACopyAndAnEmptyDirectory(t *testing.T) {
	l, _ := newTieredLog(t, log.Options{TopicID: [16]byte{9}})
	opts := log.Options{Tier: l.Options().Tier}
	_, dir := newDisk(t)
	require.ErrorIs(t, errorOf(log.Restore(t.Context(), dir, log.Options{})), log.ErrInvalidOptions)
	require.ErrorIs(t, errorOf(log.Restore(t.Context(), dir, opts)), log.ErrNotLog)
	must(l.Clean(t.Context()))
	require.NoError(t, l.Close())
	require.ErrorIs(t, errorOf(log.Restore(t.Context(), l.Dir(), opts)), fs.ErrExist)

	restored := must(log.Restore(t.Context(), dir, opts))
	defer restored.Close()
	fill(restored, 31)
	require.Equal(t, span(0, 31), offsetsIn(restored, log.ReadCommitted))
	require.Equal(t, [16]byte{9}, must(restored.Metadata(t.Context(), log.MetadataFilter{})).TopicID)
}
