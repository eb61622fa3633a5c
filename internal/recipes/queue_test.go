package recipes

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func newDisk(t *testing.T) *simfs.FS {
	disk := simfs.New(1)
	t.Cleanup(disk.Mount())
	return disk
}

func newVolume(t testing.TB, dir string) *log.Volume {
	v, err := log.OpenVolume(dir, log.VolumeOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, v.Close()) })
	return v
}

// newQueue opens the recipe's log in dir, or one with its options in a volume there.
func newQueue(t testing.TB, dir string, inVolume bool) *log.Log {
	jobs, upkeep, err := openQueue(filepath.Join(dir, "jobs-0"))
	t.Cleanup(upkeep.Close)
	require.NoError(t, err)
	if inVolume {
		require.NoError(t, jobs.Close())
		jobs, err = newVolume(t, dir).Open("jobs-0", jobs.Options())
		require.NoError(t, err)
	}
	t.Cleanup(func() { assert.NoError(t, jobs.Close()) })
	return jobs
}

// startConsumers runs n of them until the test ends.
func startConsumers(t testing.TB, jobs *log.Log, n int64, do func(record.Record) error) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for me := range n {
		running.Go(func() { assert.ErrorIs(t, consume(t.Context(), jobs, me, n, do), context.Canceled) })
	}
}

func await(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 50*time.Microsecond)
}

// awaitAcks waits until each consumer has acknowledged its last job.
func awaitAcks(t testing.TB, jobs *log.Log) {
	end := jobs.Offsets().LogEnd
	for last := max(end-consumers, 0); last < end; last++ {
		c, err := jobs.Cursor(fmt.Sprint("consumer-", last%consumers))
		require.NoError(t, err)
		await(t, func() bool { return c.Position() > last })
	}
}

// work has each producer append jobs of 100 bytes, and waits until they are done. A single
// producer waits for each, so that no sync is shared.
func work(t testing.TB, jobs *log.Log, producers, each int) {
	var producing sync.WaitGroup
	for range producers {
		producing.Go(func() {
			for range each {
				_, err := jobs.Append(record.Record{Value: make([]byte, 100)})
				if assert.NoError(t, err) && producers == 1 {
					awaitAcks(t, jobs)
				}
			}
		})
	}
	producing.Wait()
	awaitAcks(t, jobs)
}

func syncs(disk *simfs.FS) (count int) {
	for _, step := range disk.Trace() {
		if step.Op == simfs.Sync || step.Op == simfs.SyncDir {
			count++
		}
	}
	return count
}

var loads = []struct {
	name      string
	inVolume  bool
	producers int
}{{"lone", false, 1}, {"busy", false, 16}, {"lone-volume", true, 1}, {"busy-volume", true, 16}}

func TestAJobCostsAtMostTwoSyncs(t *testing.T) {
	const count = 320
	for _, load := range loads {
		t.Run(load.name, func(t *testing.T) {
			disk := newDisk(t)
			jobs := newQueue(t, disk.Path("data"), load.inVolume)
			startConsumers(t, jobs, consumers, func(record.Record) error { return nil })
			work(t, jobs, 1, consumers) // which makes the cursors and their file
			before := syncs(disk)
			work(t, jobs, load.producers, count/load.producers)
			disk.RunBackground()
			cost := syncs(disk) - before
			t.Logf("%.2f syncs a job", float64(cost)/count)
			require.LessOrEqual(t, cost, 2*count)
			if load.producers == 1 {
				require.Equal(t, 2*count, cost, "the append and the acknowledgement are both durable")
			}
		})
	}
}

func TestAConsumerWithNoJobOfItsOwnDoesNotHoldTheDisk(t *testing.T) {
	jobs := newQueue(t, newDisk(t).Path("data"), false)
	startConsumers(t, jobs, consumers, func(job record.Record) error {
		assert.NotEqualValues(t, 2, job.Offset%consumers)
		return nil
	})
	job := record.Record{Value: make([]byte, 2<<10)}
	for range 400 { // every third offset is a marker
		txn, err := jobs.Begin()
		require.NoError(t, err)
		_, err = txn.Append(job, job)
		require.NoError(t, err)
		require.NoError(t, txn.Commit())
	}
	await(t, func() bool { return jobs.Offsets().LogStart > 0 })
}

// BenchmarkQueue works on the real disk, where strace can count its syncs.
func BenchmarkQueue(b *testing.B) {
	for _, load := range loads {
		b.Run(load.name, func(b *testing.B) {
			jobs := newQueue(b, b.TempDir(), load.inVolume)
			startConsumers(b, jobs, consumers, func(record.Record) error { return nil })
			b.ResetTimer()
			work(b, jobs, load.producers, b.N/load.producers)
		})
	}
}
