package log_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
)

// crowdSize is more producers than get a snapshot at every roll.
const crowdSize = 1100

func addCrowd(l *log.Log) {
	for id := range int64(crowdSize) {
		must(l.AppendBatch(idempotent(100+id, 0, 0, pair(fmt.Sprint("crowd", id), "v"))))
	}
}

func TestCompactionForgetsNoneOfManyProducers(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever, Compaction: log.Compaction{Enabled: true, TombstoneAge: log.KeepNone}})
	must(l.AppendBatch(transactional(8, 0, 0, pair("k", "v"))))
	check(l.Roll()) // this snapshot has the transaction open
	check(l.DeleteBefore(1))
	end(l, 8, 0, true)
	addCrowd(l)
	for sequence := range int32(3) {
		must(l.AppendBatch(idempotent(7, 0, sequence, pair("k", "v"))))
	}
	check(l.Roll())
	for range 2 { // the second pass drops the marker
		must(l.Clean(t.Context()))
	}
	last := must(l.Append(pair("k", "last"))).FirstOffset

	_, killed := kill(t, disk)
	defer keepTruncationCopying(t, l)()
	check(l.TruncateTo(last))
	for _, l := range []*log.Log{l, openLog(t, killed, l.Options())} {
		require.Equal(t, l.Offsets().LogEnd, l.Offsets().LastStable)
		require.True(t, must(l.AppendBatch(idempotent(7, 0, 1, pair("k", "v")))).Duplicate)
	}
}

func TestATrimPastDamageKeepsTheProducersOfTheIntactBatches(t *testing.T) {
	l := newLog(t, log.Options{Sync: log.SyncNever})
	addCrowd(l)
	check(l.Roll())
	fill(l, crowdSize+2)
	must(l.Clean(t.Context()))
	overwrite(dataFile(l.Dir(), 0), 70, []byte("rot"))

	check(l.DeleteBefore(crowdSize))
	defer keepTruncationCopying(t, l)()
	check(l.TruncateTo(crowdSize + 1))
	require.Len(t, must(l.Producers(t.Context())), crowdSize-1)
}
