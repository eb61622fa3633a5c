package log_test

import (
	"fmt"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/log"
)

// backUp copies the log into a new directory, or over its last backup.
func (m *machine) backUp(t *rapid.T) {
	if pick(t, "fresh", false, false, false, true) {
		m.backups++
	}
	dir := m.disk.Path(fmt.Sprint("backup-", m.backups))
	offsets, err := []*log.Log{m.writer, m.observer}[pick(t, "read-only", 0, 1)].Backup(t.Context(), dir)
	require.NoError(t, err)

	l, err := log.Open(dir, log.Options{ReadOnly: true, KeyIndex: true})
	require.NoError(t, err)
	defer l.Close()
	require.Equal(t, offsets, l.Offsets())
	copied := &machine{model: m.model} // and so with no store
	copied.localStart, copied.tieredEnd = 0, 0
	copied.checkOffsets(t, l)
	copied.checkProducers(t, l)
	copied.checkCursors(t, must(l.Cursors(t.Context())))
	copied.checkLookups(t, l)
	for _, isolation := range isolations {
		copied.checkReads(t, l, m.start, isolation)
		copied.checkFetches(t, l, log.FetchRequest{Offset: m.start, Isolation: isolation})
	}
	found, err := log.Verify(t.Context(), dir, log.Options{})
	require.NoError(t, err)
	require.Empty(t, append(found.Damage, found.Rebuildable...))
}
