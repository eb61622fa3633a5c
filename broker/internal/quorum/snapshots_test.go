package quorum

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// firstSnapshot follows the checksum in a file of version 1.
const firstSnapshot = "\x00\x00\x00\x01" +
	`{"index":7,"term":2,"members":[{"id":"1","voter":true},{"id":"4","voter":false}],"members_index":3}` + "\nstate\n7"

var snapshotMembers = raft.Configuration{Servers: []raft.Server{{ID: "1", Address: "1"}, {ID: "4", Address: "4", Suffrage: raft.Nonvoter}}}

func checksummed(body string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, crc32.Checksum([]byte(body), castagnoli)), body...)
}

func snapshotsOn(t *testing.T, disk *simfs.FS) *snapshotStore {
	t.Cleanup(disk.Mount())
	s, err := openSnapshots(disk.Path("raft"))
	require.NoError(t, err)
	return s
}

func takeSnapshot(t *testing.T, s *snapshotStore, index uint64) (id string) {
	sink, err := s.Create(1, index, 2, snapshotMembers, 3, nil)
	require.NoError(t, err)
	fmt.Fprint(sink, "state\n", index)
	require.NoError(t, sink.Close())
	require.NoError(t, sink.Close())
	return sink.ID()
}

func newestSnapshot(t *testing.T, s *snapshotStore) uint64 {
	listed, err := s.List()
	require.NoError(t, err)
	meta, stored, err := s.Open(listed[0].ID)
	require.NoError(t, err)
	state, _ := io.ReadAll(stored)
	require.Equal(t, fmt.Sprint("state\n", meta.Index), string(state))
	require.Equal(t, &raft.SnapshotMeta{
		Version: 1, ID: listed[0].ID, Index: meta.Index, Term: 2, Configuration: snapshotMembers, ConfigurationIndex: 3, Size: int64(len(state)),
	}, meta)
	return meta.Index
}

func TestASnapshotIsAtomicAcrossPowerLoss(t *testing.T) {
	disk := simfs.New(1)
	s := snapshotsOn(t, disk)
	takeSnapshot(t, s, 5)
	takeSnapshot(t, s, 6)
	var crashed []*simfs.FS
	disk.BeforeStep(func(step simfs.Step) {
		crashed = append(crashed, disk.Clone(), disk.Crash(simfs.LoseAll), disk.Crash(uint64(step.Number)))
	})
	takeSnapshot(t, s, 7)
	disk.BeforeStep(nil)
	for _, image := range crashed {
		recovered := snapshotsOn(t, image)
		require.Contains(t, []uint64{6, 7}, newestSnapshot(t, recovered))
		takeSnapshot(t, recovered, 8)
		require.Len(t, image.Files(), snapshotsKept)
	}
	require.EqualValues(t, 7, newestSnapshot(t, snapshotsOn(t, disk.Crash(simfs.LoseAll))))
}

func TestOnlyAWholeAndLaterSnapshotBecomesTheNewest(t *testing.T) {
	s := snapshotsOn(t, simfs.New(1))
	require.NoError(t, s.dir.WriteFile("notes.image", nil))
	takeSnapshot(t, s, 9)
	takeSnapshot(t, s, 10)
	_, _, err := s.Open(takeSnapshot(t, s, 3))
	require.NoError(t, err)
	cancelled, err := s.Create(1, 11, 2, snapshotMembers, 3, nil)
	require.NoError(t, err)
	require.NoError(t, cancelled.Cancel())
	require.NoError(t, cancelled.Close())
	require.EqualValues(t, 10, newestSnapshot(t, s))
}

func TestADamagedOrNewerSnapshotIsRefused(t *testing.T) {
	s := snapshotsOn(t, simfs.New(1))
	takeSnapshot(t, s, 6)
	name := takeSnapshot(t, s, 7)
	sound, err := s.dir.ReadFile(name)
	require.NoError(t, err)
	require.Equal(t, checksummed(firstSnapshot), sound)
	refuses := func(data []byte, want error) {
		require.NoError(t, s.dir.Replace(name, data))
		_, err := s.List()
		require.ErrorIs(t, err, want)
		require.ErrorContains(t, err, name)
	}
	for i := range sound {
		flipped := slices.Clone(sound)
		flipped[i] ^= 4
		refuses(flipped, log.ErrCorrupt)
		refuses(sound[:i], log.ErrCorrupt)
	}
	refuses(checksummed("\x00\x00\x00\x02"), log.ErrNewerFormat)
}

func FuzzSnapshotFile(f *testing.F) {
	f.Add(firstSnapshot)
	f.Fuzz(func(t *testing.T, body string) {
		if meta, state, err := decodeSnapshot(checksummed(body)); err == nil {
			require.EqualValues(t, len(state), meta.Size)
		}
	})
}
