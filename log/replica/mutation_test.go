package replica_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var mutate = flag.Bool("mutate", false, "build the package without each of its safeguards, and expect the simulation to notice")

func TestTheSimulationFailsWithoutEachSafeguard(t *testing.T) {
	for name, m := range map[string]struct{ file, from, to string }{
		"the fence":               {"../internal/appender/fence.go", "	if r.namesEpoch {\n		return a.role.leads", "	if r != nil {\n		return true || a.role.leads"},
		"the maximal in-sync set": {"term.go", "{t.state.InSync, t.joining, t.nearing}", "{t.state.InSync, t.nearing}"},
		"the truncation":          {"serve.go", "case epoch != f.LastEpoch || end < f.LogEnd:", "case epoch < -1:"},
		"the minimum":             {"term.go", "if t.ended || !t.state.CanCommit() {", "if t.ended {"},
		"the epoch of a restart":  {"state.go", "	return s.ledBy(s.Leader)\n}", "	if s.Leader == id {\n		return s.ledBy(id)\n	}\n	return s\n}"},
		"the followers' starts":   {"leader.go", "l.term.awaitStart(ctx, start)", "l.term.awaitStart(ctx, 0*start)"},
	} {
		t.Run(name, func(t *testing.T) {
			source, err := os.ReadFile(m.file)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), m.from), "the safeguard is no longer where this test removes it")
			if !*mutate {
				t.Skip("needs -mutate")
			}
			mutant, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), m.from, m.to, 1)), 0o644))
			replacements, err := json.Marshal(map[string]map[string]string{"Replace": {m.file: mutant}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replacements, 0o644))

			out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "-run", "TestNoAcknowledged", ".", "-histories", "20000").CombinedOutput()
			require.Contains(t, string(out), "--- FAIL: TestNoAcknowledged")
			verdict, _, _ := strings.Cut(string(out), "\n        sync ")
			t.Logf("%.900s", verdict)
		})
	}
}
