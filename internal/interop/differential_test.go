//go:build kafka

package interop

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
	histories = flag.Uint64("histories", 200, "how many histories TestSameAnswers runs; TestHandOver runs a quarter")
	steps     = flag.Int("steps", 200, "the length of a history")
)

const (
	maxFailures   = 5
	progressEvery = 100
)

func TestMain(m *testing.M) {
	if os.Getenv(serveStrakeEnv) != "" {
		serveStrake(os.Stdin, os.Stdout)
		return
	}
	os.Exit(m.Run())
}

func TestSameAnswers(t *testing.T) {
	playHistories(t, *histories, everydaySteps)
}

func TestHandOver(t *testing.T) {
	playHistories(t, max(*histories/4, 1), handOverSteps)
}

func newRig(t *testing.T) *rig {
	g := &rig{
		ctx: t.Context(), scratch: t.TempDir(), tally: map[string]int{},
		kafka: side{start: StartDriver}, strake: side{start: startStrake},
	}
	t.Cleanup(func() {
		for _, driver := range []*Driver{g.kafka.driver, g.strake.driver} {
			if driver != nil {
				driver.Kill()
			}
		}
	})
	require.NoError(t, g.resetBoth())
	return g
}

func playHistories(t *testing.T, count uint64, kinds []stepKind) {
	g := newRig(t)
	failures := 0
	for i := range count {
		seed := *firstSeed + i
		h := newHistory(seed, *steps, kinds)
		if _, taken, err := g.play(h); err != nil {
			h.steps = h.steps[:taken]
			t.Errorf("%s\nRepeat with: -run %s -seed %d -histories 1 -steps %d", g.explain(h, err), t.Name(), seed, *steps)
			if failures++; failures == maxFailures {
				t.FailNow()
			}
		}
		if (i+1)%progressEvery == 0 {
			t.Logf("%d of %d histories played", i+1, count)
		}
	}
	var report strings.Builder
	for _, name := range slices.Sorted(maps.Keys(g.tally)) {
		fmt.Fprintf(&report, "\n%9d  %s", g.tally[name], name)
	}
	t.Logf("%d histories of %d steps:%s", count, *steps, &report)
}

// explain shrinks a history that failed, and prints what is left of it.
func (g *rig) explain(h history, failure error) string {
	var transcript []func() string
	fails := func(h history) bool {
		r, _, err := g.play(h)
		if err != nil {
			transcript, failure = r.transcript, err
		}
		return err != nil
	}
	if !fails(h) {
		return fmt.Sprintf("it passed when played again:\n%v", failure)
	}
	h = h.shrink(fails)
	var lines strings.Builder
	for _, line := range transcript {
		lines.WriteString(line())
	}
	return fmt.Sprintf("shrunk to %d steps, with %v\n%s%v", len(h.steps), h.settings.config, &lines, failure)
}
