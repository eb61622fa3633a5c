package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/bench/internal/peer"
)

func TestCrewReachesEveryLogAndNoticesALostAppend(t *testing.T) {
	for _, kind := range []peer.GroupKind{(&lab{scale: quickScale}).inVolume(), peer.Alone, peer.Pebble} {
		for _, s := range []spread{{writers: 3, logs: 1, perBatch: 1}, {writers: 2, logs: 5, perBatch: 2}} {
			group, err := kind.Open(t.TempDir(), s.logs)
			require.NoError(t, err)
			c := newCrew(s, group)
			for _, step := range c.steppers() {
				for range 3 {
					require.NoError(t, step())
				}
			}
			for _, n := range c.lanes {
				require.Positive(t, n.written, kind.Name)
			}
			require.NoError(t, c.readBack(), kind.Name)
			c.lanes[len(c.lanes)-1].written++
			require.ErrorContains(t, c.readBack(), "records read back", kind.Name)
			require.NoError(t, group.Close())
		}
	}
}

func TestATrialWithoutACheckpointFails(t *testing.T) {
	require.ErrorContains(t, awaitCheckpoint(t.Context(), 0, func() bool { return false }), "no checkpoint")
	_, err := checkpointFigures([]interval{{0, 1}, {5, 6}}, []interval{{2, 4}})
	require.ErrorContains(t, err, "no append overlapped")
}

func TestACheckpointLastsFromTheLastByteItEmptiesToItsEnd(t *testing.T) {
	require.Equal(t, []interval{{1, 4}, {5, 6}}, checkpointsIn([]glance{
		{at: 0},
		{at: 1, written: 90, pending: 90},
		{at: 2, written: 110, pending: 110},
		{at: 3, written: 130, pending: 130},
		{at: 4, written: 150, pending: 50, checkpoints: 1},
		{at: 5, written: 190, pending: 90, checkpoints: 1},
		{at: 6, written: 210, pending: 10, checkpoints: 2},
		{at: 7, written: 230, pending: 30, checkpoints: 2},
	}))
}

func TestOnlyAppendsThatOverlapACheckpointCount(t *testing.T) {
	figures, err := checkpointFigures([]interval{{0, 9}, {8, 11}, {12, 15}, {19, 22}, {21, 99}}, []interval{{10, 20}})
	require.NoError(t, err)
	require.Subset(t, figures, []figure{count("appends", 3), seconds("maximum", 3), count(tailMeasure, 1)})
}

func TestAChildHasFewDescriptorsAndNoticesAMissingRecord(t *testing.T) {
	l := &lab{scale: quickScale, ctx: t.Context(), cpuProfile: filepath.Join(t.TempDir(), "cpu")}
	dir := t.TempDir()
	found, err := l.inChild("first", job{Dir: dir, Logs: 2, Appends: 1, Kill: true})
	require.NoError(t, err)
	require.EqualValues(t, 1024, found.DescriptorLimit)
	require.Positive(t, found.Pending)
	require.FileExists(t, l.cpuProfile+".first")

	_, err = l.inChild("second", job{Dir: dir, Logs: 2, Records: 2})
	require.ErrorContains(t, err, "records intact: got 1, want 2")
}
