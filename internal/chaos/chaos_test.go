//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

var (
	duration      = flag.Duration("duration", 0, "bring faults on real processes for this long, over all seeds")
	firstSeed     = flag.Uint64("seed", 1, "the first seed")
	seedCount     = flag.Int("seeds", 24, "how many seeds share the duration, each with a cluster of its own")
	parallelSeeds = flag.Int("parallel-seeds", 2, "how many of them run at a time")
	onlyFaults    = flag.String("faults", "", "use only the faults with these names, with commas between them")
	mutate        = flag.Bool("mutate", false, "build a broker that does not wait for its followers, and expect the checker to notice")
)

// A run is one seed's cluster, under its clients and its faults.
type run struct {
	*workload
	nemesis *nemesis
}

// startRun takes the number of nodes, the syncing and the volume from the seed in turn, so that any
// twelve seeds in a row have each kind of cluster.
func startRun(t *testing.T, binary string, seed uint64, faultNames []string) run {
	nodes, isSynced, hasVolume := 5-2*int(seed%2), seed%3 != 0, seed%12 < 8
	// Short timeouts let short faults have their effect, and small segments roll and are compacted.
	flags := []string{"--node-timeout=1500ms", "--replica-lag=2s", "--segment-bytes=16KiB", "--clean-interval=5s", "--volume=false"}
	if hasVolume {
		flags[len(flags)-1] = "--journal-bytes=1MiB"
	}
	if !isSynced {
		flags = append(flags, "--sync=never")
	}
	t.Logf("%d nodes with %s", nodes, flags[4:])
	c := startCluster(t, binary, nodes, flags...)
	return run{nemesis: newNemesis(c, seed, isSynced, faultNames), workload: startWorkload(c, seed)}
}

func (r run) suffer(ctx context.Context, length time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	r.nemesis.run(ctx)
}

// A tally counts things by name.
type tally map[string]int

func (t tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprint(name, ": ", t[name]))
	}
	return strings.Join(parts, ", ")
}

func (t tally) add(other tally) {
	for name, count := range other {
		t[name] += count
	}
}

func (t tally) sum() (sum int) {
	for _, count := range t {
		sum += count
	}
	return sum
}

func tallyOf(h *history) tally {
	work := tally{"records polled": len(h.polls)}
	counted := map[string]bool{"": true}
	for _, s := range h.sends {
		if s.outcome == done {
			work["records acknowledged"]++
		}
		if s.outcome == done && s.source != "" {
			work["records copied"]++
		}
		if !counted[s.transaction] {
			counted[s.transaction] = true
			work["transactions "+[...]string{unknown: "in doubt", done: "committed", failed: "aborted"}[s.outcome]]++
		}
	}
	for _, c := range h.commits {
		if c.outcome == done {
			work["offsets committed"]++
		}
	}
	return work
}

// runSeed returns what the clients and the nemesis have done.
func runSeed(ctx context.Context, t *testing.T, binary string, seed uint64, length time.Duration) (work, faults tally) {
	r := startRun(t, binary, seed, strings.FieldsFunc(*onlyFaults, func(c rune) bool { return c == ',' }))
	r.suffer(ctx, length)
	var meanwhile tally
	r.history.change(func() { meanwhile = tallyOf(r.history) })
	assert.NoError(t, r.catchUp(), "the clients do not catch up")
	if found := check(r.finish()); len(found) > 0 {
		t.Errorf("the checker has found:\n%v", found)
	}
	work, faults = tallyOf(r.history), r.nemesis.counts
	work["bytes compared"] = r.compareReplicas(allTopics...)
	r.compareCoordinators()
	t.Logf("%d faults; %v", faults.sum(), work)

	// What the clients do once the faults have ended proves little.
	for name, every := range map[string]time.Duration{
		"records acknowledged": time.Second / 10, "records polled": time.Second / 10, "records copied": time.Second,
		"transactions committed": 4 * time.Second, "offsets committed": 5 * time.Second,
	} {
		assert.Greater(t, meanwhile[name], int(length/every), "too few %s during the faults", name)
	}
	assert.Greater(t, faults.sum(), int(length/(20*time.Second)), "too few faults")
	return work, faults
}

func TestNothingIsLostUnderFaults(t *testing.T) {
	if *duration == 0 {
		t.Skip("needs -duration")
	}
	require.Positive(t, min(*seedCount, *parallelSeeds), "-seeds and -parallel-seeds")
	binary := build(t)
	// After Ctrl-C there are still file systems to unmount.
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt)
	defer stop()
	turns := (*seedCount + *parallelSeeds - 1) / *parallelSeeds
	var running errgroup.Group
	running.SetLimit(*parallelSeeds)
	var mu sync.Mutex
	passed, allWork, allFaults, began := 0, tally{}, tally{}, time.Now()
	for seed := *firstSeed; seed < *firstSeed+uint64(*seedCount); seed++ {
		running.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			var work, faults tally
			ok := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				work, faults = runSeed(ctx, t, binary, seed, *duration/time.Duration(turns))
			})
			mu.Lock()
			defer mu.Unlock()
			if ok {
				passed++
				allWork.add(work)
				allFaults.add(faults)
			}
			return nil
		})
	}
	assert.NoError(t, running.Wait())
	t.Logf("%d of %d seeds have passed in %v, with %d faults\n%v\n%v",
		passed, *seedCount, time.Since(began).Round(time.Second), allFaults.sum(), allFaults, allWork)
}

func TestTheCheckerNoticesABrokerThatDoesNotWaitForItsFollowers(t *testing.T) {
	const wait = "err == nil && p.needsCommit"
	file, err := filepath.Abs("../../log/replica/leader.go")
	require.NoError(t, err)
	source, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), wait), "the wait is no longer where this test removes it")
	if !*mutate {
		t.Skip("needs -mutate")
	}
	mutant, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), wait, wait+" && false", 1)), 0o644))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {file: mutant}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replacements, 0o644))

	r := startRun(t, build(t, "-overlay", overlay), 1, []string{"partition"})
	r.suffer(t.Context(), time.Minute)
	found := check(r.finish())
	t.Logf("after %d faults the checker has found:\n%v", tally(r.nemesis.counts).sum(), found)
	require.NotEmpty(t, found[lostWrite])
}
