package group

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

func open(t *testing.T, dir string) *Coordinator {
	c, err := Open(table.Alone(dir), log.Options{Sync: log.SyncNever}, Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func commitAll(t *testing.T, c *Coordinator, transaction string, partitions int32, offset int64) map[table.Partition]Offset {
	offsets := map[table.Partition]Offset{}
	for p := range partitions {
		offsets[table.Partition{Topic: "t", Index: p}] = Offset{Offset: offset}
	}
	require.NoError(t, c.Commit(Commit{Group: "g", Generation: -1, Transaction: transaction, Offsets: offsets}))
	return offsets
}

func TestTheLatestCommitSurvivesCompaction(t *testing.T) {
	const partitions = 2*rowsPerWrite + 1
	dir := t.TempDir()
	c := open(t, dir)
	commitAll(t, c, "", partitions, 1)
	want := commitAll(t, c, "x", partitions, 2)
	want[table.Partition{Topic: "t", Index: 0}] = commitAll(t, c, "", 1, 3)[table.Partition{Topic: "t", Index: 0}]
	require.NoError(t, c.EndTransaction("g", "x", true))
	require.NoError(t, c.EndTransaction("g", "x", true))

	require.NoError(t, c.Log().Roll())
	cleaned, err := c.Log().Clean(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 2*partitions, cleaned.Compacted.Records)
	require.NoError(t, c.Close())

	committed, unstable, err := open(t, dir).Offsets("g")
	require.NoError(t, err)
	require.Equal(t, want, committed)
	require.Empty(t, unstable)
}

func TestAskingAboutAGroupDoesNotCreateIt(t *testing.T) {
	c := open(t, t.TempDir())
	require.ErrorIs(t, c.Heartbeat("g", Identity{MemberID: "m"}, 1), kerr.UnknownMemberID)
	described, err := c.Describe("g")
	require.ErrorIs(t, err, kerr.GroupIDNotFound)
	require.Equal(t, "Dead", described.State)
	_, _, err = c.Offsets("\xff")
	require.ErrorIs(t, err, kerr.InvalidGroupID)
	require.Empty(t, c.groups)
}
