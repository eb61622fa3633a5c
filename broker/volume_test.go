package broker_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// inVolume has so few logs awake that most are parked.
func inVolume() broker.Options { return broker.Options{Volume: &log.VolumeOptions{MaxAwake: 2}} }

func prepareVolume(t *testing.T) (*simfs.FS, *broker.Catalog) { return prepareWith(t, inVolume()) }

// copyOf returns what a kill would leave of a catalog's directory.
func copyOf(t *testing.T, c *broker.Catalog) string {
	dir := newDisk(t).dir
	require.NoError(t, os.CopyFS(dir, os.DirFS(c.Dir())))
	return dir
}

func volumeFiles(t *testing.T, dir string) []string {
	names, err := vfs.At(dir).List()
	require.NoError(t, err)
	return slices.DeleteFunc(names, func(name string) bool { return !layout.IsVolumeFile(name) })
}

func requireNothingSetAside(t *testing.T, dir string) {
	t.Helper()
	require.ElementsMatch(t, append(layout.JournalFiles[:], layout.VolumeFile), volumeFiles(t, dir))
}

func TestACatalogHasAVolumeAndItsLimitOnlyIfAsked(t *testing.T) {
	alone := fresh(t, broker.Options{})
	require.Nil(t, alone.Volume())
	require.Empty(t, volumeFiles(t, alone.Dir()))
	require.Equal(t, 4000, alone.Options().MaxPartitions)

	c := fresh(t, inVolume())
	require.Equal(t, 100_000, c.Options().MaxPartitions)
	_, err := c.Create(broker.NewTopic{Name: "t", Partitions: 100_001, ValidateOnly: true})
	require.ErrorIs(t, err, broker.ErrPartitionLimit)
	for _, opts := range []broker.Options{{}, inVolume()} {
		_, err = broker.Open(c.Dir(), opts)
		require.ErrorIs(t, err, log.ErrLocked)
	}

	dir := filepath.Join(t.TempDir(), "data")
	_, err = broker.Open(dir, broker.Options{Volume: &log.VolumeOptions{JournalBytes: 1}})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	require.NoDirExists(t, dir)
}

func TestAChangeInAVolumeIsAtomicAcrossPowerLoss(t *testing.T) {
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			disk, c := prepareVolume(t)
			allowed := []string{summarize(t, c)}
			var crashed []*simfs.FS
			disk.BeforeStep(func(step simfs.Step) {
				crashed = append(crashed, disk.Clone(), disk.Crash(simfs.LoseAll), disk.Crash(uint64(step.Number)))
			})
			require.NoError(t, change(c))
			disk.BeforeStep(nil)
			allowed = append(allowed, summarize(t, c))

			// Every other image is opened without the option.
			options := []broker.Options{{}, inVolume()}
			for i, image := range crashed {
				require.Contains(t, allowed, recoveredWith(t, image, options[i%2]), "image %d", i)
			}
			for _, opts := range options {
				require.Equal(t, allowed[1], recoveredWith(t, disk.Crash(simfs.LoseAll), opts))
			}
		})
	}
}

func TestRecoverGetsAVolumeOverAnErrorAtAnyStep(t *testing.T) {
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			disk, c := prepareVolume(t)
			first := disk.Steps() + 1
			require.NoError(t, change(c))
			after := summarize(t, c)

			for step := first; step <= disk.Steps(); step++ {
				disk, c := prepareVolume(t)
				disk.Inject(simfs.Fault{At: step, Err: []error{syscall.EIO, syscall.ENOSPC}[step%2]})
				failure := change(c)
				require.NoError(t, c.Recover(t.Context()), "step %d", step)
				require.ElementsMatch(t, openLogs(c), directories(t, c), "step %d", step)
				require.Equal(t, summarize(t, c), recoveredWith(t, disk.Crash(simfs.LoseAll), inVolume()), "step %d", step)
				if failure != nil {
					require.NoError(t, change(c), "step %d", step)
				}
				require.Equal(t, after, summarize(t, c), "step %d", step)
			}
		})
	}
}

// failJournal has a sync of the journal fail under an append to topic "other".
func failJournal(t *testing.T, disk *simfs.FS, c *broker.Catalog) {
	create(t, c, broker.NewTopic{Name: "other"})
	write(t, logOf(t, c, "other", 0), "awake")
	disk.Inject(simfs.Fault{Only: simfs.Sync, Onward: true})
	_, err := logOf(t, c, "other", 0).Append(record.Record{})
	require.ErrorIs(t, err, log.ErrFailed)
	require.ErrorIs(t, c.Volume().Stats().Err, log.ErrFailed)
}

func TestAFailedJournalIsReplacedWithEveryLog(t *testing.T) {
	for name, mend := range map[string]func(*broker.Catalog) error{
		"Recover": func(c *broker.Catalog) error { return c.Recover(t.Context()) },
		"Reopen":  func(c *broker.Catalog) error { return c.Reopen("other", 0) },
	} {
		t.Run(name, func(t *testing.T) {
			disk, c := prepareVolume(t)
			failJournal(t, disk, c)
			require.ErrorIs(t, c.Check(), log.ErrFailed)
			require.ErrorIs(t, mend(c), syscall.EIO)
			require.ErrorIs(t, c.Check(), broker.ErrOffline)
			_, err := c.Log("old", 0)
			require.ErrorIs(t, err, broker.ErrOffline)

			disk.Heal()
			require.NoError(t, mend(c))
			require.NoError(t, c.Check())
			require.EqualValues(t, 1, logOf(t, c, "old", 0).Offsets().LogEnd)
			require.Positive(t, logOf(t, c, "other", 0).Offsets().LogEnd)
			write(t, logOf(t, c, "old", 0), "next")
			require.NoError(t, changes["create"](c))
			require.Equal(t, summarize(t, c), recovered(t, disk.Crash(simfs.LoseAll)))
			require.NoError(t, c.Close())
			require.Empty(t, disk.Leaks())
		})
	}
}

// failLog has a sync of old-0's own segment fail, while the journal has its record.
func failLog(t *testing.T, disk *simfs.FS, c *broker.Catalog) {
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	_, err := logOf(t, c, "old", 0).Append(record.Record{Value: make([]byte, 512<<10)})
	require.ErrorIs(t, err, log.ErrFailed)
	require.NoError(t, c.Volume().Stats().Err)
}

func TestAReplicaThatFailedInAVolumeIsReopenedByItself(t *testing.T) {
	disk, c := prepareVolume(t)
	volume := c.Volume()
	failLog(t, disk, c)
	require.NoError(t, c.Reopen("old", 0))
	require.Same(t, volume, c.Volume())
	require.Positive(t, logOf(t, c, "old", 0).Offsets().LogEnd)
	write(t, logOf(t, c, "old", 0), "next")
	require.Equal(t, summarize(t, c), recovered(t, disk.Crash(simfs.LoseAll)))
}

func TestATopicThatFailedInAVolumeIsDeletedAndMadeAfresh(t *testing.T) {
	disk, c := prepareVolume(t)
	failLog(t, disk, c)
	require.NoError(t, changes["delete"](c))
	require.Empty(t, directories(t, c))
	create(t, c, broker.NewTopic{Name: "old"})
	require.Zero(t, logOf(t, c, "old", 0).Offsets().LogEnd)
	require.Equal(t, summarize(t, c), recoveredWith(t, disk.Crash(simfs.LoseAll), inVolume()))
	require.NoError(t, c.Close())
	requireNothingSetAside(t, c.Dir())
}

func TestAFullDiskWithNoRoomForAJournalIsServedAlone(t *testing.T) {
	for _, room := range []int64{0, journalfile.HeaderSize} {
		disk, c := prepare(t)
		before := summarize(t, c)
		require.NoError(t, c.Close())
		disk.SetCapacity(disk.Used() + room)
		var said bytes.Buffer
		opts := inVolume()
		opts.Log.Logger = slog.New(slog.NewTextHandler(&said, nil))
		c = open(t, c.Dir(), opts)
		require.Nil(t, c.Volume())
		require.Contains(t, said.String(), "no room for the volume's journal")
		require.Equal(t, before, summarize(t, c))
		require.NoError(t, changes["delete"](c))

		disk.SetCapacity(simfs.Unlimited)
		require.NotNil(t, reopen(t, c).Volume())
	}
}

func TestAVolumeThatCrashedOnAFullDiskIsServedAndCanBeFreed(t *testing.T) {
	for _, opts := range []broker.Options{{}, inVolume()} {
		disk, c := prepareVolume(t)
		killed := disk.Clone()
		t.Cleanup(killed.Mount())
		killed.SetCapacity(killed.Used())
		next := open(t, killed.Path("data"), opts)
		require.Equal(t, summarize(t, c), summarize(t, next))
		require.NoError(t, changes["delete"](next))
		require.Empty(t, directories(t, next))
	}
}

func TestADamagedJournalStopsOpenUntilItIsRepaired(t *testing.T) {
	c := fresh(t, inVolume())
	create(t, c, broker.NewTopic{Name: "t"})
	write(t, logOf(t, c, "t", 0), "needle")
	dir := copyOf(t, c)
	var damaged string
	for _, name := range layout.JournalFiles {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		if bytes.Contains(data, []byte("needle")) {
			damaged = filepath.Join(dir, name)
			require.NoError(t, os.WriteFile(damaged, bytes.Replace(data, []byte("needle"), []byte("noodle"), 1), 0o644))
		}
	}
	before := tree(t, dir)
	for _, opts := range []broker.Options{{}, inVolume()} {
		_, err := broker.Open(dir, opts)
		var damage *log.CorruptionError
		require.ErrorAs(t, err, &damage)
		require.Equal(t, damaged, damage.Path)
		require.Equal(t, before, tree(t, dir))
	}
	_, err := log.RepairVolume(dir, log.VolumeOptions{})
	require.NoError(t, err)
	require.Equal(t, summarize(t, c), summarize(t, open(t, dir, inVolume())))
}

func TestAPartitionThatWasRenamedAfterACrashKeepsItsRecords(t *testing.T) {
	disk, c := prepareVolume(t)
	crashed := disk.Crash(simfs.LoseAll)
	t.Cleanup(crashed.Mount())
	// The simulated disk renames files only.
	dir := newDisk(t).dir
	for name, data := range crashed.Files() {
		require.NoError(t, os.WriteFile(touch(t, dir, name), data, 0o644))
	}
	dir = filepath.Join(dir, "data")
	renamed := filepath.Join(dir, "old-0.aside")
	require.NoError(t, os.Rename(filepath.Join(dir, "old-0"), renamed))

	c = open(t, dir, c.Options())
	require.NoError(t, changes["delete"](c))
	create(t, c, broker.NewTopic{Name: "old"})
	require.Zero(t, logOf(t, c, "old", 0).Offsets().LogEnd)
	require.NoError(t, c.Close())
	// The volume cannot tell it from a copy, and so keeps the entries for the original.
	kept, err := filepath.Glob(filepath.Join(dir, "strake-journal."+strings.Repeat("?", 16)))
	require.NoError(t, err)
	require.Len(t, kept, 1)

	moved := filepath.Join(t.TempDir(), "old-0")
	require.NoError(t, os.Rename(renamed, moved))
	l, err := log.Open(moved, log.Options{})
	require.NoError(t, err)
	require.EqualValues(t, 1, l.Offsets().LogEnd)
	require.NoError(t, l.Close())
}

func TestAStrayFileOutlastsItsTopicInAVolume(t *testing.T) {
	c := fresh(t, inVolume())
	for range 2 {
		create(t, c, broker.NewTopic{Name: "strake", Partitions: 2})
		require.Zero(t, logOf(t, c, "strake", 1).Offsets().LogEnd)
		write(t, logOf(t, c, "strake", 1), "v")
		stray := touch(t, c.Dir(), "strake-1", ".DS_Store")
		require.NoError(t, c.Delete(t.Context(), "strake"))
		require.Equal(t, []string{"strake-1"}, directories(t, c))
		require.FileExists(t, stray)
		c = open(t, copyOf(t, c), inVolume())
	}
	requireNothingSetAside(t, c.Dir())
}

func TestALogInAnInternalDirIsAloneBesideAVolume(t *testing.T) {
	c := fresh(t, inVolume())
	for range 2 {
		plantLog(t, c.InternalDir("mine"), broker.ID{})
	}
	require.Equal(t, 1, c.Volume().Stats().Logs, "the catalog's own")
}

func TestADirectoryThatIsSomeoneElsesGetsNoVolume(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t"})
	require.NoError(t, c.Close())
	touch(t, c.Dir(), layout.HighWatermarksFile)
	c = open(t, c.Dir(), inVolume())
	require.Equal(t, []string{"t-0"}, openLogs(c))
	require.Empty(t, volumeFiles(t, c.Dir()))
}

func TestManyPartitionsHoldFewFiles(t *testing.T) {
	const partitions = 100
	disk, c := prepareVolume(t)
	create(t, c, broker.NewTopic{Name: "wide", Partitions: partitions})
	for p := range int32(partitions) {
		write(t, logOf(t, c, "wide", p), fmt.Sprint(p))
	}
	require.Less(t, disk.OpenFiles(), 16)
	before := summarize(t, c)
	require.Equal(t, before, recoveredWith(t, disk.Crash(simfs.LoseAll), inVolume()))

	require.NoError(t, c.Delete(t.Context(), "wide"))
	require.Equal(t, []string{"old-0"}, directories(t, c))
}

func TestAWideCreationThatFailsLeavesNothing(t *testing.T) {
	disk, c := prepareVolume(t)
	disk.Inject(simfs.Fault{At: disk.Steps() + 500, Only: simfs.Mkdir})
	_, err := c.Create(broker.NewTopic{Name: "wide", Partitions: 100})
	require.ErrorIs(t, err, syscall.EIO)
	require.Equal(t, []string{"old-0"}, directories(t, c))
	require.Equal(t, 2, c.Volume().Stats().Logs)
}
