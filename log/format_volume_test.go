package log_test

import (
	"archive/zip"
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// secondSample unpacks what a power loss has left of the second release's volume v.
//
// In orders-0, offsets 0 to 3 are in the store alone, under a claim, and producer 1 wrote 2 and 3.
// Its key index and its backup reach to 6. The cursor audit has a consumer's file, at 3. The journal
// alone has the move of the cursor billing from 2 to 5, and a commit of offset 6 with a record in outbox-0.
// closed/orders-0 is that log when it was last closed, at 6.
func secondSample(t *testing.T) (root string, opts log.Options) {
	archive := must(zip.OpenReader(filepath.Join("testdata", "strake-2.zip")))
	defer archive.Close()
	root = t.TempDir()
	check(os.CopyFS(root, archive))
	return root, secondOptions(filepath.Join(root, "store"))
}

func secondOptions(store string) log.Options {
	open := func(string) (log.Store, error) { return log.OpenDirStore("file://" + store) }
	return log.Options{KeyIndex: true, Tier: log.Tier{URL: "sample://store", Name: "orders-0", Open: open}}
}

func cursorPositions(ctx context.Context, l *log.Log) map[string]int64 {
	positions := make(map[string]int64)
	for _, c := range must(l.Cursors(ctx)) {
		positions[c.Name] = c.Position
	}
	return positions
}

func requireVerified(t *testing.T, dir string, opts log.Options) {
	report := must(log.Verify(t.Context(), dir, opts))
	require.Empty(t, report.Damage)
	require.Empty(t, report.Rebuildable)
}

func TestACrashedVolumeOfTheSecondReleaseOpens(t *testing.T) {
	root, opts := secondSample(t)
	dir := filepath.Join(root, "v", "orders-0")
	requireVerified(t, dir, opts)
	keyFiles := namesEnding(dir, layout.Keys)
	require.NotEmpty(t, keyFiles)

	v := openVolume(t, filepath.Join(root, "v"), log.VolumeOptions{})
	orders, outbox := must(v.Open("orders-0", opts)), must(v.Open("outbox-0", log.Options{}))
	require.Equal(t, span(0, 7), offsetsIn(orders, log.ReadCommitted))
	require.Equal(t, "message", string(must(outbox.Get(t.Context(), 0, log.ReadCommitted)).Value))
	require.Equal(t, map[string]int64{"audit": 3, "billing": 5}, cursorPositions(t.Context(), orders))
	for key, offset := range map[string]int64{"k0000": 6, "k0001": 1, "old": 3, "k0005": 5} {
		require.Equal(t, offset, must(orders.Lookup(t.Context(), []byte(key))).Offset, key)
	}
	require.Equal(t, keyFiles, namesEnding(dir, layout.Keys), "the index was built again")
	require.True(t, must(orders.AppendBatch(idempotent(1, 0, 0, pair("old", "a")))).Duplicate)

	check(orders.Roll())
	require.Equal(t, 1, must(orders.Clean(t.Context())).Tiered.Segments, "the claim lets it go on in its folder")
}

func TestAClosedLogOfTheSecondReleaseOpens(t *testing.T) {
	root, opts := secondSample(t)
	dir := filepath.Join(root, "closed", "orders-0")
	requireVerified(t, dir, opts)
	l := openLog(t, dir, opts)
	require.Empty(t, l.Recovery().Warnings)
	require.Equal(t, span(0, 6), offsetsIn(l, log.ReadCommitted))
	require.Equal(t, map[string]int64{"billing": 2}, cursorPositions(t.Context(), l))
}

func TestAStoreOfTheSecondReleaseRestoresItsLog(t *testing.T) {
	root, opts := secondSample(t)
	l := must(log.Restore(t.Context(), filepath.Join(root, "restored-0"), opts))
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	require.Equal(t, span(0, 4), offsetsIn(l, log.ReadCommitted))
}

func TestABackupOfTheSecondReleaseOpensAndIsUpdated(t *testing.T) {
	root, opts := secondSample(t)
	dir := filepath.Join(root, "backup", "orders-0")
	requireVerified(t, dir, log.Options{})
	backup := openLog(t, dir, log.Options{ReadOnly: true})
	require.Equal(t, span(0, 6), offsetsIn(backup, log.ReadCommitted))
	require.Equal(t, map[string]int64{"billing": 2}, cursorPositions(t.Context(), backup))
	check(backup.Close())

	orders := openLog(t, filepath.Join(root, "v", "orders-0"), opts)
	require.EqualValues(t, 8, must(orders.Backup(t.Context(), dir)).LogEnd)
}

func TestAConsumersFileOrAClaimOfALaterVersionIsRefused(t *testing.T) {
	root, opts := secondSample(t)
	dir := filepath.Join(root, "v", "orders-0")
	raiseVersion(dir, filepath.Base(must(filepath.Glob(filepath.Join(dir, "strake-cursor.*")))[0]))
	require.ErrorIs(t, errorOf(log.Open(dir, opts)), log.ErrNewerFormat)

	claim := must(filepath.Glob(filepath.Join(root, "store", "orders-0", "strake-claims", "*")))[0]
	check(os.WriteFile(claim, []byte(`{"version":3}`), 0o644))
	require.ErrorIs(t, errorOf(log.Restore(t.Context(), filepath.Join(root, "restored-0"), opts)), log.ErrNewerFormat)
}
