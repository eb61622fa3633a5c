package state

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func cursorSlot(sequence uint64, c Cursor) []byte {
	slot := make([]byte, CursorSlotSize)
	copy(slot, AppendCursorSlot(nil, sequence, &c))
	return slot
}

func TestPairOfCursorSlotsIsJudgedByBoth(t *testing.T) {
	older, newer := Cursor{"c", CursorFields{Position: 1}}, Cursor{"c", CursorFields{Position: 2, Turn: 3, Stamp: Stamp{4, 5}, InUse: true}}
	zeros, torn := make([]byte, CursorSlotSize), cursorSlot(9, newer)
	torn[30]++
	for _, c := range []struct {
		first, second []byte
		want          CursorPair
	}{
		{zeros, zeros, CursorPair{}},
		{torn, zeros, CursorPair{}},
		{torn[:40], nil, CursorPair{}},
		{cursorSlot(1, older), zeros, CursorPair{Cursor: older, Sequence: 1}},
		{cursorSlot(1, older), cursorSlot(2, newer), CursorPair{Cursor: newer, Sequence: 2, Slot: 1}},
		{cursorSlot(1, older), torn, CursorPair{Cursor: older, Sequence: 1, Flawed: true}},
		{zeros, torn, CursorPair{Flawed: true, Lost: true}},
	} {
		data := make([]byte, CursorsSize(CursorGroup+1))
		copy(data[CursorSlotAt(CursorGroup, 0):], c.first)
		copy(data[CursorSlotAt(CursorGroup, 1):], c.second)
		pairs, err := ParseCursors(data)
		require.NoError(t, err)
		require.Len(t, pairs, 2*CursorGroup)
		require.Equal(t, c.want, pairs[CursorGroup])
	}
}

func FuzzCursors(f *testing.F) {
	f.Add(cursorSlot(1, Cursor{Name: "c"}), "name", int64(7), int64(0))
	f.Fuzz(func(t *testing.T, data []byte, name string, position, truncations int64) {
		forged := Cursor{name, CursorFields{Position: position, Stamp: Stamp{Truncations: truncations}}}
		pairs, err := ParseCursors(slices.Concat(cursorSlot(1, forged), data))
		if err != nil {
			require.ErrorIs(t, err, ErrNewer)
		}
		for _, pair := range pairs {
			var cuts Cuts
			require.GreaterOrEqual(t, cuts.IntactBelow(pair.Stamp), int64(0))
			if pair.Name == "" {
				continue
			}
			again, err := ParseCursors(cursorSlot(pair.Sequence, pair.Cursor))
			require.NoError(t, err)
			require.Equal(t, pair.Cursor, again[0].Cursor)
		}
	})
}
