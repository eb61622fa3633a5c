package record_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

func TestValidateSurveysTheRecordsAndNotTheHeader(t *testing.T) {
	eachCodec(t, func(t *testing.T, c record.Codec) {
		b := encode(t, goldenEncoding(c), goldenRecords()...)
		b.SetLogAppendTime(5)
		var d record.Decoder
		s, err := d.Validate(b)
		require.NoError(t, err)
		require.Equal(t, record.Survey{MinTimestamp: 999, MaxTimestamp: 1300, Keyless: true}, s)
		require.Nil(t, d.Next())
	})
}

func TestSurveySkipsMissingTimestampsAndAcceptsEmptyKeys(t *testing.T) {
	at := func(ms int64) record.Record { return record.Record{Timestamp: time.UnixMilli(ms), Key: []byte{}} }
	var d record.Decoder
	s, err := d.Validate(encode(t, record.Encoding{}, at(-1), at(7), at(-1), at(0)))
	require.NoError(t, err)
	require.Equal(t, record.Survey{MinTimestamp: 0, MaxTimestamp: 7}, s)

	s, err = d.Validate(encode(t, record.Encoding{}, at(-1)))
	require.NoError(t, err)
	require.Equal(t, record.Survey{MinTimestamp: -1, MaxTimestamp: -1}, s)
}

func TestValidateRefusesWhatALeaderMust(t *testing.T) {
	golden := goldenBatch()
	for reason, b := range map[string]record.Batch{
		"magic 1":                            message(1, 0, 0, 0, nil),
		"base offset is 1":                   patch(golden, 7, "01"),
		"record count is 0":                  forge(record.None, 0, nil),
		"last offset delta 3":                patch(golden, lastOffsetDeltaAt, "00000003"),
		"control records":                    record.AppendMarker(nil, record.Marker{}, 0),
		"unknown codec 7":                    patch(golden, flagsAt, "07"),
		"negative sequence":                  patch(golden, baseSequenceAt, "ffffffff"),
		"without a producer id":              patch(golden, producerIDAt, "ffffffffffffffff"),
		"record 1 has the offset delta 0":    forge(record.None, 2, unhex("0c 00 00 00 01 01 00", "0c 00 00 00 01 01 00")),
		"record 2 of 2 is missing":           forge(record.None, 2, unhex("0c 00 00 00 01 01 00")),
		"bytes follow the last of 3 records": seal(append(goldenBatch(), 0)),
	} {
		_, err := new(record.Decoder).Validate(b)
		require.ErrorIs(t, err, record.ErrInvalid, reason)
		require.ErrorContains(t, err, reason)
	}
	_, err := new(record.Decoder).Validate(append(goldenBatch(), golden...))
	require.ErrorIs(t, err, record.ErrCorrupt)
}
