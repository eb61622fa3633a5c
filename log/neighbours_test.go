package log_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// kafkaData returns a data directory whose partition orders-0 ends at 4, starts
// at 1 and is replicated up to 3.
func kafkaData(t *testing.T) (data string) {
	data = t.TempDir()
	l := openLog(t, filepath.Join(data, "orders-0"), log.Options{Sync: log.SyncNever})
	fill(l, 4)
	check(l.Close())
	disown(l.Dir())
	for name, contents := range map[string]string{
		layout.BrokerMetaFile: "version=1\n", layout.BrokerLockFile: "",
		layout.LogStartsFile: "0\n1\norders 0 1\n", layout.HighWatermarksFile: "0\r\n1\r\norders 0 3\r\n\r\n",
	} {
		check(os.WriteFile(filepath.Join(data, name), []byte(contents), 0o600))
	}
	return data
}

func TestKafkasPartitionIsTheSameThroughLinks(t *testing.T) {
	for name, link := range map[string]func(data, elsewhere string) string{
		"to it, by another name": func(data, elsewhere string) string {
			check(os.Symlink(filepath.Join(data, "orders-0"), filepath.Join(elsewhere, "current")))
			return filepath.Join(elsewhere, "current")
		},
		"to a relative link": func(data, elsewhere string) string {
			check(os.Symlink(must(filepath.Rel(elsewhere, filepath.Join(data, "orders-0"))), filepath.Join(elsewhere, "a")))
			check(os.Symlink("a", filepath.Join(elsewhere, "b")))
			return filepath.Join(elsewhere, "b")
		},
		"to the data directory": func(data, elsewhere string) string {
			check(os.Symlink(data, filepath.Join(elsewhere, "data")))
			return filepath.Join(elsewhere, "data", "orders-0")
		},
		"from the data directory to another disk": func(data, elsewhere string) string {
			check(os.Rename(filepath.Join(data, "orders-0"), filepath.Join(elsewhere, "moved")))
			check(os.Symlink(filepath.Join(elsewhere, "moved"), filepath.Join(data, "orders-0")))
			return filepath.Join(data, "orders-0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			data := kafkaData(t)
			path := link(data, t.TempDir())
			require.Equal(t, []int64{1, 2}, offsetsIn(openLog(t, path, log.Options{ReadOnly: true}), log.ReadUncommitted))

			broker := must(vfs.At(data).Open(layout.BrokerLockFile, vfs.Write))
			check(broker.Lock(true))
			require.ErrorIs(t, errorOf(log.Open(path, log.Options{})), log.ErrLocked)
			require.ErrorIs(t, errorOf(log.Repair(t.Context(), path, log.Options{})), log.ErrLocked)
			require.ErrorIs(t, log.Remove(t.Context(), path, log.Options{}), log.ErrLocked)
			check(broker.Close())

			check(openLog(t, path, log.Options{}).DeleteBefore(2))
			require.Equal(t, "0\n1\norders 0 2\n", string(must(os.ReadFile(filepath.Join(data, layout.LogStartsFile)))))
		})
	}
}

func TestKafkaLearnsOfALogStartAtASegmentsBase(t *testing.T) {
	data := kafkaData(t)
	l := openLog(t, filepath.Join(data, "orders-0"), log.Options{Mode: log.Standalone})
	check(l.DeleteBefore(log.Latest))
	// Kafka would find that start by itself, but cuts its leader epochs by the checkpoint.
	want := fmt.Sprintf("0\n1\norders 0 %d\n", bases(t, l)[0])
	require.Equal(t, want, string(must(os.ReadFile(filepath.Join(data, layout.LogStartsFile)))))
}

func TestNoDirectoryIsMadeThatWouldKeepKafkaFromStarting(t *testing.T) {
	data := kafkaData(t)
	// Operators delete meta.properties to give a broker a new identity.
	check(os.Rename(filepath.Join(data, layout.BrokerMetaFile), filepath.Join(data, layout.RecoveryPointsFile)))
	before := namesEnding(data, "")
	for _, name := range []string{"scratch", "backup/orders-1", "new-0/inner-0"} {
		require.ErrorContains(t, errorOf(log.Open(filepath.Join(data, name), log.Options{})), "Kafka's data directory", name)
	}
	tiered := newLog(t, log.Options{Tier: log.Tier{URL: "file://" + data + "/archive", Backoff: 1}})
	require.ErrorContains(t, errorOf(tiered.Clean(t.Context())), "Kafka's data directory")
	require.Equal(t, before, namesEnding(data, ""))
	openLog(t, filepath.Join(data, "orders-1"), log.Options{})
}

func TestNoLogIsMadeInABrokersOwnDirectory(t *testing.T) {
	data := t.TempDir()
	check(os.Mkdir(filepath.Join(data, layout.InternalDir), 0o700))
	require.ErrorIs(t, errorOf(log.Open(data, log.Options{})), log.ErrNotLog)
	require.ErrorIs(t, log.Remove(t.Context(), data, log.Options{}), log.ErrNotLog)
	require.Equal(t, []string{layout.InternalDir}, namesEnding(data, ""))
}

func TestStrayFilesAreNeitherReadNorRemoved(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fillSegments(l, 2, 4)
	check(l.Close())
	strays := []string{
		".DS_Store", "._00000000000000000000.log", ".snapshot", "00000000000000000000.log.bak", "00000000000000000000.log~",
		"00000000000000000002 copy.log", "00000000000000000002.notes.tmp", "00000000000000000002.txt.deleted", "Thumbs.db", "notes.kafka",
	}
	for _, name := range strays {
		check(os.WriteFile(filepath.Join(dir, name), []byte("someone else's"), 0o600))
	}
	require.Equal(t, log.Verification{Offsets: l.Offsets(), Segments: 2, Batches: 4, Records: 4, Bytes: l.Stats().Bytes},
		must(log.Verify(t.Context(), dir, log.Options{})))
	l = openLog(t, dir, log.Options{})
	check(l.TruncateTo(1))
	check(l.Close())
	require.ErrorIs(t, log.Remove(t.Context(), dir, log.Options{}), syscall.ENOTEMPTY)
	require.Equal(t, strays, namesEnding(dir, ""))
}

func TestASegmentWhoseNameHasChangedCaseIsNamed(t *testing.T) {
	dir := filepath.Join(kafkaData(t), "orders-0")
	check(os.Rename(dataFile(dir, 0), filepath.Join(dir, layout.Name(0, ".LOG"))))
	for _, opts := range []log.Options{{ReadOnly: true}, {}} {
		require.ErrorContains(t, errorOf(log.Open(dir, opts)), "00000000000000000000.LOG is named like a segment")
	}
}
