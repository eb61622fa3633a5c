package broker_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// runKafka holds the lock that a broker does.
func runKafka(t *testing.T, dir string) {
	lock, err := vfs.At(dir).Open(layout.BrokerLockFile, vfs.WriteOrMake)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, lock.Close()) })
	require.NoError(t, lock.Lock(true))
}

func requireRefusedUntouched(t *testing.T, root, dir string, want error, reason string) {
	t.Helper()
	before := tree(t, root)
	_, err := broker.Open(dir, broker.Options{})
	require.ErrorIs(t, err, want, dir)
	require.ErrorContains(t, err, reason, dir)
	require.Equal(t, before, tree(t, root), dir)
}

func TestKafkasDataDirectoryIsRefusedUntouched(t *testing.T) {
	for _, sign := range []string{layout.BrokerMetaFile, layout.HighWatermarksFile, "recovery-point-offset-checkpoint"} {
		root := newDisk(t).dir
		kafka := filepath.Dir(touch(t, root, "kafka", sign))
		touch(t, kafka, "orders-0", layout.Name(0, layout.Log))
		require.NoError(t, os.Symlink(kafka, filepath.Join(root, "link")))
		require.NoError(t, os.Symlink("kafka/orders-0", filepath.Join(root, "partition")))
		for _, running := range []bool{false, true} {
			if running {
				runKafka(t, kafka)
			}
			for _, place := range []string{"kafka", "kafka/new", "kafka/a/b", "kafka/orders-0", "kafka/orders-0/x", "link", "link/new", "partition/x"} {
				requireRefusedUntouched(t, root, filepath.Join(root, place), broker.ErrDirectoryTaken, "kafka is Kafka's data directory (it has "+sign)
			}
		}
		open(t, filepath.Join(root, "beside"), broker.Options{})
	}
}

func TestAPartitionIsNoDataDirectory(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t"})
	for _, dir := range []string{filepath.Join(c.Dir(), "t-0"), c.InternalDir("catalog")} {
		requireRefusedUntouched(t, c.Dir(), dir, broker.ErrDirectoryTaken, "is one partition")
	}
}

func TestACatalogWithoutTopicsInKafkasDirectoryIsToBeRemoved(t *testing.T) {
	c := fresh(t, broker.Options{})
	require.NoError(t, c.Close())
	touch(t, c.Dir(), layout.BrokerMetaFile)
	requireRefusedUntouched(t, c.Dir(), c.Dir(), broker.ErrDirectoryTaken, "remove "+filepath.Join(c.Dir(), layout.InternalDir))
}

func TestTopicsThatAreAlreadyInKafkasDirectoryAreServedWhileKafkaIsStopped(t *testing.T) {
	var said strings.Builder
	c := fresh(t, broker.Options{Log: log.Options{Logger: slog.New(slog.NewTextHandler(&said, nil))}})
	create(t, c, broker.NewTopic{Name: "t"})
	write(t, logOf(t, c, "t", 0), "kept")
	touch(t, c.Dir(), layout.BrokerMetaFile)

	c = reopen(t, c)
	require.EqualValues(t, 1, logOf(t, c, "t", 0).Offsets().LogEnd)
	require.Contains(t, said.String(), "is Kafka's data directory")
	require.NoError(t, c.Close())
	runKafka(t, c.Dir())
	requireRefusedUntouched(t, c.Dir(), c.Dir(), log.ErrLocked, "a Kafka broker is running")
}
