package crashtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func TestDamageNeverMovesTheListedLastStableOffset(t *testing.T) {
	p := newProcess(&profile{}, mounted(t, simfs.New(0)), newLegacy(), 0)
	defer p.stop()
	require.NoError(t, script(appendPlain, transact(2, transactional), appendPlain)(p))
	opening := p.now().written[1].first
	s := specimenOf(p.disk, simfs.KeepAll)
	s.files[segmentName(0)] = s.files[segmentName(0)][:p.log.Stats().Bytes]
	l := mustOpen(t, s.blemished(t, s.flipIn(opening, inRecords)), log.Options{ReadOnly: true})

	listed, err := l.ListOffset(t.Context(), log.Latest, log.ReadCommitted)
	if err == nil {
		require.Equal(t, opening, listed.Offset)
	} else {
		require.ErrorIs(t, err, log.ErrCorrupt)
	}
}
