package table_test

import (
	"iter"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

type value struct {
	Text string `json:"text"`
}

// An owner changes its rows once a write has succeeded, as the coordinators do.
type owner struct {
	*table.Table[int, value]
	rows map[int]value
}

func (o *owner) Load(changes iter.Seq2[table.Change[int, value], error]) (err error) {
	o.rows, err = table.Fold(changes)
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
	o.Table, err = table.Open(dir, log.Options{Sync: policy}, o)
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
	_, err := table.Open(dir, log.Options{}, new(owner))
	require.ErrorIs(t, err, log.ErrCorrupt)
}
