package txn_test

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// An entry is an id, epoch, last sequence, last offset, offset delta, timestamp,
// coordinator epoch and the open transaction's first offset.
const (
	openEntry       = "0000000000000007 0003 0000002a 0000000000000066 00000002 00000000000003e8 ffffffff 0000000000000064"
	markerOnlyEntry = "0000000000000009 0001 ffffffff ffffffffffffffff 00000000 00000000000007d0 00000005 ffffffffffffffff"
	goldenSnapshot  = "0001 00f87cc6 00000002" + openEntry + markerOnlyEntry
)

var openBatch = data{id: 7, epoch: 3, sequence: 40, count: 3, timestamp: 1000, transactional: true}

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// sealed puts a version and the right CRC before a count and entries.
func sealed(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0, 1}, crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))), body...)
}

func TestSnapshotIsKafkasBytes(t *testing.T) {
	var s txn.State
	require.Equal(t, unhex("0001 48674bc7 00000000"), s.AppendSnapshot(nil))
	s.Apply(markerAt(record.Marker{ProducerID: 9, ProducerEpoch: 1, CoordinatorEpoch: 5}, 99, 2000))
	s.Apply(openBatch.at(100))
	require.Equal(t, unhex("ff"+goldenSnapshot), s.AppendSnapshot([]byte{0xff}))
}

func TestSnapshotRestoresProducersAndTheirLastBatch(t *testing.T) {
	s, err := txn.ParseSnapshot(sealed(unhex("00000002" + markerOnlyEntry + openEntry)))
	require.NoError(t, err)
	require.Equal(t, []txn.Producer{
		{ID: 7, Epoch: 3, LastSequence: 42, LastOffset: 102, LastTimestamp: 1000, CoordinatorEpoch: -1, TxnFirstOffset: 100},
		{ID: 9, Epoch: 1, LastSequence: -1, LastOffset: -1, LastTimestamp: 2000, CoordinatorEpoch: 5, TxnFirstOffset: -1},
	}, s.Producers())
	require.Equal(t, int64(100), orNone(s.FirstUnstable()))

	d, _, err := s.Check(openBatch.at(0))
	require.NoError(t, err)
	require.Equal(t, txn.Duplicate{FirstOffset: 100, LastOffset: 102, Timestamp: 1000}, d)
}

func TestSnapshotKeepsALocalProducerOnlyWhileItsTransactionIsOpen(t *testing.T) {
	s, err := txn.ParseSnapshot(sealed(unhex("00000002 4" + openEntry[1:] + "4" + markerOnlyEntry[1:])))
	require.NoError(t, err)
	require.Equal(t, []int64{txn.FirstLocalID + 7}, producerIDs(s))
}

func TestDamagedSnapshotIsCorrupt(t *testing.T) {
	golden := unhex(goldenSnapshot)
	damaged := [][]byte{
		sealed(unhex("7fffffff" + openEntry)),
		sealed(unhex("ffffffff" + openEntry)),
		sealed(unhex("00000001" + openEntry + "00")),
		sealed(unhex("00000002" + openEntry + openEntry)),
		sealed(unhex("00000001 f" + openEntry[1:])),
	}
	for at := range golden {
		flipped := slices.Clone(golden)
		flipped[at] ^= 1
		damaged = append(damaged, flipped, golden[:at])
	}
	for _, snapshot := range damaged {
		_, err := txn.ParseSnapshot(snapshot)
		require.ErrorIs(t, err, txn.ErrCorruptSnapshot, "%x", snapshot)
	}
}

// FuzzSnapshot seals its input, to get past the CRC.
func FuzzSnapshot(f *testing.F) {
	f.Add(unhex(goldenSnapshot)[6:])
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := txn.ParseSnapshot(sealed(body))
		if err != nil {
			require.ErrorIs(t, err, txn.ErrCorruptSnapshot)
			return
		}
		again, err := txn.ParseSnapshot(s.AppendSnapshot(nil))
		require.NoError(t, err)
		require.Equal(t, s.Producers(), again.Producers())

		for _, p := range s.Producers() {
			_, aborted := s.Apply(markerAt(abort(p.ID), 0, 0))
			require.Equal(t, p.TxnFirstOffset >= 0, aborted)
		}
		s.Advance(1)
		require.Equal(t, int64(-1), orNone(s.FirstUnstable()))
	})
}
