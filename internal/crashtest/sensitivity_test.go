package crashtest

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
)

// These tests are of the tests: they can fail, and a failure can be replayed.

func TestADiskThatSkipsACallIsCaught(t *testing.T) {
	appending := &profile{actions: []action{appendPlain}}
	for _, c := range []struct {
		skipped simfs.Op
		want    string
	}{
		{simfs.Sync, "the batches from here on are missing"},
		{simfs.SyncDir, "the segment is missing"},
		{simfs.Truncate, "bytes, and its batches"},
	} {
		t.Run(c.skipped.String(), func(t *testing.T) {
			// The log is made on a sound disk, so that only its appends are at stake.
			err := newExplorer(appending, 0).explore(simfs.New(0), newLegacy(), maxCrashes, func(p *process) error {
				if err := p.open(); err != nil {
					return err
				}
				p.disk.Ignore(c.skipped)
				return appendPlain(p)
			})
			require.ErrorContains(t, err, c.want)
		})
	}
}

func TestAVolumeThatSkipsASyncIsCaught(t *testing.T) {
	skip := func(pattern string) hostAction {
		return func(h *host) error {
			h.disk.IgnoreFor(pattern, simfs.Sync)
			return nil
		}
	}
	const journal, segments, lost = "strake-journal.?", "*.log", "acknowledged records are lost|are missing"
	for _, c := range []struct {
		name   string
		before []hostAction
		last   hostAction
		want   string
	}{
		{"the journal's, for an append", []hostAction{skip(journal)}, onLog(0, appendPlain), lost},
		{"the journal's, for a commit", []hostAction{beginBoth, skip(journal)}, commitEverything, "aborts a transaction that was committed"},
		{"the segments', before a checkpoint", []hostAction{onLog(0, appendPlain), skip(segments)}, runTimers, lost},
		{"the segments', before a commit", []hostAction{beginBoth, skip(segments)}, commitEverything, lost},
	} {
		t.Run(c.name, func(t *testing.T) {
			// Only the end is crashed, where it is plain what has been promised.
			_, err := crashVolumeDuring(pair, math.MaxInt, c.before, c.last)
			require.Error(t, err)
			verdict, _, _ := strings.Cut(err.Error(), "\nafter:")
			require.Regexp(t, c.want, verdict)
		})
	}
	t.Run("until a checkpoint, the journal's is enough", func(t *testing.T) {
		_, err := crashVolumeDuring(pair, 1, []hostAction{skip(segments)}, onLog(0, appendPlain))
		require.NoError(t, err)
	})
}

func TestOneSeedReplaysOneRun(t *testing.T) {
	for i := range profiles {
		// Labels and claims hold random numbers, so their lengths vary, and so do the
		// names of the store's temporary files.
		steps := func(seed uint64) string {
			trace := slices.DeleteFunc(freshOutset(&profiles[i], seed).undisturbedSteps(t), func(step simfs.Step) bool {
				return step.Op == simfs.Write && (strings.Contains(step.Path, "strake-log") || strings.Contains(step.Path, ".claim"))
			})
			return regexp.MustCompile(`\.[0-9a-f]{8}\.tmp`).ReplaceAllString(trace.String(), ".tmp")
		}
		first := steps(7)
		assert.Equal(t, first, steps(7), profiles[i].name)
		assert.NotEqual(t, first, steps(8), profiles[i].name)
	}
}
