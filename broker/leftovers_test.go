package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

func TestStrayFilesAreKeptAndHoldUpNeitherANameNorAStart(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 3})
	var strays []string
	for _, dir := range []string{c.Dir(), c.InternalDir(""), c.InternalDir("catalog"), filepath.Join(c.Dir(), "t-0"), filepath.Join(c.Dir(), "t-2")} {
		for _, name := range []string{".DS_Store", "._" + layout.Name(0, layout.Log), "Thumbs.db", "lost+found/#12", ".snapshot/hourly/x", "notes.deleted"} {
			strays = append(strays, touch(t, dir, name))
		}
	}
	for _, restart := range []bool{false, true} {
		write(t, logOf(t, c, "t", 0), "gone")
		require.NoError(t, c.Delete(t.Context(), "t"))
		require.NoDirExists(t, filepath.Join(c.Dir(), "t-1"))
		if restart {
			c = reopen(t, c)
		}
		create(t, c, broker.NewTopic{Name: "t"})
		_, err := c.AddPartitions(broker.NewPartitions{Topic: "t", Total: 3})
		require.NoError(t, err)
		require.Zero(t, logOf(t, c, "t", 0).Offsets().LogEnd)
	}
	require.Len(t, openLogs(reopen(t, c)), 3)
	for _, path := range strays {
		require.FileExists(t, path)
	}
}

func TestALogPutWhereAStrayFileKeptADirectoryIsLeftAlone(t *testing.T) {
	c := fresh(t, broker.Options{})
	deleted := create(t, c, broker.NewTopic{Name: "t"})
	dir := filepath.Dir(touch(t, c.Dir(), "t-0", ".DS_Store"))
	require.NoError(t, c.Delete(t.Context(), "t"))
	plantLog(t, dir, deleted.ID) // as its backup would have
	before := tree(t, dir)

	for _, validateOnly := range []bool{true, false} {
		_, err := c.Create(broker.NewTopic{Name: "t", ValidateOnly: validateOnly})
		require.ErrorIs(t, err, broker.ErrDirectoryTaken)
		c = reopen(t, c)
	}
	require.Equal(t, before, tree(t, dir))
}

// strangers each put something that is not the catalog's at a path.
var strangers = map[string]func(t *testing.T, path string){
	"a file":              func(t *testing.T, path string) { touch(t, path) },
	"another topic":       func(t *testing.T, path string) { plantLog(t, path, broker.ID{1}) },
	"a log without an id": func(t *testing.T, path string) { plantLog(t, path, broker.ID{}) },
	"a link to another topic": func(t *testing.T, path string) {
		plantLog(t, path+".target", broker.ID{1})
		require.NoError(t, os.Symlink(path+".target", path))
	},
}

// besideTheCatalog is the tree of a data directory, without the catalog's own log.
func besideTheCatalog(t *testing.T, c *broker.Catalog) map[string]string {
	found := tree(t, c.Dir())
	for path := range found {
		if strings.Contains(path, layout.InternalDir) {
			delete(found, path)
		}
	}
	return found
}

func TestANewPartitionTakesNothingOver(t *testing.T) {
	c := fresh(t, broker.Options{})
	touch(t, c.Dir(), "photos-0", "holiday.jpg")
	require.NoError(t, os.Symlink("unmounted", filepath.Join(c.Dir(), "dangling-0")))
	before := besideTheCatalog(t, c)
	for _, name := range []string{"photos", "dangling"} {
		_, err := c.Create(broker.NewTopic{Name: name})
		require.ErrorIs(t, err, broker.ErrDirectoryTaken, name)
	}
	require.Equal(t, before, besideTheCatalog(t, reopen(t, c)))
}

// A stubbornDisk removes nothing from a partition while it is told so.
type stubbornDisk struct {
	*quickDisk
	refusing atomic.Bool
}

func (d *stubbornDisk) Remove(path string) error {
	if d.refusing.Load() && !strings.Contains(path, layout.InternalDir) {
		return syscall.EIO
	}
	return d.quickDisk.Remove(path)
}

func TestAnUnfinishedDeletionSparesWhatHasTakenItsPartitionsPlace(t *testing.T) {
	for name, plant := range strangers {
		t.Run(name, func(t *testing.T) {
			disk := &stubbornDisk{quickDisk: &quickDisk{dir: t.TempDir()}}
			t.Cleanup(vfs.Mount(disk.dir, disk))
			c := open(t, disk.dir, broker.Options{})
			create(t, c, broker.NewTopic{Name: "t"})
			disk.refusing.Store(true)
			require.NoError(t, c.Delete(t.Context(), "t"))
			disk.refusing.Store(false)
			place := filepath.Join(c.Dir(), "t-0")
			require.DirExists(t, place)
			require.NoError(t, os.RemoveAll(place))
			plant(t, place)
			before := besideTheCatalog(t, c)

			c = reopen(t, c)
			_, err := c.Create(broker.NewTopic{Name: "t"})
			require.ErrorIs(t, err, broker.ErrDirectoryTaken)
			require.Equal(t, before, besideTheCatalog(t, c))
		})
	}
}

func TestAnotherTopicsLogInAPartitionsPlaceIsNeitherOpenedNorDeleted(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t"})
	require.NoError(t, c.Close())
	place := filepath.Join(c.Dir(), "t-0")
	require.NoError(t, os.RemoveAll(place))
	plantLog(t, place, broker.ID{1})
	require.NoError(t, os.Remove(filepath.Join(place, layout.LockFile)))
	before := tree(t, place)

	c = reopen(t, c)
	_, err := c.Log("t", 0)
	require.ErrorIs(t, err, broker.ErrOffline)
	require.NoError(t, c.Delete(t.Context(), "t"))
	require.Equal(t, before, tree(t, place))
}

func TestAPartitionThatWasMovedAndLinkedIsServedAndDeleted(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t"})
	write(t, logOf(t, c, "t", 0), "moved")
	require.NoError(t, c.Close())
	place, moved := filepath.Join(c.Dir(), "t-0"), filepath.Join(t.TempDir(), "t-0")
	require.NoError(t, os.Rename(place, moved))
	require.NoError(t, os.Symlink(moved, place))
	stray := touch(t, moved, "lost+found", "#12")

	c = reopen(t, c)
	require.EqualValues(t, 1, logOf(t, c, "t", 0).Offsets().LogEnd)
	require.NoError(t, c.Delete(t.Context(), "t"))
	require.Len(t, tree(t, moved), 3)
	require.FileExists(t, stray)
	create(t, c, broker.NewTopic{Name: "t"})
}

func TestATopicIsDeletedWhateverIDTuneGivesItsLogs(t *testing.T) {
	c := fresh(t, broker.Options{Tune: func(_ string, partition int32, o *log.Options) { o.TopicID = broker.ID{byte(partition)} }})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2})
	c = reopen(t, c)
	for p := range int32(2) {
		write(t, logOf(t, c, "t", p), "gone")
	}
	require.NoError(t, c.Delete(t.Context(), "t"))
	require.Empty(t, directories(t, c))
}

func TestAnOrphanedLogWithoutARecordedTopicIDGoesOnlyIfItIsATopicOfStrakes(t *testing.T) {
	dir := newDisk(t).dir
	records := append(sample.Read(t, "testdata/catalog-1.txt"), sample.Parse("debris/gone [2,0,1,3,0]"))
	sample.Write(t, filepath.Join(dir, layout.InternalDir, "catalog"), records...)
	plantLog(t, filepath.Join(dir, "gone-0"), broker.ID{1})
	touch(t, dir, "gone-1", ".DS_Store")
	plantLog(t, filepath.Join(dir, "gone-2"), broker.ID{})
	plantLog(t, filepath.Join(dir, "gone-3"), broker.ID{2})
	require.NoError(t, os.Remove(filepath.Join(dir, "gone-3", layout.OwnerFile))) // as Kafka does

	c := open(t, dir, broker.Options{Self: node(7)})
	require.Equal(t, []string{"gone-1", "gone-2", "gone-3"}, directories(t, c))
	create(t, c, broker.NewTopic{Name: "gone", Partitions: 2})
}
