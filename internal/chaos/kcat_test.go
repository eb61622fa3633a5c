//go:build kafka && linux

package chaos

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKcatStoresEachLineOnceWhileTheLeaderIsKilled(t *testing.T) {
	const lines, kills = 300_000, 3
	c := startCluster(t, build(t), 3)
	p := place{"lines", 0}
	c.mustCreate(p.topic)

	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	// Small batches keep it busy, and -E keeps it going when a broker is gone.
	kcat := command(ctx, "kcat", "-P", "-E", "-b", strings.Join(c.seeds(), ","), "-t", p.topic, "-p", "0",
		"-X", "enable.idempotence=true", "-X", "batch.num.messages=200")
	kcat.Stderr = prefixed{c.transcript, "kcat   "}
	input, err := kcat.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, kcat.Start())

	var want bytes.Buffer
	written := 0
	write := func(end int) {
		from := want.Len()
		for ; written < end; written++ {
			fmt.Fprintln(&want, "line", written)
		}
		_, err := input.Write(want.Bytes()[from:])
		require.NoError(t, err)
	}
	for kill := range kills {
		leader, before := c.leader(p), written
		write((kill + 1) * lines / (kills + 1))
		stored := c.awaitEnd(p, int64(before)+1)
		leader.kill()
		t.Logf("node %d was killed with about %d lines stored, of the %d that kcat had", leader.id, stored, written)
		c.awaitEnd(p, stored+1)
		leader.start()
		c.awaitHealed()
	}
	write(lines)
	require.NoError(t, input.Close())
	require.NoError(t, kcat.Wait())

	for _, n := range c.nodes {
		c.await("every line in a directory", func(ctx context.Context) error {
			got, err := command(ctx, c.binary, "consume", n.partitionDir(p)).Output()
			if err == nil && !bytes.Equal(want.Bytes(), got) {
				err = fmt.Errorf("node %d has %d lines, which are not the ones that were sent", n.id, bytes.Count(got, []byte("\n")))
			}
			return err
		})
	}
	c.compareReplicas(p.topic)
}

// awaitEnd returns a partition's high watermark once that has reached an offset.
func (c *cluster) awaitEnd(p place, least int64) (end int64) {
	c.await("more records", func(ctx context.Context) error {
		for end < least {
			ends, err := c.admin.ListEndOffsets(ctx, p.topic)
			if err != nil {
				return err
			}
			end = ends[p.topic][p.partition].Offset
		}
		return nil
	})
	return end
}
