package log_test

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

var volumeHistories = flag.Int("volume-histories", 4, "histories for each kind of log in TestLogInVolumeAgreesWithLogAlone")

// A moment is all that a log shows after a step, beyond what the model checks.
type moment struct {
	Offsets  log.Offsets
	Segments map[string]string
}

func TestLogInVolumeAgreesWithLogAlone(t *testing.T) {
	var total log.VolumeStats
	for _, mode := range []log.Mode{log.Standalone, log.Replicated} {
		for _, policy := range []string{"plain", "compacted", "tiered"} {
			for seed := range *volumeHistories {
				t.Run(fmt.Sprintf("%s/replicated=%t/%d", policy, mode == log.Replicated, seed), func(t *testing.T) {
					// The same bytes give the same draws, and so the same history, to both.
					draws := make([]byte, 1<<20)
					must(rand.NewChaCha8(sha256.Sum256([]byte(t.Name()))).Read(draws))
					var alone, inVolume []moment
					rapid.MakeFuzz(func(t *rapid.T) { alone = newMachine(t, mode, policy, false).runRecording(t) })(t, draws)
					rapid.MakeFuzz(func(t *rapid.T) {
						m := newMachine(t, mode, policy, true)
						inVolume = m.runRecording(t)
						stats := m.volume.Stats()
						total.Entries += stats.Entries
						total.Parkings += stats.Parkings
						total.Checkpoints += stats.Checkpoints
						require.NoError(t, m.volume.Close())
						require.Empty(t, m.disk.Leaks())
					})(t, draws)
					for i := range min(len(alone), len(inVolume)) {
						require.Equal(t, alone[i], inVolume[i], "after step %d", i)
					}
					require.Len(t, inVolume, len(alone))
				})
			}
		}
	}
	require.Positive(t, min(total.Entries, total.Parkings, total.Checkpoints), "%+v", total)
}

func (m *machine) runRecording(t *rapid.T) (moments []moment) {
	steps := m.steps()
	steps[""] = func(t *rapid.T) {
		m.checkStep(t)
		moments = append(moments, m.moment())
		// Parking seals, and so a log alone must not be left with that to do.
		m.disk.RunBackground()
		if parks := rapid.Bool().Draw(t, "park"); parks && m.volume != nil {
			fill(m.neighbour, m.neighbour.Offsets().LogEnd+1)
		}
	}
	t.Repeat(steps)
	m.checkAll(t)
	m.close(t)
	return append(moments, m.moment())
}

func (m *machine) moment() moment {
	now := moment{Offsets: m.writer.Offsets(), Segments: map[string]string{}}
	if m.opts.Sync == log.SyncNever { // parking syncs too
		now.Offsets.Durable = 0
	}
	for path, data := range m.disk.Files() {
		if strings.HasPrefix(m.disk.Path(path), m.dir+"/") && strings.HasSuffix(path, layout.Log) {
			if m.writer.Stats().Err == nil { // the space that is reserved differs
				data = bytes.TrimRight(data, "\x00")
			}
			now.Segments[path] = fmt.Sprintf("%x", data)
		}
	}
	return now
}

// joinVolume gives the machine the smallest volume, and a log there that parks its own.
func (m *machine) joinVolume() {
	m.volume = must(log.OpenVolume(m.disk.Path("v"), log.VolumeOptions{JournalBytes: 16 << 10, MaxAwake: 1}))
	m.neighbour = must(m.volume.Open("neighbour-0", log.Options{}))
}
