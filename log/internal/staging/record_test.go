package staging

import (
	"encoding/binary"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/state"
)

// sampleFields are those of version 1, and never change.
const sampleFields = `{"source":{"id":7,"topic_id":"01","path":"/data/orders-0"},"source_truncations":2,"safe":90,"id":8,"truncations":1,` +
	`"cut":100,"end":101,"last_crc":5,"tail":{"base":80,"size":900},"bytes":4000,"cursors":3,` +
	`"switch":{"extend":{"base":80,"size":500},"drop":["00000000000000000000.log"]}}`

func framed(version uint16, fields []byte) []byte {
	rest := append(binary.BigEndian.AppendUint16(nil, version), fields...)
	return append(binary.BigEndian.AppendUint64(nil, xxhash.Sum64(rest)), rest...)
}

func TestARecordOfVersion1IsReadAndWritten(t *testing.T) {
	data := framed(1, []byte(sampleFields))
	r, err := parseRecord(data)
	require.NoError(t, err)
	require.Equal(t, &Record{
		Source: Origin{7, "01", "/data/orders-0"}, SourceTruncations: 2, Safe: 90, ID: 8, Truncations: 1, Cut: 100, End: 101, LastCRC: 5,
		Tail: Prefix{80, 900}, Bytes: 4000, Cursors: 3, Switch: SwitchPlan{Extend: Prefix{80, 500}, Drop: []string{layout.Name(0, layout.Log)}},
	}, r)
	require.Equal(t, data, r.Encode())

	for i := range data {
		data[i] ^= 1
		_, err := parseRecord(data)
		require.ErrorIs(t, err, errBadRecord, "byte %d", i)
		data[i] ^= 1
	}
	_, err = parseRecord(framed(2, []byte(sampleFields)))
	require.ErrorIs(t, err, state.ErrNewer)
}

// FuzzRecord gives its input a valid checksum. What parses must drop no file but a log's own.
func FuzzRecord(f *testing.F) {
	f.Add([]byte(sampleFields))
	f.Add([]byte(`{"switch":{"drop":["../strake-state"]}}`))
	f.Add([]byte(`{"switch":{"extend":{"size":-1}}}`))
	f.Fuzz(func(t *testing.T, fields []byte) {
		r, err := parseRecord(framed(1, fields))
		if err != nil {
			return
		}
		for _, name := range r.Switch.Drop {
			require.NotContains(t, name, "/")
		}
		require.GreaterOrEqual(t, r.Switch.Extend.Size, int64(0))
		again, err := parseRecord(r.Encode())
		require.NoError(t, err)
		require.Equal(t, r.Encode(), again.Encode())
	})
}
