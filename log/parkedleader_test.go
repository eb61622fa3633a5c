package log_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestAParkedLogBecomesTheLeaderWithoutWaking(t *testing.T) {
	dir, opts := t.TempDir(), log.Options{Mode: log.Replicated}
	v, err := log.OpenVolume(dir, log.VolumeOptions{MaxAwake: 1})
	require.NoError(t, err)
	defer v.Close()
	var logs []*log.Log
	for i := range 3 {
		l, err := v.Open(fmt.Sprint("p-", i), opts)
		require.NoError(t, err)
		_, err = l.Append(record.Record{})
		require.NoError(t, err)
		logs = append(logs, l)
	}
	parkings := v.Stats().Parkings
	for _, l := range logs {
		require.NoError(t, l.BecomeLeader(4))
	}
	require.Equal(t, parkings, v.Stats().Parkings)

	_, err = logs[0].AsLeader(4).Submit(record.Record{}).Wait()
	require.NoError(t, err)
	require.NoError(t, v.Close())
	for i := range logs {
		l, err := log.Open(logs[i].Dir(), opts)
		require.NoError(t, err)
		require.ErrorIs(t, l.BecomeLeader(3), log.ErrStaleEpoch)
		require.NoError(t, l.Close())
	}
}
