package compact

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"
)

// footprint counts the memory that the map really holds.
func (m *KeyMap) footprint() int64 {
	size := int64(cap(m.slots)) * slotBytes
	for _, chunk := range m.chunks {
		size += int64(cap(chunk))
	}
	return size
}

func TestKeyMapAgreesWithAMapWhateverTheHash(t *testing.T) {
	for name, hash := range map[string]func([]byte) uint64{
		"xxhash":               xxhash.Sum64,
		"all in the last slot": func([]byte) uint64 { return 1<<64 - 1 },
		"by length":            func(key []byte) uint64 { return uint64(len(key)) << 32 },
	} {
		t.Run(name, func(t *testing.T) {
			keys := [][]byte{{}, {0}, {0, 0}}
			for i := range 300 {
				keys = append(keys, fmt.Append(nil, i))
			}
			for _, size := range []int{127, 128, chunkSize - 14, chunkSize - 13, chunkSize, 3 * chunkSize} {
				keys = append(keys, bytes.Repeat([]byte("k"), size))
			}
			m, want, random := NewKeyMap(1<<30), map[string]int64{}, rand.New(rand.NewPCG(1, 1))
			m.Hash = hash
			for offset := range int64(3000) {
				key := keys[random.IntN(len(keys))]
				got, found := m.Get(key)
				previous, known := want[string(key)]
				require.Equal(t, known, found)
				require.Equal(t, previous, got)

				reused := bytes.Clone(key)
				require.True(t, m.Put(reused, offset<<32))
				clear(reused)
				want[string(key)] = offset << 32
			}
		})
	}
}

func TestFullKeyMapStaysWithinItsLimitAndKeepsItsKeys(t *testing.T) {
	for _, limit := range []int64{1000, 100_000, 1 << 20} {
		for _, keySize := range []int{8, 16, 100} {
			m, n := NewKeyMap(limit), int64(0)
			key := func(n int64) []byte { return fmt.Appendf(nil, "%0*d", keySize, n) }
			for m.Put(key(n), n) {
				n++
			}
			require.LessOrEqual(t, m.footprint(), limit)
			require.Greater(t, 3*n*int64(keySize+16), limit, "most of the memory holds no key")
			_, found := m.Get(key(n))
			require.False(t, found)
			for i := range n {
				if offset, _ := m.Get(key(i)); offset != i || !m.Put(key(i), n) {
					t.Fatalf("key %d of %d has offset %d, or takes no other", i, n, offset)
				}
			}
		}
	}
}

func TestFirstKeyAlwaysFits(t *testing.T) {
	m := NewKeyMap(1)
	require.True(t, m.Put(make([]byte, 1<<20), 5))
	require.False(t, m.Put([]byte("second"), 6))
}
