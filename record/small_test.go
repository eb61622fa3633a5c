package record

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireSameRecord reads one record from body by both paths.
func requireSameRecord(t *testing.T, body []byte) {
	small := Decoder{records: body, left: 1, count: 1, baseOffset: 10, baseTimestamp: 1000, ownTime: -1}
	general := small
	require.Equal(t, general.nextAny(), small.Next(), "%x", body)
	require.Equal(t, general, small, "%x", body)
}

func TestSmallRecordsAreTheSameByEitherPath(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	nearEdge := func() int64 { return []int64{0, 0, 60, 64, 8180, 8192}[random.IntN(6)] + random.Int64N(8) - 4 }
	field := func() []byte {
		if n := nearEdge(); n >= 0 {
			return bytes.Repeat([]byte{0xaa}, int(n))
		}
		return nil
	}
	small := 0
	for range 5000 {
		r, timestamp, offset := Record{Key: field(), Value: field()}, nearEdge()*(1-2*random.Int64N(2)), nearEdge()
		size := leadSize(timestamp, offset) + fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + 1
		want := make([]byte, int64(varintSize(size))+size)
		putRecord(want, 0, size, timestamp, offset, r.Key, r.Value)

		got := bytes.Repeat([]byte{0xff}, len(want)+random.IntN(smallOverhead))
		if end := putSmall(got, 0, timestamp, offset, &r); end > 0 {
			small++
			require.Equal(t, want, got[:end])
			require.Empty(t, bytes.Trim(got[end:], "\xff"))
		}
		requireSameRecord(t, want)
		want[random.IntN(min(len(want), smallOverhead))] ^= 1 << random.IntN(8)
		requireSameRecord(t, want)
	}
	require.Greater(t, small, 1000)
}

func FuzzSmallRecord(f *testing.F) {
	f.Add([]byte("\x14\x00\x02\x04\x02k\x06abc\x00"))
	f.Fuzz(requireSameRecord)
}
