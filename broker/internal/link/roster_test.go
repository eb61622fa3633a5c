package link

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func rosterThatKnows(t testing.TB, known Identity) *Roster {
	r := NewRoster(Identity{Node: 1}, nil, func(map[int32]Identity) {})
	require.NoError(t, r.meet(known, nil))
	return r
}

func TestAnOlderCopyIsRefusedHoweverOftenItHasBeenStarted(t *testing.T) {
	copied := Identity{Node: 2, Directory: "d"}.NextRun()
	met := copied.NextRun().NextRun()
	genuine := met
	for range lineageRuns {
		copied, genuine = copied.NextRun(), genuine.NextRun()
		require.ErrorContains(t, rosterThatKnows(t, met).meet(copied, nil), "older copy")
		require.NoError(t, rosterThatKnows(t, met).meet(genuine, nil))
	}
	genuine = genuine.NextRun()
	require.Len(t, genuine.Lineage, lineageLetters*lineageRuns)
	require.NoError(t, rosterThatKnows(t, met).meet(genuine, nil), "after more starts than it remembers")
}

func FuzzGreeting(f *testing.F) {
	known := Identity{Node: 2, Directory: "d"}.NextRun()
	var sample bytes.Buffer
	require.NoError(f, (&greeting{Version: version, From: known.NextRun(), To: 1, Purpose: calls}).writeTo(&sample))
	f.Add(sample.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		var hello greeting
		if hello.readFrom(bytes.NewReader(data)) != nil {
			return
		}
		r := rosterThatKnows(t, known)
		if r.meet(hello.From, nil) == nil {
			require.True(t, r.stillAdmits(hello.From))
		}
	})
}
