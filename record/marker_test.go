package record_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

func TestMarkersAreKafkasBytes(t *testing.T) {
	for commit, c := range map[bool]struct{ crc, kind string }{false: {"f38b91a8", "0000"}, true: {"07b547e0", "0001"}} {
		golden := unhex(
			"0000000000000000 00000042 ffffffff 02", c.crc, "0030 00000000 00000000000003e8 00000000000003e8",
			"0000000000000007 0003 ffffffff 00000001",
			"20 00 00 00 08 0000", c.kind, "0c 0000 00000009 00",
		)
		want := record.Marker{ProducerID: 7, ProducerEpoch: 3, CoordinatorEpoch: 9, Commit: commit}
		dirty := bytes.Repeat([]byte{0xa5}, 100)
		require.Equal(t, append([]byte{0xa5}, golden...), record.AppendMarker(dirty[:1], want, 1000))

		got, ok, err := record.Batch(golden).Marker()
		require.NoError(t, err)
		require.True(t, ok)
		require.Equal(t, want, got)
	}
}

func TestMarkerIsFoundOnlyWhereThereIsOne(t *testing.T) {
	data := func(key, value string) record.Batch {
		return encode(t, goldenEncoding(record.None), record.Record{Key: unhex(key), Value: unhex(value)})
	}
	control := func(b record.Batch) record.Batch { return patch(b, flagsAt, "30") }
	for name, c := range map[string]struct {
		batch record.Batch
		ok    bool
		err   error
	}{
		"later version":          {batch: control(data("0001 0001 ff", "0002 00000009 ff")), ok: true},
		"data that looks alike":  {batch: data("0000 0001", "0000 00000009")},
		"KRaft's leader change":  {batch: control(data("0000 0002", ""))},
		"emptied by compaction":  {batch: control(forge(record.None, 0, nil))},
		"short key":              {batch: control(data("0000 00", "0000 00000009")), err: record.ErrInvalid},
		"short value":            {batch: control(data("0000 0001", "0000 000000")), err: record.ErrInvalid},
		"negative key version":   {batch: control(data("ffff 0001", "0000 00000009")), err: record.ErrInvalid},
		"negative value version": {batch: control(data("0000 0001", "ffff 00000009")), err: record.ErrInvalid},
		"missing record":         {batch: control(forge(record.None, 1, nil)), err: record.ErrInvalid},
		"header alone":           {batch: control(goldenBatch())[:record.HeaderSize], err: record.ErrIncomplete},
	} {
		_, ok, err := c.batch.Marker()
		require.ErrorIs(t, err, c.err, name)
		require.Equal(t, c.ok, ok, name)
	}
}
