package keyfile

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type memory []byte

func (m *memory) WriteAt(data []byte, position int64) (int, error) {
	*m = append(*m, make([]byte, max(int(position)+len(data)-len(*m), 0))...)
	return copy((*m)[position:], data), nil
}

func sample(n int) (entries []Entry) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range n {
		entries = append(entries, Entry{random.Uint64(), int64(i)})
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Hash, b.Hash) })
	return entries
}

func format(t testing.TB, entries []Entry, estimate int) (file memory) {
	w := NewWriter(&file, Header{To: 1, Nonce: 7}, int64(estimate))
	for _, e := range entries {
		w.Add(e)
	}
	_, err := w.Finish()
	require.NoError(t, err)
	return file
}

func open(data []byte) (*Table, error) {
	h, err := ParseHeader(data[:min(len(data), HeaderSize)], int64(len(data)))
	return NewTable(h), err
}

func readAll(table *Table, data []byte) (entries []Entry, err error) {
	r := table.Read(data)
	for r.Next() {
		entries = append(entries, r.Entry)
	}
	return entries, r.Err
}

func TestEveryEntryIsFoundHoweverWrongTheEstimate(t *testing.T) {
	for _, c := range [][2]int{{0, 0}, {1, 1}, {191, 191}, {600, 0}, {10, 30_000}, {30_000, 30_000}} {
		entries := sample(c[0])
		data := format(t, entries, c[1])
		table, err := open(data)
		require.NoError(t, err)
		for _, e := range entries {
			for hash, want := range map[uint64]int64{e.Hash: e.Offset, e.Hash + 1: -1} {
				offset, err := table.Find(data, hash)
				require.NoError(t, err)
				require.Equal(t, want, offset)
			}
		}
		read, err := readAll(table, data)
		require.NoError(t, err)
		require.Equal(t, entries, read)
	}
}

func TestNoFlippedBitChangesAnAnswer(t *testing.T) {
	entries := sample(200)
	data := format(t, entries, len(entries))
	for i := range data {
		data[i] ^= 1 << (i % 8)
		if table, err := open(data); err == nil {
			if read, err := readAll(table, data); err == nil {
				require.Equal(t, entries, read, "byte %d", i)
			}
		}
		data[i] ^= 1 << (i % 8)
	}
}

// The header is built from the input, since a fuzzer would not get past its checksum.
func FuzzKeys(f *testing.F) {
	f.Add(int64(5), int64(5), int64(3), []byte(format(f, sample(3), 3)), uint64(1))
	f.Fuzz(func(t *testing.T, homes, slots, entries int64, data []byte, hash uint64) {
		h := Header{To: 1, Nonce: 7, Homes: homes, Slots: slots, Entries: entries}
		forged := slices.Clone(data)
		copy(forged, h.Append(nil))
		for _, data := range [][]byte{data, forged} {
			table, err := open(data)
			if err != nil {
				continue
			}
			table.Touch(data, hash)
			offset, findErr := table.Find(data, hash)
			if read, err := readAll(table, data); err == nil && offset >= 0 {
				require.NoError(t, findErr)
				require.Contains(t, read, Entry{hash, offset})
			}
		}
	})
}
