package broker_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A quickDisk is the real one without its syncs, and counts mappings.
type quickDisk struct {
	vfs.OS
	dir  string
	maps atomic.Int64
}

type quickFile struct {
	vfs.File
	disk *quickDisk
}

func newDisk(t testing.TB) *quickDisk {
	d := &quickDisk{dir: t.TempDir()}
	t.Cleanup(vfs.Mount(d.dir, d))
	return d
}

func (d *quickDisk) SyncDir(string) error { return nil }
func (quickFile) Sync() error             { return nil }

func (d *quickDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.OS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return quickFile{f, d}, nil
}

func (f quickFile) Map(length int64, writable bool) (vfs.Mapping, error) {
	f.disk.maps.Add(1)
	return f.File.Map(length, writable)
}

func open(t testing.TB, dir string, opts broker.Options) *broker.Catalog {
	t.Helper()
	c, err := broker.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func fresh(t testing.TB, opts broker.Options) *broker.Catalog { return open(t, newDisk(t).dir, opts) }

func reopen(t testing.TB, c *broker.Catalog) *broker.Catalog {
	t.Helper()
	require.NoError(t, c.Close())
	return open(t, c.Dir(), c.Options())
}

func reconfigure(t testing.TB, c *broker.Catalog, change broker.Reconfiguration) broker.Topic {
	t.Helper()
	topic, err := c.Reconfigure(change)
	require.NoError(t, err)
	return topic
}

func create(t testing.TB, c *broker.Catalog, spec broker.NewTopic) broker.Topic {
	t.Helper()
	topic, err := c.Create(spec)
	require.NoError(t, err)
	return topic
}

func logOf(t testing.TB, c *broker.Catalog, topic string, partition int32) *log.Log {
	t.Helper()
	l, err := c.Log(topic, partition)
	require.NoError(t, err)
	return l
}

func write(t testing.TB, l *log.Log, value string) {
	t.Helper()
	_, err := l.Append(record.Record{Key: []byte("key"), Value: []byte(value)})
	require.NoError(t, err)
}

// directories lists what a data directory holds besides the internal logs and the journal.
func directories(t testing.TB, c *broker.Catalog) []string {
	t.Helper()
	names, err := vfs.At(c.Dir()).List()
	require.NoError(t, err)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return name == layout.InternalDir || layout.IsVolumeFile(name) })
}

// touch makes a file that holds its own name, and the directories above it.
func touch(t testing.TB, elements ...string) string {
	t.Helper()
	path := filepath.Join(elements...)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(filepath.Base(path)), 0o644))
	return path
}

// tree returns every path at or below dir, with the contents of the files.
func tree(t testing.TB, dir string) map[string]string {
	t.Helper()
	found := make(map[string]string)
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && entry.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		found[path] = string(data)
		return err
	}))
	return found
}

// plantLog makes a log with one record that no catalog knows of.
func plantLog(t testing.TB, dir string, id broker.ID) {
	t.Helper()
	l, err := log.Open(dir, log.Options{TopicID: id})
	require.NoError(t, err)
	write(t, l, "planted")
	require.NoError(t, l.Close())
}

func openLogs(c *broker.Catalog) []string {
	names := []string{}
	for tp := range c.Logs() {
		names = append(names, tp.String())
	}
	return names
}

// A cluster has brokers from 0 on. A partition's first replica leads it, even
// when it is down, as it would until an election.
type cluster struct {
	size int32
	down sync.Map
}

func node(id int32) broker.Node { return broker.Node{ID: id, Host: "broker", Port: 9000 + id} }

func (c *cluster) isDown(id int32) bool {
	_, down := c.down.Load(id)
	return down
}

func (c *cluster) Brokers() (live []broker.Node) {
	for id := range c.size {
		if !c.isDown(id) {
			live = append(live, node(id))
		}
	}
	return live
}

func (c *cluster) Leadership(_ string, _ int32, replicas []int32) broker.Leadership {
	return broker.Leadership{Leader: replicas[0], InSync: slices.DeleteFunc(slices.Clone(replicas), c.isDown)}
}
