package crashtest

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
)

// A volumeOutset is a disk as a host finds it, and what that will do.
type volumeOutset struct {
	estate
	plan    *plan
	disk    *simfs.FS
	seed    uint64
	actions []hostAction
	// lacksRecords says that a replay needs room for what the segments have lost.
	lacksRecords bool
}

func freshVolume(plan *plan, seed uint64, actions ...hostAction) volumeOutset {
	return volumeOutset{estate: newEstate(plan), plan: plan, disk: simfs.New(seed), seed: seed, actions: actions}
}

// ended returns the outset of a host that takes some actions on what this one leaves.
func (o volumeOutset) ended(t *testing.T, end ending, actions ...hostAction) volumeOutset {
	h := o.begin()
	defer h.stop()
	require.NoError(t, h.explain(h.take(o.actions...)))
	o.estate, o.disk, o.actions, o.lacksRecords = h.estate().after(end.String(), end.powerLost), end.of(h.disk), actions, end.powerLost
	return o
}

func (o volumeOutset) begin() *host { return newHost(o.plan, o.disk.Clone(), o.estate, o.seed) }

// randomActions are drawn from the plan's, once the volume is open.
func randomActions(n int) []hostAction {
	return append([]hostAction{(*host).openVolume}, slices.Repeat([]hostAction{(*host).act}, n)...)
}

// leaveWork leaves appends and a commit in the journal, and an orphan in a log.
func leaveWork(h *host) error {
	for _, p := range h.members {
		if err := h.actOn(p, appendLocal, roll, appendIdempotent); err != nil {
			return err
		}
	}
	return h.take(commitEverything, onLog(0, appendLocal))
}

// interruptedWork has a host do no more than recover what another has left. The seed picks how.
func interruptedWork(t *testing.T, plan *plan, seed uint64, powerLost bool) volumeOutset {
	ways := []hostAction{(*host).openAll, (*host).openLogs, inOrder((*host).openVolume, (*host).closeVolume)}
	before := freshVolume(plan, seed, append(randomActions(6), leaveWork)...)
	return before.ended(t, ending{powerLost, simfs.LoseAll}, ways[seed%uint64(len(ways))])
}
