package simfs_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
)

const sector = simfs.SectorSize

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func root(sim *simfs.FS) vfs.Dir { return vfs.Dir{FS: sim, Path: sim.Root()} }

// sectors fills one sector with each letter.
func sectors(letters string) []byte {
	var data []byte
	for _, letter := range letters {
		data = append(data, strings.Repeat(string(letter), sector)...)
	}
	return data
}

// letters undoes sectors, with . for zeros and ? for a mixture.
func letters(data []byte) string {
	var text []byte
	for chunk := range slices.Chunk(data, sector) {
		switch {
		case slices.Min(chunk) != slices.Max(chunk):
			text = append(text, '?')
		case chunk[0] == 0:
			text = append(text, '.')
		default:
			text = append(text, chunk[0])
		}
	}
	return string(text)
}

// withFile returns a file system whose one file, f, is durable and open.
func withFile(t testing.TB, contents string) (*simfs.FS, vfs.File) {
	t.Helper()
	sim := simfs.New(1)
	require.NoError(t, root(sim).Replace("f", sectors(contents)))
	return sim, must(root(sim).Open("f", vfs.Write))
}

func write(file vfs.File, index int64, contents string) {
	must(file.WriteAt(sectors(contents), index*sector))
}

// state describes the live files, as in "f=ab g=.".
func state(sim *simfs.FS) string {
	var files []string
	for name, data := range sim.Files() {
		files = append(files, name+"="+letters(data))
	}
	slices.Sort(files)
	return strings.Join(files, " ")
}

// requireOutcomes checks that a crash can leave each of these states and no other.
func requireOutcomes(t *testing.T, sim *simfs.FS, want ...string) {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(1000) {
		seen[state(sim.Crash(seed))] = true
	}
	require.ElementsMatch(t, want, slices.Collect(maps.Keys(seen)), "after\n%v", sim.Trace())
}
