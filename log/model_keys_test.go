package log_test

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// modelKeys ends with two that have one hash.
var modelKeys = []string{"a", "b", "c", "", twinKey(1), twinKey(2)}

// twinKey returns 16 bytes whose second half undoes what the first has done to xxhash's state.
func twinKey(first uint64) string {
	const prime1, prime2, prime4, prime5 = 11400714785074694791, 14029467366897019727, 9650029242287828579, 2870177450012600261
	divide := func(n, odd uint64) uint64 { // modulo 2⁶⁴, by Newton's method
		inverse := odd
		for range 5 {
			inverse *= 2 - odd*inverse
		}
		return n * inverse
	}
	state := bits.RotateLeft64((prime5+16)^bits.RotateLeft64(first*prime2, 31)*prime1, 27)*prime1 + prime4
	second := divide(bits.RotateLeft64(divide(state, prime1), -31), prime2)
	return string(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, first), second))
}

func TestTheModelHasKeysThatCollide(t *testing.T) {
	require.NotEqual(t, twinKey(1), twinKey(2))
	require.Equal(t, xxhash.Sum64String(twinKey(1)), xxhash.Sum64String(twinKey(2)))
}

// newest returns a key's last committed record in the batches below an offset, or nil. A
// transaction is undecided until its marker is below the high watermark.
func (m *model) newest(key []byte, below int64) (newest *record.Record, undecided bool) {
	transactions := m.transactions()
	for _, e := range m.batches(m.start, below) {
		for i, r := range e.records {
			switch t := transactions[e]; {
			case e.marker != nil || r.Key == nil || !bytes.Equal(r.Key, key) || r.Offset < m.start:
			case t != nil && t.marker >= m.highWatermark:
				undecided = true
			case t == nil || !t.aborted:
				newest = &e.records[i]
			}
		}
	}
	return newest, undecided
}

func (m *machine) checkLookups(t *rapid.T, l *log.Log) {
	for _, key := range append(slices.Clip(modelKeys), "never written") {
		got, err := l.Lookup(t.Context(), []byte(key))
		switch want, _ := m.newest([]byte(key), m.highWatermark); {
		case !l.Options().KeyIndex:
			require.ErrorIs(t, err, log.ErrInvalidOptions)
		case want == nil:
			require.ErrorIs(t, err, log.ErrNoRecord, "%q is at %d", key, got.Offset)
		default:
			require.NoError(t, err, "%q is at %d", key, want.Offset)
			require.Equal(t, *want, got)
		}
	}
}

func (m *machine) lookUp(t *rapid.T) {
	m.checkLookups(t, []*log.Log{m.writer, m.observer}[pick(t, "read-only", 0, 0, 1)])
}

func (m *machine) appendIf(t *rapid.T) {
	key, records := []byte(pick(t, "key", modelKeys...)), m.drawRecords(t)
	records[len(records)-1].Key = key
	offsetOf := func(r *record.Record, _ bool) int64 {
		if r == nil {
			return log.Absent
		}
		return r.Offset
	}
	newest, undecided := m.newest(key, m.end)
	right := offsetOf(newest, undecided)
	expected := pick(t, "expected", right, right, right, offsetOf(m.newest(key, m.highWatermark)), offsetOf(m.newest(key, max(right, 0))), log.Absent)
	info, err := m.writer.AppendIf(t.Context(), key, expected, records...)
	switch {
	case !m.opts.KeyIndex:
		require.ErrorIs(t, err, log.ErrInvalidOptions)
	case undecided || expected != right:
		require.ErrorIs(t, err, log.ErrUnexpectedOffset)
	default:
		m.appended(t, &entry{written: encode(record.Encoding{Codec: m.opts.Compression}, records...), records: records}, info, err)
	}
}

// spoilKeyFile removes, shortens or changes a file of the index. Whoever has it mapped keeps the
// old bytes. The draws do not depend on the files, which differ from run to run.
func (m *machine) spoilKeyFile(t *rapid.T) {
	which, where := rapid.IntRange(0, 9).Draw(t, "file"), rapid.IntRange(0, 400).Draw(t, "position")
	how := pick(t, "harm", "flip", "flip from the end", "shorten", "remove")
	dir, names := vfs.At(m.dir), namesEnding(m.dir, layout.Keys)
	if len(names) == 0 {
		return
	}
	name := names[which%len(names)]
	data := must(dir.ReadFile(name))
	check(dir.Remove(name))
	switch {
	case how == "remove" || len(data) == 0:
		return
	case how == "shorten":
		data = data[:where%len(data)]
	case how == "flip":
		data[where%len(data)] ^= 1
	default:
		data[len(data)-1-where%len(data)] ^= 1
	}
	check(dir.WriteFile(name, data))
}
