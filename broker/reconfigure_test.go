package broker_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
)

var compact = map[string]string{"cleanup.policy": "compact"}

// tierSecondPartition is a Tune.
func tierSecondPartition(t *testing.T) func(string, int32, *log.Options) {
	store := "file://" + t.TempDir()
	return func(_ string, partition int32, o *log.Options) {
		if partition == 1 {
			o.Tier.URL = store
		}
	}
}

func requireCompactionRefused(t *testing.T, c *broker.Catalog) {
	t.Helper()
	for _, validateOnly := range []bool{true, false} {
		_, err := c.Reconfigure(broker.Reconfiguration{Topic: "t", Set: compact, ValidateOnly: validateOnly})
		require.ErrorIs(t, err, broker.ErrInvalidSetting)
		require.ErrorContains(t, err, "tiered")
	}
	require.False(t, logOf(t, c, "t", 0).Options().Compaction.Enabled)
	require.Empty(t, c.Topics()[0].Settings)
}

func TestOptionsAreValidatedAfterTune(t *testing.T) {
	c := fresh(t, broker.Options{Tune: tierSecondPartition(t)})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2})
	create(t, c, broker.NewTopic{Name: "u", Settings: compact})
	requireCompactionRefused(t, c)
	for _, validateOnly := range []bool{true, false} {
		_, err := c.Create(broker.NewTopic{Name: "v", Partitions: 2, Settings: compact, ValidateOnly: validateOnly})
		require.ErrorIs(t, err, broker.ErrInvalidSetting)
		_, err = c.AddPartitions(broker.NewPartitions{Topic: "u", Total: 2, ValidateOnly: validateOnly})
		require.ErrorIs(t, err, broker.ErrInvalidSetting)
	}
	c = reopen(t, c)
	require.Equal(t, []string{"t-0", "t-1", "u-0"}, openLogs(c))
	require.Equal(t, openLogs(c), directories(t, c))
}

func TestTuneMayMakeOptionsValid(t *testing.T) {
	c := fresh(t, broker.Options{
		Log: log.Options{Tier: log.Tier{URL: "file://" + t.TempDir()}},
		Tune: func(_ string, _ int32, o *log.Options) {
			if o.Compaction.Enabled {
				o.Tier.URL = ""
			}
		},
	})
	create(t, c, broker.NewTopic{Name: "t", Settings: compact})
	require.True(t, logOf(t, c, "t", 0).Options().Compaction.Enabled)
}

func TestATopicIsDeletedThoughItsOptionsAreValidOnlyWithItsSettings(t *testing.T) {
	c := fresh(t, broker.Options{Log: log.Options{Compaction: log.Compaction{Enabled: true}}, Tune: tierSecondPartition(t)})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2, Settings: map[string]string{"cleanup.policy": "delete"}})
	require.NoError(t, c.Delete(t.Context(), "t"))
	require.Empty(t, directories(t, c))
}

func TestALogThatRemembersAStoreIsNotCompacted(t *testing.T) {
	c := fresh(t, broker.Options{Tune: tierSecondPartition(t)})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2})
	tiered := logOf(t, c, "t", 1)
	write(t, tiered, "copied")
	require.NoError(t, tiered.Roll())
	_, err := tiered.Clean(t.Context())
	require.NoError(t, err)
	require.NoError(t, c.Close())

	c = open(t, c.Dir(), broker.Options{})
	requireCompactionRefused(t, c)
	require.NoError(t, c.Close())

	holder, err := log.Open(tiered.Dir(), log.Options{}) // which keeps the replica offline
	require.NoError(t, err)
	c = reopen(t, c)
	require.Equal(t, []string{"t-0"}, openLogs(c))
	requireCompactionRefused(t, c)
	require.NoError(t, holder.Close())
	require.Len(t, openLogs(reopen(t, c)), 2)
}

func TestAChangeThatOneLogRefusesIsNeitherAppliedNorStored(t *testing.T) {
	c := fresh(t, broker.Options{Tune: func(_ string, partition int32, o *log.Options) {
		if partition == 1 && o.Compaction.Enabled {
			o.IndexInterval = 1 // which an open log cannot change
		}
	}})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 3})
	_, err := c.Reconfigure(broker.Reconfiguration{Topic: "t", Set: compact})
	require.ErrorIs(t, err, broker.ErrInvalidSetting)
	for range 2 {
		require.Empty(t, c.Topics()[0].Settings)
		for _, l := range c.Logs() {
			require.False(t, l.Options().Compaction.Enabled)
		}
		c = reopen(t, c)
	}
}

func TestAMissingReplicaDoesNotHoldUpAChangeOfSettings(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2})
	require.NoError(t, c.Close())
	require.NoError(t, os.RemoveAll(filepath.Join(c.Dir(), "t-1")))
	c = reopen(t, c)
	reconfigure(t, c, broker.Reconfiguration{Topic: "t", Set: compact})
	require.True(t, logOf(t, c, "t", 0).Options().Compaction.Enabled)
}
