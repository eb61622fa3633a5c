package broker_test

import (
	"bytes"
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
)

// tiered returns the settings of a tiered topic, with more as names and values in turn.
func tiered(more ...string) map[string]string {
	settings := map[string]string{"remote.storage.enable": "true"}
	for i := 0; i < len(more); i += 2 {
		settings[more[i]] = more[i+1]
	}
	return settings
}

func TestOnlyTheTopicsThatAskAreTiered(t *testing.T) {
	store := "file://" + t.TempDir()
	c := fresh(t, broker.Options{TierURL: store})
	create(t, c, broker.NewTopic{Name: "t"})
	require.Empty(t, logOf(t, c, "t", 0).Options().Tier.URL)
	reconfigure(t, c, broker.Reconfiguration{Topic: "t", Set: tiered()})
	require.Equal(t, store, logOf(t, c, "t", 0).Options().Tier.URL)

	c = fresh(t, broker.Options{Log: log.Options{Tier: log.Tier{URL: store}}})
	create(t, c, broker.NewTopic{Name: "by-default"})
	create(t, c, broker.NewTopic{Name: "declines", Settings: map[string]string{"remote.storage.enable": "false", "cleanup.policy": "compact"}})
	require.Equal(t, store, logOf(t, c, "by-default", 0).Options().Tier.URL)
	require.Empty(t, logOf(t, c, "declines", 0).Options().Tier.URL)

	for _, opts := range []broker.Options{{TierURL: "no URL"}, {TierURL: store, Log: log.Options{Tier: log.Tier{URL: store}}}} {
		_, err := broker.Open(t.TempDir(), opts)
		require.ErrorIs(t, err, log.ErrInvalidOptions)
	}
}

func TestWhatATieredTopicCannotKeepIsRefused(t *testing.T) {
	c := fresh(t, broker.Options{TierURL: "file://" + t.TempDir()})
	create(t, c, broker.NewTopic{Name: "t", Settings: tiered()})
	for reason, settings := range map[string]map[string]string{
		"compacted and tiered":              tiered("cleanup.policy", "compact,delete"),
		"goes on copying":                   tiered("remote.log.copy.disable", "true"),
		"local.retention.ms=2 is more":      tiered("retention.ms", "1", "local.retention.ms", "2"),
		"local.retention.bytes=-1 is more":  tiered("retention.bytes", "1", "local.retention.bytes", "-1"),
		"more than local.retention.bytes=1": tiered("local.retention.bytes", "1", "remote.copy.lag.bytes", "2"),
		"more than retention.ms=1":          tiered("retention.ms", "1", "remote.copy.lag.ms", "2"),
	} {
		_, err := c.Create(broker.NewTopic{Name: "u", Settings: settings})
		require.ErrorIs(t, err, broker.ErrInvalidSetting)
		require.ErrorContains(t, err, reason)
		_, err = c.Reconfigure(broker.Reconfiguration{Topic: "t", Set: settings})
		require.ErrorContains(t, err, reason)

		untiered := maps.Clone(settings)
		delete(untiered, "remote.storage.enable")
		create(t, c, broker.NewTopic{Name: "u", Settings: untiered, ValidateOnly: true})
	}
	off := map[string]string{"remote.storage.enable": "false", "remote.log.delete.on.disable": "true"}
	for _, change := range []broker.Reconfiguration{{Topic: "t", ResetAll: true}, {Topic: "t", Set: off}} {
		_, err := c.Reconfigure(change)
		require.ErrorContains(t, err, "cannot be turned off")
	}
}

func TestATieredLogStaysWithItsStoreUnderOtherOptions(t *testing.T) {
	first, second := "file://"+t.TempDir(), "file://"+t.TempDir()
	c := fresh(t, broker.Options{TierURL: first, Volume: &log.VolumeOptions{}})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2, Settings: tiered("local.retention.ms", "60000")})
	storeAfterAPass := func(partition int32) string {
		l := logOf(t, c, "t", partition)
		write(t, l, "copied")
		require.NoError(t, l.Roll())
		_, err := l.Clean(t.Context())
		require.NoError(t, err)
		described, err := l.Metadata(t.Context(), log.MetadataFilter{})
		require.NoError(t, err)
		return described.StoreURL
	}
	require.Equal(t, first, storeAfterAPass(0))

	for _, url := range []string{"", second} {
		require.NoError(t, c.Close())
		var warnings bytes.Buffer
		c = open(t, c.Dir(), broker.Options{TierURL: url, Volume: &log.VolumeOptions{}, Log: log.Options{
			Logger:    slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn})),
			Retention: log.Retention{Age: 30 * time.Second}, // less than the topic's local retention
		}})
		require.Contains(t, warnings.String(), first)
		require.Equal(t, url == "", bytes.Contains(warnings.Bytes(), []byte("no store")))
		require.Len(t, openLogs(c), 2)
		reconfigure(t, c, broker.Reconfiguration{Topic: "t", Set: map[string]string{"retention.ms": "-1"}})
		require.Equal(t, first, storeAfterAPass(0))
		require.Equal(t, url, storeAfterAPass(1))
	}
}
