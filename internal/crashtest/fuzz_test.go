package crashtest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// FuzzOperations takes an action for each byte, and crashes at some of the steps.
func FuzzOperations(f *testing.F) {
	for i := range profiles {
		f.Add(uint8(i), uint64(i), []byte{0, 2, 4, 10, 6, 14, 11, 17, 21, 13})
	}
	f.Fuzz(func(t *testing.T, which uint8, seed uint64, choices []byte) {
		const maxActions = 48
		profile := &profiles[int(which)%len(profiles)]
		e := newExplorer(profile, seed)
		e.stepsPerCrash, e.followEvery = 50, 0
		var actions []action
		for _, choice := range choices[:min(len(choices), maxActions)] {
			actions = append(actions, profile.actions[int(choice)%len(profile.actions)])
		}
		require.NoError(t, e.explore(simfs.New(seed), newLegacy(), 0, script(actions...)))
	})
}

// A mangling is six bytes: what to do, to which file, where (two), and with what (two).
const manglingSize = 6

func (s *specimen) mangle(edits []byte) (blemishes []blemish) {
	names, files := s.names(), map[string][]byte{}
	for _, name := range names {
		files[name] = slices.Clone(s.files[name])
	}
	for ; len(edits) >= manglingSize; edits = edits[manglingSize:] {
		name := names[int(edits[1])%len(names)]
		data, other := files[name], files[names[int(edits[4])%len(names)]]
		at := (int(edits[2])<<8 | int(edits[3])) % (len(data) + 1)
		switch edits[0] % 7 {
		case 0:
			copy(data[at:], edits[4:5])
		case 1:
			clear(data[at:min(at+4*int(edits[5]), len(data))])
		case 2:
			data = data[:at]
		case 3:
			data = nil
		case 4:
			data = slices.Clone(other)
		case 5:
			data = slices.Concat(data[:at], other[:min(4*int(edits[5]), len(other))], data[at:])
		case 6:
			name = name[:len(name)-len(".log")] + [...]string{".log", ".log.swap", ".log.cleaned", "0.log", ".snapshot"}[edits[5]%5]
			data = slices.Clone(other)
		}
		files[name] = data
		blemishes = append(blemishes, blemish{name: name, contents: slices.Clone(data)})
	}
	return blemishes
}

// FuzzMangledDirectory may get any error, but no panic, hang or leak, and no
// record that was never written. What Repair accepts, it must leave whole.
func FuzzMangledDirectory(f *testing.F) {
	specimens := make([]*specimen, len(recipes))
	for i := range recipes {
		specimens[i] = newSpecimen(f, &recipes[i])
		random := rand.NewChaCha8([32]byte{byte(i)})
		for n := range share(8, 600) {
			edits := make([]byte, (1+n%6)*manglingSize)
			_, _ = random.Read(edits) // it cannot fail
			f.Add(uint8(i), edits)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, edits []byte) {
		const maxManglings = 8
		s := specimens[int(which)%len(specimens)]
		disk := s.blemished(t, s.mangle(edits[:min(len(edits), maxManglings*manglingSize)])...)
		for _, options := range []log.Options{{ReadOnly: true}, {Compaction: compaction}} {
			s.useIfItOpens(t, mounted(t, disk.Clone()), options)
		}
		if _, err := repair(disk, log.Options{}); !errors.Is(err, log.ErrNotLog) {
			require.NoError(t, err)
			require.NoError(t, checkWhole(disk))
			require.True(t, s.useIfItOpens(t, disk, log.Options{}))
		}
		require.Empty(t, disk.Leaks())
	})
}

func (s *specimen) useIfItOpens(t *testing.T, disk *simfs.FS, options log.Options) bool {
	l, err := open(disk, options)
	if err == nil {
		s.ask(l)
		entries, _ := read(l, log.Earliest, log.ReadReplica)
		for _, e := range entries {
			require.True(t, slices.ContainsFunc(s.written, func(b batch) bool {
				return slices.ContainsFunc(b.entries, func(w entry) bool { return w.key == e.key && w.value == e.value })
			}), "record %v was never written", e)
		}
		_, _ = l.Clean(context.Background())
		_ = l.TruncateTo(l.Offsets().LogEnd / 2)
		disk.RunBackground()
		_ = l.Close()
	}
	require.Empty(t, disk.Leaks())
	return err == nil
}
