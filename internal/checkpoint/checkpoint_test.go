package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
)

func TestLookupFindsOnlyItsOwnPartition(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(root, "hw"), []byte("0\n2\nmy-topic 10 7\nmy-topic 1 5\n"), 0o600))
	for name, want := range map[string]int64{"my-topic-1": 5, "my-topic-10": 7, "my-topic-0": -1, "my-topic": -1} {
		offset, listed, err := Lookup(vfs.At(filepath.Join(root, name)), "hw")
		require.NoError(t, err)
		require.Equal(t, want >= 0, listed, name)
		require.Equal(t, max(want, 0), offset, name)
	}
}

func TestLookupRefusesAnEmptyOrMiscountedFile(t *testing.T) {
	for _, contents := range []string{"", "0\n2\nt 0 1\n", "0\n1\nt 0 x\n"} {
		root := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(root, "hw"), []byte(contents), 0o600))
		_, _, err := Lookup(vfs.At(filepath.Join(root, "t-0")), "hw")
		require.ErrorIs(t, err, ErrMalformed, "%q", contents)
	}
}

func TestConcurrentSetsLoseNoEntry(t *testing.T) {
	root := t.TempDir()
	partition := func(i int64) vfs.Dir { return vfs.At(filepath.Join(root, fmt.Sprint("t-", i))) }
	var writers sync.WaitGroup
	for i := range int64(8) {
		writers.Go(func() {
			assert.NoError(t, Set(partition(i), "starts", 1))
			assert.NoError(t, Set(partition(i), "starts", 100+i))
		})
	}
	writers.Wait()
	for i := range int64(8) {
		offset, _, err := Lookup(partition(i), "starts")
		require.NoError(t, err)
		require.Equal(t, 100+i, offset)
	}
}

func TestTopicIDHasKafkasSpelling(t *testing.T) {
	require.Equal(t, "version: 0\ntopic_id: -wAAAAAAAAAAAAAAAAAAAQ", string(FormatTopicID([16]byte{0: 0xfb, 15: 1})))
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("0\n1\nt 0 1\n"))
	f.Add(FormatTopicID([16]byte{1}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := Parse(data); err == nil {
			again, err := Parse(Format(entries))
			require.NoError(t, err)
			require.Len(t, again, len(entries))
		}
		if id, err := ParseTopicID(data); err == nil {
			again, err := ParseTopicID(FormatTopicID(id))
			require.NoError(t, err)
			require.Equal(t, id, again)
		}
	})
}
