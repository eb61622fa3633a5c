package raftstore_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log/raftstore"
)

// state is what a store holds.
type state struct {
	entries []*raft.Log
	term    uint64
}

var termKey = []byte("CurrentTerm")

func stateOf(t *testing.T, s *raftstore.Store) state {
	term, err := s.GetUint64(termKey)
	require.NoError(t, err)
	return state{readAll(t, s), term}
}

// A change is one call, with the state that it leads to.
type change struct {
	name  string
	call  func(*raftstore.Store) error
	after state
}

func randomChange(random *rand.Rand, now state) change {
	deletion := func(from, to int) change {
		first, last := now.entries[from].Index, now.entries[to].Index
		return change{
			fmt.Sprintf("delete %d to %d", first, last), func(s *raftstore.Store) error { return s.DeleteRange(first, last) },
			state{slices.Delete(slices.Clone(now.entries), from, to+1), now.term},
		}
	}
	n := len(now.entries)
	switch kind := random.IntN(10); {
	case kind < 2:
		return change{"vote", func(s *raftstore.Store) error { return s.SetUint64(termKey, now.term+1) }, state{now.entries, now.term + 1}}
	case kind < 4 && n > 0:
		return deletion(random.IntN(n), n-1)
	case kind < 5 && n > 0:
		return deletion(0, random.IntN(n))
	case kind < 6 && n > 0:
		return deletion(0, n-1)
	}
	first := 1 + random.Uint64N(40)
	if n > 0 {
		first = now.entries[n-1].Index + 1
	}
	added := makeEntries(first, 1+random.IntN(12), random.Uint64())
	return change{
		fmt.Sprintf("store %d from %d", len(added), first), func(s *raftstore.Store) error { return s.StoreLogs(added) },
		state{slices.Concat(now.entries, added), now.term},
	}
}

// requireBetween allows the state before or after a change, or entries that are a
// prefix of the longer and have all of the shorter.
func requireBetween(t *testing.T, before, after, found state, context string) {
	require.Contains(t, []uint64{before.term, after.term}, found.term, context)
	shorter, longer := before.entries, after.entries
	if len(shorter) > len(longer) {
		shorter, longer = longer, shorter
	}
	want, n := shorter, len(found.entries)
	if len(shorter) < n && n <= len(longer) {
		want = longer[:n]
	}
	require.Equal(t, want, found.entries, context)
	require.Subset(t, found.entries, shorter, context)
}

// recoverFrom returns what a disk holds, and checks that the store goes on from there.
func recoverFrom(t *testing.T, disk *simfs.FS, context string) state {
	defer disk.Mount()()
	s, err := raftstore.Open(disk.Path("node"), small)
	require.NoError(t, err, context)
	return resume(t, s, context)
}

// resume returns what a store holds, adds to that, and closes it.
func resume(t *testing.T, s *raftstore.Store, context string) state {
	found, next := stateOf(t, s), uint64(100)
	if n := len(found.entries); n > 0 {
		next = found.entries[n-1].Index + 1
	}
	require.NoError(t, s.StoreLogs(makeEntries(next, 1, 1)), context)
	require.NoError(t, s.Close(), context)
	return found
}

func TestPowerLossAtAnyStepKeepsWhatRaftCountsOn(t *testing.T) {
	for seed := range uint64(4) {
		random, disk := rand.New(rand.NewPCG(seed, 0)), newDisk(t)
		crashes := make(map[simfs.Step]*simfs.FS)
		disk.BeforeStep(func(step simfs.Step) {
			luck := [...]uint64{simfs.LoseAll, simfs.KeepAll, random.Uint64(), random.Uint64()}
			crashes[step] = disk.Crash(luck[seed%4])
		})
		now := state{entries: []*raft.Log{}}
		check := func(c change) {
			for step, crashed := range crashes {
				context := fmt.Sprintf("seed %d, %s, before %v", seed, c.name, step)
				requireBetween(t, now, c.after, recoverFrom(t, crashed, context), context)
			}
			clear(crashes)
			context := fmt.Sprintf("seed %d, after %s", seed, c.name)
			require.Equal(t, c.after, recoverFrom(t, disk.Crash(simfs.LoseAll), context), context)
			now = c.after
		}
		s := open(t, disk.Path("node"), small)
		check(change{name: "open", after: now})
		for range 20 {
			c := randomChange(random, now)
			require.NoError(t, c.call(s), c.name)
			if random.IntN(2) == 0 {
				disk.RunBackground()
			}
			require.Equal(t, c.after, stateOf(t, s), c.name)
			check(c)
		}
		disk.BeforeStep(nil)
	}
}
