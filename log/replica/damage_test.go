package replica_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
)

func TestNoFlippedBitOutsideTheCRCReachesAFollower(t *testing.T) {
	const batches, perSegment, uncovered = 8, 4, 17
	one, err := record.AppendBatch(nil, record.Encoding{}, value("v"))
	require.NoError(t, err)
	size := len(one)
	c := newTrio(t, 1, func(_ int, opts *log.Options) { opts.SegmentBytes = int64(perSegment * size) })
	for i := range batches {
		if i%2 == 0 {
			c.decide(c.state.Restarted(1, true))
		}
		c.append("v")
	}
	serve := func(offset int64, maxBytes int) ([]byte, error) {
		f := replica.Fetch{Follower: 1, Epoch: c.state.Epoch, LogStart: offset, HighWatermark: offset, LogEnd: offset, LastEpoch: -1}
		a, err := c.partitions[0].Serve(t.Context(), f, int64(maxBytes))
		return a.Batches, err
	}
	for i := range batches {
		base := int64(i - i%perSegment)
		sound, err := serve(base, 1<<20)
		require.NoError(t, err)
		require.Len(t, sound, perSegment*size)
		file, err := c.disks[0].Open(c.disks[0].Path(fmt.Sprintf("p-0/%020d.log", base)), vfs.Write)
		require.NoError(t, err)
		start := i % perSegment * size
		for bit := range 8 * uncovered {
			at := start + bit/8
			_, err := file.WriteAt([]byte{sound[at] ^ 1<<(bit%8)}, int64(at))
			require.NoError(t, err)
			for _, from := range []int{0, start} {
				for _, end := range []int{start + size, len(sound)} {
					got, err := serve(base+int64(from/size), end-from)
					if err == nil {
						assert.True(t, len(got) > 0 && bytes.HasPrefix(sound[from:], got), "batch %d, bit %d, bytes %d to %d: %d", i, bit, from, end, len(got))
					} else {
						assert.ErrorIs(t, err, log.ErrCorrupt)
					}
				}
			}
			_, err = file.WriteAt(sound[at:at+1], int64(at))
			require.NoError(t, err)
		}
		require.NoError(t, file.Close())
	}
}
