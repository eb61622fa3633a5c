package kafka238_test

import (
	"encoding"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/kafka238"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func unhex(fields ...string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(strings.Join(fields, ""), " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func framed(fields ...string) []byte {
	body := unhex(fields...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

var (
	plainRequest = unhex(
		"00000010",          // size: 2 + 4 + 4 + 4 + 2
		"0005",              // key
		"00000002",          // topics
		"0002 6162",         // "ab"
		"0002 c3a9", "0000") // "é", not detailed
	detailedRequest = unhex(
		"00000017", // size: 2 + 4 + 3 + 2 + 8 + 4
		"0005", "00000001", "0001 74", "0001",
		"0000018bcfe56800", // 1,700,000,000,000
		"00000003")

	response = unhex(
		"00000083",         // size: 6 + 7 + (4 + 14 + 27 + 15 + 41) + 10 + 7
		"0000", "00000002", // no error, two topics
		"0001 74", "00000002", // "t", two partitions

		"00000000", "01", "00000001 0000 0001 68 00002384", // partition 0, led by 1 at h:9092
		"0002", "00000001 0000 0001 68 00002384", "00000002 0000 0000 00000000", // replicas
		"0001", "00000001 0000 0001 68 00002384", // in sync
		"01", "00000003", "0000000000000400", "00000001", // 3 segments of 1024 bytes, 1 listed
		"0000000000000007 0000018bcfe56800 0000000000000100",

		"00000001", "00", "0000", "0000", "00", // partition 1: nothing at all
		"0001 78", "00000000") // "x", which failed

	up       = broker.Node{ID: 1, Host: "h", Port: 9092}
	answered = kafka238.Response{Topics: []broker.TopicMetadata{
		{Name: "t", Partitions: []broker.PartitionMetadata{
			{Leader: &up, Replicas: []broker.Node{up, {ID: 2}}, InSync: []broker.Node{up}, Log: &log.Metadata{
				SegmentCount: 3, Bytes: 1024,
				Segments: []log.SegmentInfo{{BaseOffset: 7, LastModified: time.UnixMilli(1_700_000_000_000), Bytes: 256}},
			}},
			{ID: 1},
		}},
		{Name: "x"},
	}}
)

type message[T any] interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

func requireLayout[T any, M message[T]](t *testing.T, frame []byte, want T) {
	t.Helper()
	encoded, err := M(&want).MarshalBinary()
	require.NoError(t, err)
	require.Equal(t, frame, encoded)

	var got T
	for n := range frame {
		require.ErrorIs(t, M(&got).UnmarshalBinary(frame[:n]), kafka238.ErrMalformed)
		if n >= 4 {
			require.ErrorIs(t, M(&got).UnmarshalBinary(framed(hex.EncodeToString(frame[4:n]))), kafka238.ErrMalformed)
		}
	}
	require.Zero(t, got)
	require.NoError(t, M(&got).UnmarshalBinary(frame))
	require.Equal(t, want, got)
}

func TestMessagesMatchTheLayout(t *testing.T) {
	requireLayout(t, plainRequest, kafka238.Request{Topics: []string{"ab", "é"}})
	requireLayout(t, detailedRequest, kafka238.Request{Topics: []string{"t"}, Detailed: true, Timestamp: 1_700_000_000_000, Count: 3})
	requireLayout(t, framed("0005 00000000 0001 fffffffffffffffe 00000001"), kafka238.Request{Detailed: true, Timestamp: -2, Count: 1})
	requireLayout(t, response, answered)
	requireLayout(t, unhex("00000006 ffff 00000000"), kafka238.Response{ErrorCode: -1})
}

func TestCreatorIDIsSkipped(t *testing.T) {
	var r kafka238.Response
	require.NoError(t, r.UnmarshalBinary(framed("0000 00000001 0001 74 00000001",
		"00000000 01 00000001 0002 7a6b 0001 68 00002384 0000 0000 00")))
	require.Equal(t, &up, r.Topics[0].Partitions[0].Leader)
}

func TestMalformedRequestsSayWhy(t *testing.T) {
	for reason, frame := range map[string][]byte{
		"the request key is 3":  framed("0003 00000000 0000"),
		"detailedMetadata is 2": framed("0005 00000000 0002"),
		"a length is -1":        framed("0005 ffffffff 0000"),
		"2 bytes are needed":    framed("0005 7fffffff 0000"),
		"not UTF-8":             framed("0005 00000001 0001 ff 0000"),
		"1 bytes are left over": framed("0005 00000000 0000 00"),
		"the size is 4, but 8":  unhex("00000004 0005 00000000 0000"),
	} {
		err := new(kafka238.Request).UnmarshalBinary(frame)
		require.ErrorIs(t, err, kafka238.ErrMalformed)
		require.ErrorContains(t, err, reason)
	}
}

func TestWhatDoesNotFitIsRefused(t *testing.T) {
	_, err := kafka238.Request{Topics: []string{strings.Repeat("a", 1<<15)}}.MarshalBinary()
	require.ErrorIs(t, err, kafka238.ErrTooLarge)
	crowded := broker.PartitionMetadata{Replicas: make([]broker.Node, 1<<15)}
	_, err = kafka238.Response{Topics: []broker.TopicMetadata{{Partitions: []broker.PartitionMetadata{crowded}}}}.MarshalBinary()
	require.ErrorIs(t, err, kafka238.ErrTooLarge)
}

func TestAnswerNarrowsSegmentsAsGetOffsetsBeforeDid(t *testing.T) {
	now := time.UnixMilli(0)
	c, err := broker.Open(t.TempDir(), broker.Options{Log: log.Options{Sync: log.SyncNever, Clock: func() time.Time { return now }}})
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Create(broker.NewTopic{Name: "t"})
	require.NoError(t, err)
	l, err := c.Log("t", 0)
	require.NoError(t, err)
	for i := range int64(4) {
		now = time.UnixMilli(1000 * (i + 1))
		require.NoError(t, l.Roll())
		_, err := l.Append(record.Record{Value: []byte("v")})
		require.NoError(t, err)
	}

	for _, test := range []struct {
		timestamp int64
		count     int32
		want      []int64
	}{
		{-1, 10, []int64{0, 1, 2, 3}},
		{-1, 2, []int64{2, 3}},
		{-1, 0, nil},
		{-2, 10, []int64{0}},
		{3000, 2, []int64{1, 2}},
		{2999, 10, []int64{0, 1}},
		{0, 10, nil},
		{time.Time{}.UnixMilli(), 10, nil},
	} {
		r, err := kafka238.Answer(t.Context(), c, kafka238.Request{Detailed: true, Timestamp: test.timestamp, Count: test.count})
		require.NoError(t, err)
		described := r.Topics[0].Partitions[0].Log
		require.Equal(t, 4, described.SegmentCount)
		var bases []int64
		for _, s := range described.Segments {
			bases = append(bases, s.BaseOffset)
		}
		require.Equal(t, test.want, bases, "%+v", test)
	}

	r, err := kafka238.Answer(t.Context(), c, kafka238.Request{Topics: []string{"/"}})
	require.NoError(t, err)
	frame, err := r.MarshalBinary()
	require.NoError(t, err)
	require.Equal(t, framed("0000 00000001 0001 2f 00000000"), frame, "a failed topic has no partitions")
}

// reencode returns nil for a frame that is no such message.
func reencode[T any, M message[T]](t *testing.T, frame []byte) []byte {
	var first, second T
	if err := M(&first).UnmarshalBinary(frame); errors.Is(err, kafka238.ErrMalformed) {
		return nil
	}
	encoded, err := M(&first).MarshalBinary()
	require.NoError(t, err)
	require.NoError(t, M(&second).UnmarshalBinary(encoded))
	require.Equal(t, first, second)
	return encoded
}

func FuzzDecode(f *testing.F) {
	for _, frame := range [][]byte{plainRequest, detailedRequest, response} {
		f.Add(frame[4:])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		frame := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body)
		if encoded := reencode[kafka238.Request](t, frame); encoded != nil {
			require.Equal(t, frame, encoded)
		}
		require.LessOrEqual(t, len(reencode[kafka238.Response](t, frame)), len(frame), "only creator ids are dropped")
	})
}
