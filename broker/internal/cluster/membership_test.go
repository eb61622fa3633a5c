package cluster

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

func sampleMembership(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/member-1.json")
	require.NoError(t, err)
	return data
}

func TestAMembershipOfVersionOneIsWrittenAsItIsRead(t *testing.T) {
	dir := t.TempDir()
	file := memberFile{dir: internalDir(dir)}
	require.NoError(t, file.dir.Make())
	require.NoError(t, file.dir.Replace(layout.MemberFile, sampleMembership(t)))
	stored, err := readMembership(dir)
	require.NoError(t, err)
	require.NoError(t, file.change(func(s *membership) { *s = *stored }))
	written, err := file.dir.ReadFile(layout.MemberFile)
	require.NoError(t, err)
	require.Equal(t, string(sampleMembership(t)), string(written))
}

func TestAMembershipThatIsLaterOrIncompleteIsRefused(t *testing.T) {
	_, err := decodeMembership(bytes.Replace(sampleMembership(t), []byte(`"version": 1`), []byte(`"version": 2`), 1))
	require.ErrorIs(t, err, log.ErrNewerFormat)
	for _, field := range []string{"version", "directory", "run", "nonce", "listen", "nodes"} {
		_, err := decodeMembership(bytes.Replace(sampleMembership(t), []byte(`"`+field+`"`), []byte(`"other"`), 1))
		require.Error(t, err, field)
	}
}

func FuzzMembership(f *testing.F) {
	f.Add(sampleMembership(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		stored, err := decodeMembership(data)
		if err != nil {
			return
		}
		written, err := json.Marshal(stored)
		require.NoError(t, err)
		again, err := decodeMembership(written)
		require.NoError(t, err)
		require.Equal(t, stored.Self, again.Self)
		require.NotEqual(t, stored.Self.Nonce, stored.Self.NextRun().Nonce)
	})
}
