package log_test

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// The sizes lie on both sides of those at which a batch is written differently, and the segments roll.
func TestCorkedBatchesOfAnySizeShareASyncAndOutliveAPowerLoss(t *testing.T) {
	random, disk := rand.New(rand.NewPCG(1, 0)), simfs.New(1)
	defer disk.Mount()()
	opts := log.Options{SegmentBytes: 400 << 10}
	v, err := log.OpenVolume(disk.Path("v"), log.VolumeOptions{JournalBytes: 16 << 20})
	require.NoError(t, err)
	defer v.Close()
	l, err := v.Open("p-0", opts)
	require.NoError(t, err)

	var values [][]byte
	const rounds, each = 30, 4
	for round := range rounds {
		uncork := seam.Cork(l)
		require.NotNil(t, uncork)
		var pending []*log.Pending
		for range each {
			size := []int{10, 1500, 2500, 40_000}[random.IntN(4)]
			if round == rounds/2 {
				size = 300 << 10
			}
			values = append(values, bytes.Repeat([]byte{byte(len(values))}, size))
			b, err := record.AppendBatch(nil, record.Encoding{}, record.Record{Value: values[len(values)-1]})
			require.NoError(t, err)
			pending = append(pending, l.SubmitBatch(b))
		}
		require.EqualValues(t, round*each, l.Offsets().LogEnd)
		uncork()
		for i, p := range pending {
			info, err := p.Wait()
			require.NoError(t, err)
			require.EqualValues(t, round*each+i, info.FirstOffset)
		}
		requireValuesAfter(t, disk.Crash(random.Uint64()), opts, values)
	}
	require.Less(t, v.Stats().SyncLatency.Count, int64(rounds*3/2))
}

// A leader sets the high watermark under a lock that its producers need, and on a log that is in
// trouble that call takes its turn among the appends.
func TestACallThatWaitsForACorkedLogDoesNotWaitForTheUncorking(t *testing.T) {
	disk := simfs.New(1)
	defer disk.Mount()()
	v, err := log.OpenVolume(disk.Path("v"), log.VolumeOptions{JournalBytes: 1 << 20})
	require.NoError(t, err)
	defer v.Close()
	l, err := v.Open("p-0", log.Options{Mode: log.Replicated})
	require.NoError(t, err)
	uncork := seam.Cork(l)
	require.NotNil(t, uncork)
	defer uncork()

	b, err := record.AppendBatch(nil, record.Encoding{}, record.Record{Value: []byte("held")})
	require.NoError(t, err)
	pending := l.SubmitBatch(b)
	ended := make(chan error, 1)
	go func() { ended <- l.SetHighWatermark(1) }() // which is above the log's end so far
	select {
	case err := <-ended:
		require.NoError(t, err)
	case <-time.After(30 * time.Second):
		require.FailNow(t, "the call waits for the cork")
	}
	_, err = pending.Wait()
	require.NoError(t, err)
	require.EqualValues(t, 1, l.Offsets().HighWatermark)
}

func requireValuesAfter(t *testing.T, disk *simfs.FS, opts log.Options, values [][]byte) {
	defer disk.Mount()()
	v, err := log.OpenVolume(disk.Path("v"), log.VolumeOptions{JournalBytes: 16 << 20})
	require.NoError(t, err)
	defer v.Close()
	l, err := v.Open("p-0", opts)
	require.NoError(t, err)
	count := 0
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		require.NoError(t, err)
		require.True(t, bytes.Equal(values[count], r.Value), "offset %d", count)
		count++
	}
	require.Len(t, values, count)
}
