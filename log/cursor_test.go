package log_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/internal/cursor"
	"github.com/strake/strake/log/internal/state"
)

func cursorAt(l *log.Log, name string, position int64) *log.Cursor {
	c := must(l.Cursor(name))
	check(c.MoveTo(position))
	return c
}

func positionsIn(t *testing.T, l *log.Log) map[string]int64 {
	positions := make(map[string]int64)
	for _, c := range must(l.Cursors(t.Context())) {
		positions[c.Name] = c.Position
	}
	return positions
}

// consumerBeside takes a cursor as the command does in another process.
func consumerBeside(t *testing.T, dir, name string) (seam.Cursor, error) {
	c, err := seam.CursorBeside(openLog(t, dir, log.Options{ReadOnly: true}), name)
	if err == nil {
		t.Cleanup(func() { check(c.Close()) })
	}
	return c, err
}

func TestCursorsAreMadeMovedListedAndDeleted(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 10)
	check(l.DeleteBefore(2))
	billing, audit := must(l.Cursor("billing")), must(l.Cursor("Billing/../ü"))
	require.EqualValues(t, 2, billing.Position())
	check(billing.Ack(5))
	check(billing.Ack(3))
	check(audit.MoveTo(log.Latest))
	for _, offset := range []int64{-1, 10} {
		require.ErrorIs(t, billing.Ack(offset), log.ErrOffsetOutOfRange)
	}
	for _, offset := range []int64{-3, 1, 11} {
		require.ErrorIs(t, billing.MoveTo(offset), log.ErrOffsetOutOfRange)
	}
	want := []log.CursorInfo{{Name: "Billing/../ü", Position: 10}, {Name: "billing", Position: 6, Lag: 4}}
	require.Equal(t, want, must(l.Metadata(t.Context(), log.MetadataFilter{})).Cursors)

	l = reopen(t, l)
	require.ErrorIs(t, billing.Ack(7), log.ErrClosed)
	reader := openLog(t, l.Dir(), log.Options{ReadOnly: true})
	require.Equal(t, want, must(reader.Cursors(t.Context())))
	require.ErrorIs(t, errorOf(reader.Cursor("billing")), log.ErrReadOnly)
	require.ErrorIs(t, reader.DeleteCursor("billing"), log.ErrReadOnly)

	billing = must(l.Cursor("billing"))
	check(l.DeleteCursor("billing"))
	require.ErrorIs(t, l.DeleteCursor("billing"), fs.ErrNotExist)
	require.ErrorIs(t, billing.Ack(7), fs.ErrNotExist)
	require.Equal(t, want[:1], must(reopen(t, l).Cursors(t.Context())))
}

func TestCursorNamesAreChecked(t *testing.T) {
	l := newLog(t, log.Options{})
	for _, name := range []string{"", "a\nb", "\xff", strings.Repeat("n", 256)} {
		require.ErrorIs(t, errorOf(l.Cursor(name)), log.ErrInvalidOptions)
	}
	must(l.Cursor(strings.Repeat("n", 255)))
}

func TestDeletedCursorsLeaveNoFileGrowing(t *testing.T) {
	l := newLog(t, log.Options{})
	for i := range 50 {
		must(l.Cursor(fmt.Sprint(i)))
		check(l.DeleteCursor(fmt.Sprint(i)))
	}
	require.EqualValues(t, 8192, must(vfs.At(l.Dir()).Stat(layout.CursorsFile)).Size)
	check(l.Close())
	check(log.Remove(t.Context(), l.Dir(), log.Options{}))
}

func TestAckIsAsDurableAsAnAppend(t *testing.T) {
	for policy, afterPowerLoss := range map[log.SyncPolicy]int64{log.SyncAlways: 3, log.SyncNever: 0, log.SyncEvery(time.Hour): 0} {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{Sync: policy})
		fill(l, 5)
		check(l.Sync())
		check(must(l.Cursor("c")).Ack(2))
		positionAfter := func(disk *simfs.FS) int64 {
			return positionsIn(t, openLog(t, disk.Path("orders-0"), log.Options{}))["c"]
		}
		killed, _ := kill(t, disk)
		require.EqualValues(t, 3, positionAfter(killed))
		require.Equal(t, afterPowerLoss, positionAfter(powerCut(t, disk.Clone())))
		if policy == log.SyncNever {
			check(l.Sync())
		}
		disk.RunTimers()
		require.EqualValues(t, 3, positionAfter(powerCut(t, disk.Clone())))
		require.Equal(t, []int64{0}, bases(t, l))
	}
}

func TestAcksShareASync(t *testing.T) {
	// All but the first acknowledge while its sync is under way.
	ackAll := func(t *testing.T, disk *simfs.FS, cursors []*log.Cursor) (synced []string) {
		released := make(chan struct{})
		disk.BeforeStep(func(s simfs.Step) {
			if s.Op == simfs.Sync {
				synced = append(synced, filepath.Base(s.Path))
				<-released
			}
		})
		defer disk.BeforeStep(nil)
		var acks sync.WaitGroup
		for _, c := range cursors {
			acks.Go(func() { check(c.Ack(0)) })
			synctest.Wait()
		}
		for _, c := range must(openLog(t, disk.Path("v/log-0"), log.Options{ReadOnly: true}).Cursors(t.Context())) {
			require.LessOrEqual(t, c.Position, int64(1))
		}
		close(released)
		acks.Wait()
		return synced
	}
	synctest.Test(t, func(t *testing.T) {
		disk, _ := newDisk(t)
		l := openLog(t, disk.Path("v/log-0"), log.Options{})
		fill(l, 1)
		var cursors []*log.Cursor
		for i := range 20 {
			cursors = append(cursors, must(l.Cursor(fmt.Sprint(i))))
		}
		require.Equal(t, []string{layout.CursorsFile, layout.CursorsFile}, ackAll(t, disk, cursors))
	})
	synctest.Test(t, func(t *testing.T) {
		disk, v := newVolume(t, log.VolumeOptions{MaxAwake: 2})
		var cursors []*log.Cursor
		for i := range 20 {
			l := must(v.Open(fmt.Sprint("log-", i), log.Options{}))
			fill(l, 1)
			cursors = append(cursors, must(l.Cursor("c")))
		}
		require.Equal(t, []string{layout.JournalFiles[0], layout.JournalFiles[0]}, ackAll(t, disk, cursors))
		after := openVolume(t, powerCut(t, disk.Clone()).Path("v"), log.VolumeOptions{})
		for i := range 20 {
			require.EqualValues(t, 1, positionsIn(t, must(after.Open(fmt.Sprint("log-", i), log.Options{})))["c"])
		}
	})
}

func TestCursorIsClampedToWhatAPowerLossHasLeft(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fill(l, 3)
	check(l.Sync())
	fill(l, 8)
	cursorAt(l, "inside", 8)
	check(must(consumerBeside(t, dir, "beside")).Ack(7))

	after := powerCut(t, disk.Clone())
	fill(openLog(t, after.Path("orders-0"), log.Options{}), 10)
	again := openLog(t, powerCut(t, after.Clone()).Path("orders-0"), log.Options{})
	require.Equal(t, map[string]int64{"inside": 3, "beside": 3}, positionsIn(t, again))
}

func TestTruncationMovesCursorsBackAndRefusesAStaleAck(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 10)
	behind, ahead := cursorAt(l, "behind", 2), cursorAt(l, "ahead", 8)
	beside := must(consumerBeside(t, l.Dir(), "beside"))
	check(beside.Ack(8))
	check(l.TruncateTo(5))
	for range 10 { // more than the log remembers
		fill(l, 13)
		check(l.TruncateTo(12))
	}
	check(behind.Ack(4))
	for _, ack := range []func(int64) error{behind.Ack, ahead.Ack, beside.Ack} {
		require.ErrorIs(t, ack(9), log.ErrTruncated)
	}
	require.Equal(t, []int64{5, 5, 5}, []int64{behind.Position(), ahead.Position(), beside.Position()})
	check(ahead.Ack(9))

	check(l.ResetAt(7))
	require.Equal(t, map[string]int64{"behind": 5, "ahead": 7, "beside": 5}, positionsIn(t, reopen(t, l)))
}

func TestTruncationAboveTheHighWatermarkDisturbsNoConsumer(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated})
	fill(l, 10)
	check(l.SetHighWatermark(5))
	c := must(l.Cursor("c"))
	check(l.TruncateTo(5))
	fill(l, 10)
	check(l.SetHighWatermark(10))
	check(c.Ack(9))
}

func TestConsumerLearnsOfRecordsThatWentUnread(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 10)
	c := cursorAt(l, "c", 3)
	check(l.DeleteBefore(6))
	require.Equal(t, []log.CursorInfo{{Name: "c", Position: 3, Lag: 4}}, must(l.Cursors(t.Context())))
	require.ErrorIs(t, errorOf(readAll(l, c.Position(), log.ReadCommitted)), log.ErrOffsetOutOfRange)
	check(c.MoveTo(log.Earliest))
	require.Len(t, must(readAll(l, c.Position(), log.ReadCommitted)), 4)
}

func TestMarkersAndAbortedRecordsAreNoBacklog(t *testing.T) {
	l := newLog(t, log.Options{Retention: log.Retention{Acknowledged: true}})
	c := must(l.Cursor("c"))
	for _, end := range []func(*log.Txn) error{(*log.Txn).Commit, (*log.Txn).Commit, (*log.Txn).Abort} {
		txn := must(l.Begin())
		must(txn.Append(value("a"), value("b")))
		check(end(txn))
		check(l.Roll())
	}
	for offset, lag := range []int64{3, 2, 2, 1, 0} {
		check(c.Ack(int64(offset)))
		require.Equal(t, lag, must(l.Cursors(t.Context()))[0].Lag)
	}
	before := c.Position()
	require.EqualValues(t, 9, must(l.PlanClean(t.Context())).Deleted.LogStart)
	require.EqualValues(t, 9, must(l.Clean(t.Context())).Deleted.LogStart)
	require.EqualValues(t, 9, c.Position())
	fill(l, 10)
	require.Len(t, must(readAll(l, before, log.ReadCommitted)), 1, "for a consumer that had just asked for its position")
	require.ErrorIs(t, errorOf(readAll(l, before-1, log.ReadCommitted)), log.ErrOffsetOutOfRange)
}

func TestRetentionFreesWhatEveryCursorHasAcknowledged(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever, Retention: log.Retention{Acknowledged: true}})
	fillSegments(l, 10, 20, 30, 40)
	startAfterClean := func() int64 {
		must(l.Clean(t.Context()))
		return l.Offsets().LogStart
	}
	require.Zero(t, startAfterClean(), "with no cursor")
	fast, slow, beside := must(l.Cursor("fast")), must(l.Cursor("slow")), must(consumerBeside(t, dir, "beside"))
	check(fast.Ack(39))
	check(slow.Ack(18))
	require.Zero(t, startAfterClean())
	check(beside.Ack(25))
	require.EqualValues(t, 10, startAfterClean())
	require.EqualValues(t, 19, positionsIn(t, openLog(t, powerCut(t, disk.Clone()).Path("orders-0"), log.Options{}))["slow"])
	check(l.DeleteCursor("slow"))
	require.EqualValues(t, 20, startAfterClean())
	check(beside.Ack(39))
	require.EqualValues(t, 30, startAfterClean(), "the active segment stays")
}

func TestCursorsOnAFullDiskLetRetentionFreeIt(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Retention: log.Retention{Acknowledged: true}})
	fillSegments(l, 10, 20)
	must(l.Cursor("c"))
	for i := range 7 { // which leaves the file no unused pair
		cursorAt(l, fmt.Sprint(i), 20)
	}
	l = reopen(t, l)
	c := must(l.Cursor("c"))
	disk.SetCapacity(disk.Used())
	require.ErrorIs(t, errorOf(l.Cursor("new")), syscall.ENOSPC)
	check(c.Ack(15))
	require.EqualValues(t, 10, must(l.Clean(t.Context())).Deleted.LogStart)
}

func TestACursorServesOneProcessAtATime(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 10)
	inside := must(l.Cursor("c"))
	beside := must(consumerBeside(t, l.Dir(), "c"))
	require.ErrorIs(t, errorOf(consumerBeside(t, l.Dir(), "c")), log.ErrLocked)
	check(beside.Ack(3))
	require.EqualValues(t, 4, inside.Position())
	require.ErrorIs(t, inside.Ack(5), log.ErrLocked)
	require.ErrorIs(t, l.DeleteCursor("c"), log.ErrLocked)
	check(beside.Close())

	check(inside.Ack(5))
	require.ErrorIs(t, errorOf(consumerBeside(t, l.Dir(), "c")), log.ErrLocked)
	l = reopen(t, l)
	beside = must(consumerBeside(t, l.Dir(), "c"))
	require.EqualValues(t, 6, beside.Position())
	check(beside.Delete())
	require.Empty(t, positionsIn(t, l))
	check(beside.Close())

	require.Zero(t, must(l.Cursor("c")).Position())
	check(l.DeleteCursor("c"))
	require.NotContains(t, strings.Join(namesEnding(l.Dir(), ""), " "), "strake-cursor.")
}

func TestAConsumersCursorOutlivesTheWritersFile(t *testing.T) {
	l := newLog(t, log.Options{})
	fill(l, 10)
	check(must(consumerBeside(t, l.Dir(), "c")).Ack(3))
	check(vfs.At(l.Dir()).Remove(layout.CursorsFile))
	require.Equal(t, map[string]int64{"c": 4}, positionsIn(t, reopen(t, l)))
}

func TestDamagedCursorIsNeverTakenForANewOne(t *testing.T) {
	l := newLog(t, log.Options{Retention: log.Retention{Acknowledged: true}})
	fillSegments(l, 10, 20)
	cursorAt(l, "first", 4)
	cursorAt(l, "second", 15)
	check(l.Close())
	path := filepath.Join(l.Dir(), layout.CursorsFile)
	overwrite(path, 30, []byte("?"))
	require.Len(t, must(log.Verify(t.Context(), l.Dir(), log.Options{})).Rebuildable, 1)
	require.Equal(t, map[string]int64{"first": 4, "second": 15}, positionsIn(t, openLog(t, l.Dir(), log.Options{ReadOnly: true})))

	overwrite(path, 4096+30, []byte("?"))
	require.Len(t, must(log.Verify(t.Context(), l.Dir(), log.Options{})).Damage, 1)
	l = reopen(t, l)
	require.Len(t, l.Recovery().Warnings, 1)
	require.ErrorIs(t, errorOf(l.Cursor("first")), log.ErrCorrupt)
	check(must(l.Cursor("second")).Ack(16))
	require.Zero(t, must(l.Clean(t.Context())).Deleted)

	check(l.Close())
	require.Len(t, must(log.Repair(t.Context(), l.Dir(), log.Options{})).Warnings, 1)
	l = reopen(t, l)
	require.Zero(t, must(l.Cursor("first")).Position())
	require.EqualValues(t, 17, must(l.Cursor("second")).Position())
}

// raiseVersion makes the block at the start of a file one of the next version.
func raiseVersion(dir, name string) {
	data := must(vfs.At(dir).ReadFile(name))
	data[11]++
	binary.BigEndian.PutUint64(data, xxhash.Sum64(data[8:binary.BigEndian.Uint16(data[8:])]))
	overwrite(filepath.Join(dir, name), 0, data[:12])
}

func TestNewerCursorsAreRefused(t *testing.T) {
	l := newLog(t, log.Options{})
	must(l.Cursor("c"))
	check(l.Close())
	raiseVersion(l.Dir(), layout.CursorsFile)
	require.ErrorIs(t, errorOf(log.Open(l.Dir(), log.Options{})), log.ErrNewerFormat)
}

// logWithCursors has ten records, and so many cursors in its writer's file.
func logWithCursors(t *testing.T, count int, position int64) *log.Log {
	l := openLog(t, t.TempDir(), log.Options{})
	fill(l, 10)
	check(l.Close())
	positions := make(map[string]int64)
	for i := range count {
		positions[fmt.Sprint(i)] = position
	}
	check(cursor.Store(vfs.At(l.Dir()), positions))
	return openLog(t, l.Dir(), log.Options{})
}

func TestLimitOnCursorsNeverKeepsALogFromOpening(t *testing.T) {
	l := logWithCursors(t, cursor.MaxCursors-1, 0)
	check(must(consumerBeside(t, l.Dir(), "beside")).Ack(8))
	must(l.Cursor("last"))
	require.ErrorIs(t, errorOf(l.Cursor("too many")), log.ErrInvalidOptions)
	check(l.TruncateTo(5))
	require.EqualValues(t, 5, positionsIn(t, reopen(t, l))["beside"])
}

func TestDeletedCursorsLeaveRoomForAConsumer(t *testing.T) {
	l := logWithCursors(t, cursor.MaxCursors, state.DeletedCursor)
	require.NoError(t, errorOf(consumerBeside(t, l.Dir(), "beside")))
}

func TestTrimThatWaitsForTheStoreHoldsUpNoAck(t *testing.T) {
	l, store := newTieredLog(t, log.Options{})
	must(l.AppendBatch(idempotent(7, 0, 0, value("a"), value("b"))))
	fillSegments(l, 40, 50, 60, 70)
	cursorAt(l, "laggard", 35)
	must(l.Clean(t.Context()))
	require.Equal(t, layout.Name(50, layout.Log), namesEnding(l.Dir(), layout.Log)[0])
	check(l.Close())

	asked, released := make(chan struct{}, 1), make(chan struct{})
	stalled := &stalledStore{Store: store.Store, asked: asked, released: released}
	l = openLog(t, l.Dir(), log.Options{Tier: log.Tier{URL: l.Options().Tier.URL, Open: func(string) (log.Store, error) { return stalled, nil }}})
	busy := cursorAt(l, "busy", 60)
	trimmed, acked := make(chan error, 1), make(chan error, 1)
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	go func() { trimmed <- l.DeleteBefore(40) }()
	receive(t, asked)
	go func() { acked <- busy.Ack(65) }()
	require.NoError(t, receive(t, acked))
	release()
	require.NoError(t, receive(t, trimmed))
}

// A stalledStore answers no read until it is released.
type stalledStore struct {
	log.Store
	asked    chan<- struct{}
	released <-chan struct{}
}

func (s *stalledStore) Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error) {
	select {
	case s.asked <- struct{}{}:
	default:
	}
	<-s.released
	return s.Store.Get(ctx, name, position, length)
}

func TestLosingABlockLosesNoCursor(t *testing.T) {
	const block = 4096
	harms := []func(dir vfs.Dir){func(dir vfs.Dir) {
		check(dir.WriteFile(layout.CursorsFile, must(dir.ReadFile(layout.CursorsFile))[:3*block]))
	}}
	for n := range int64(4) {
		harms = append(harms, func(dir vfs.Dir) { overwrite(dir.Join(layout.CursorsFile), n*block, make([]byte, block)) })
	}
	for _, harm := range harms {
		l := newLog(t, log.Options{})
		fill(l, 10)
		for i := range int64(10) {
			cursorAt(l, fmt.Sprint(i), i)
		}
		want := positionsIn(t, l)
		check(l.Close())
		harm(vfs.At(l.Dir()))
		require.Equal(t, want, positionsIn(t, reopen(t, l)))
	}
}

func TestCursorsDeletedBesideTheWriterLeaveNoFiles(t *testing.T) {
	l := newLog(t, log.Options{})
	for i := range 20 {
		c := must(consumerBeside(t, l.Dir(), fmt.Sprint(i)))
		check(c.Delete())
		check(c.Close())
	}
	require.NotContains(t, strings.Join(namesEnding(reopen(t, l).Dir(), ""), " "), "strake-cursor.")
}
