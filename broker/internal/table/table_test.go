package table_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

type value struct {
	Text string `json:"text"`
}

// An owner changes its rows once a write has succeeded, as the coordinators do.
type owner struct {
	*table.Table[int, value]
	table.JSON[int, value]
	rows map[int]value
}

func (o *owner) Load(l *log.Log) (err error) {
	o.rows, err = table.Read(l, o)
	return err
}

func (o *owner) Rows() map[int]value { return maps.Clone(o.rows) }

func (o *owner) set(key int, text string) error {
	err := o.Write(map[int]*value{key: {text}})
	if err == nil {
		o.rows[key] = value{text}
	}
	return err
}

func open(t *testing.T, dir string, policy log.SyncPolicy) *owner {
	o := new(owner)
	var err error
	o.Table, err = table.OpenOrOffline(table.Alone(dir), log.Options{Sync: policy}, o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, o.Close()) })
	return o
}

func mount(t *testing.T, disk *simfs.FS) string {
	t.Cleanup(disk.Mount())
	return disk.Path("table")
}

func TestAWriteThatFailedHasNoEffectOnceTheTableIsReopened(t *testing.T) {
	disk := simfs.New(1)
	o := open(t, mount(t, disk), log.SyncAlways)
	require.NoError(t, o.set(1, "kept"))
	require.NoError(t, o.set(2, "kept"))
	disk.Inject(simfs.Fault{Only: simfs.Sync, Onward: true})
	require.ErrorIs(t, o.Write(map[int]*value{1: {"changed"}, 2: nil, 3: {"added"}}), log.ErrFailed)
	require.ErrorIs(t, o.Reopen(), syscall.EIO)
	require.ErrorIs(t, o.set(4, "refused"), table.ErrOffline)
	require.ErrorIs(t, o.SyncLog(), table.ErrOffline)

	disk.Heal()
	require.NoError(t, o.Reopen())
	require.NoError(t, o.set(5, "next"))
	want := map[int]value{1: {"kept"}, 2: {"kept"}, 5: {"next"}}
	require.Equal(t, want, open(t, mount(t, disk.Crash(simfs.LoseAll)), log.SyncAlways).rows)
}

func TestWritesThatTheLogHasLostAreStoredAgain(t *testing.T) {
	disk := simfs.New(1)
	dir := mount(t, disk)
	o := open(t, dir, log.SyncNever)
	for key := range 5 {
		require.NoError(t, o.set(key, strings.Repeat("x", 400<<10)))
	}
	require.NoError(t, o.Log().TruncateTo(1)) // as a failed sync may
	require.NoError(t, o.set(9, "last"))
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	require.ErrorIs(t, o.SyncLog(), log.ErrFailed)

	require.NoError(t, o.Reopen())
	require.True(t, maps.Equal(o.rows, open(t, mount(t, disk.Crash(simfs.LoseAll)), log.SyncNever).rows))
}

// A doublingOwner stores each row as two records.
type doublingOwner struct{ *owner }

func (o doublingOwner) Encode(key int, v *value) ([]record.Record, error) {
	records, err := o.owner.Encode(key, v)
	return slices.Repeat(records, 2), err
}

func TestReopeningNeverSplitsARowBetweenTwoBatches(t *testing.T) {
	disk := simfs.New(1)
	o := doublingOwner{new(owner)}
	var err error
	o.Table, err = table.Open(table.Alone(mount(t, disk)), log.Options{}, o)
	require.NoError(t, err)
	defer o.Close()
	for key := range 4 {
		o.rows[key] = value{strings.Repeat("x", 400<<10)}
	}
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	require.ErrorIs(t, o.set(9, "failed"), log.ErrFailed)
	var crashed []*simfs.FS
	disk.BeforeStep(func(simfs.Step) { crashed = append(crashed, disk.Clone()) })
	require.NoError(t, o.Reopen())
	disk.BeforeStep(nil)

	require.Greater(t, o.Log().Stats().Appended.Batches, int64(1))
	for _, image := range crashed {
		require.Zero(t, open(t, mount(t, image), log.SyncAlways).Log().Offsets().LogEnd%2)
	}
}

func TestATableOpensOfflineOnlyForTroubleThatMayPass(t *testing.T) {
	disk := simfs.New(1)
	disk.SetCapacity(0)
	o := open(t, mount(t, disk), log.SyncAlways)
	require.ErrorIs(t, o.Loaded(), syscall.ENOSPC)
	disk.SetCapacity(simfs.Unlimited)
	require.NoError(t, o.Reopen())
	require.NoError(t, o.Loaded())

	dir := t.TempDir()
	require.NoError(t, open(t, dir, log.SyncAlways).Close())
	require.NoError(t, os.Remove(filepath.Join(dir, "strake-state")))
	_, err := table.OpenOrOffline(table.Alone(dir), log.Options{}, new(owner))
	require.ErrorIs(t, err, log.ErrCorrupt)
}
