package wire_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/wire"
)

func encode(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("me")).AppendRequest(nil, req, 7)
}

func sized(rest string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(rest))), rest...)
}

// readWithinBudget fails the test if reading allocates out of proportion to the input.
func readWithinBudget(t *testing.T, input []byte) (wire.Request, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	req, err := wire.ReadRequest(bytes.NewReader(input), nil)
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20+200*len(input)))
	return req, err
}

func TestALargeRequestIsReadWhole(t *testing.T) {
	sent := &kmsg.ProduceRequest{Version: 8, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: bytes.Repeat([]byte("abc"), 1<<20)}},
	}}}
	stream := bytes.NewReader(encode(sent))
	req, err := wire.ReadRequest(stream, nil)
	require.NoError(t, err)
	require.Equal(t, []any{int32(7), "me", sent}, []any{req.CorrelationID, req.ClientID, req.Body})
	_, err = wire.ReadRequest(stream, nil)
	require.Equal(t, io.EOF, err)
}

func TestDeclaredSizesAndCountsAreNotBelieved(t *testing.T) {
	const metadataV1, metadataV9, noClient, hugeVarint = "\x00\x03\x00\x01\x00\x00\x00\x07", "\x00\x03\x00\x09\x00\x00\x00\x07", "\xff\xff", "\xff\xff\xff\xff\x0f"
	const produceV9 = "\x00\x00\x00\x09\x00\x00\x00\x07"
	for name, c := range map[string]struct {
		input []byte
		want  error
	}{
		"100 MiB that never come": {[]byte("\x06\x40\x00\x00\x00\x00\x00\x08\x00\x00\x00\x07"), io.ErrUnexpectedEOF},
		"array":                   {sized(metadataV1 + noClient + "\x7f\xff\xff\xff"), wire.ErrMalformed},
		"header tags":             {sized(metadataV9 + noClient + hugeVarint), wire.ErrMalformed},
		"body tags":               {sized(metadataV9 + noClient + "\x00" + "\x01\x00\x00\x00" + hugeVarint), wire.ErrMalformed},
		"produce topics":          {encode(&kmsg.ProduceRequest{Version: 8, Topics: make([]kmsg.ProduceRequestTopic, wire.MaxProduceEntries+1)}), wire.ErrTooLarge},
		"produce name":            {sized(produceV9 + noClient + "\x00" + "\x00\x00\x01\x00\x00\x00\x00" + "\x02\x81\x80\x02" + strings.Repeat("n", 1<<15) + "\x01\x00\x00"), wire.ErrMalformed},
		"produce partitions": {encode(&kmsg.ProduceRequest{Version: 2, Topics: []kmsg.ProduceRequestTopic{
			{Partitions: make([]kmsg.ProduceRequestTopicPartition, 2)}, {Partitions: make([]kmsg.ProduceRequestTopicPartition, wire.MaxProduceEntries-3)},
		}}), wire.ErrTooLarge},
	} {
		_, err := readWithinBudget(t, c.input)
		require.ErrorIs(t, err, c.want, name)
	}
}

func TestEveryVersionOfProduceIsHeldToTheLimitOnEntries(t *testing.T) {
	for version := int16(0); wire.Supports(kmsg.Produce, version); version++ {
		req := &kmsg.ProduceRequest{Version: version, TransactionID: new("id"), Topics: []kmsg.ProduceRequestTopic{
			{Topic: "a", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: []byte("batch")}}},
			{Topic: "b", Partitions: make([]kmsg.ProduceRequestTopicPartition, wire.MaxProduceEntries-3)},
		}}
		_, err := wire.ReadRequest(bytes.NewReader(encode(req)), nil)
		require.NoError(t, err, "version %d", version)
		if req.IsFlexible() {
			req.Topics[0].Partitions[0].UnknownTags.Set(9, []byte("tag"))
		} else {
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{})
		}
		_, err = wire.ReadRequest(bytes.NewReader(encode(req)), nil)
		require.ErrorIs(t, err, wire.ErrTooLarge, "version %d", version)
	}
}

func TestAHugeCountAnywhereInAFlexibleRequestCostsLittle(t *testing.T) {
	for _, api := range wire.Versions() {
		req := kmsg.RequestForKey(api.ApiKey)
		req.SetVersion(api.MaxVersion)
		if !req.IsFlexible() {
			continue
		}
		body := string(encode(req)[4:])
		for at := 12; at < len(body); at++ { // from the end of the client's id
			for _, huge := range []string{"\xff\xff\xff\xff\x0f", "\xff\xff\xff\xff\x07", "\x80\x80\x80\x80\x08"} {
				_, _ = readWithinBudget(t, sized(body[:at]+huge+body[at+1:]))
			}
		}
	}
}

func TestASplicedFetchResponseEqualsTheLibrarysEncoding(t *testing.T) {
	large := bytes.Repeat([]byte("first"), 1000)
	for version := int16(4); wire.Supports(kmsg.Fetch, version); version++ {
		whole := &kmsg.FetchResponse{Version: version, ThrottleMillis: 1, ErrorCode: 2, SessionID: 3, Topics: []kmsg.FetchResponseTopic{
			{Topic: "a", Partitions: []kmsg.FetchResponseTopicPartition{
				{Partition: 4, ErrorCode: 5, HighWatermark: 6, LastStableOffset: 7, LogStartOffset: 8, PreferredReadReplica: 9, RecordBatches: large},
				{RecordBatches: []byte{}},
			}},
			{Topic: "b", Partitions: []kmsg.FetchResponseTopicPartition{
				{AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 10, FirstOffset: 11}}, RecordBatches: []byte("last")},
			}},
		}}
		whole.Topics[1].TopicID = [16]byte{12}
		for _, topic := range whole.Topics {
			for i := range topic.Partitions {
				none := kmsg.NewFetchResponseTopicPartition()
				p := &topic.Partitions[i]
				p.DivergingEpoch, p.CurrentLeader, p.SnapshotID = none.DivergingEpoch, none.CurrentLeader, none.SnapshotID
			}
		}
		whole.Topics[0].Partitions[1].DivergingEpoch = kmsg.FetchResponseTopicPartitionDivergingEpoch{Epoch: 13, EndOffset: 14}
		if version >= 16 {
			hint := kmsg.FetchResponseTopicPartitionCurrentLeader{LeaderID: 15, LeaderEpoch: 16}
			whole.Topics[0].Partitions[1].CurrentLeader, whole.Topics[1].Partitions[0].CurrentLeader = hint, hint
			whole.Brokers = []kmsg.FetchResponseBroker{{NodeID: 15, Host: "h", Port: 17, Rack: new("r")}, {Host: "i"}}
		}
		spliced := &wire.FetchResponse{FetchResponse: whole, Batches: []wire.Part{bytes.NewReader(large), nil, bytes.NewReader([]byte("last"))}}
		parts, err := wire.Frame(wire.Request{CorrelationID: 7, Body: &kmsg.FetchRequest{Version: version}}, spliced)
		require.NoError(t, err)
		require.Len(t, parts, 3)
		require.Same(t, spliced.Batches[0], parts[1], "large batches write themselves, and small ones are copied")
		var got bytes.Buffer
		for _, part := range parts {
			_, err := part.WriteTo(&got)
			require.NoError(t, err)
		}
		header := "\x00\x00\x00\x07"
		if whole.IsFlexible() {
			header += "\x00"
		}
		require.Equal(t, sized(header+string(whole.AppendTo(nil))), got.Bytes(), "version %d", version)
	}
}

func FuzzReadRequest(f *testing.F) {
	for _, api := range wire.Versions() {
		for _, version := range []int16{api.MinVersion, api.MaxVersion} {
			req := kmsg.RequestForKey(api.ApiKey)
			req.SetVersion(version)
			f.Add(encode(req)[4:])
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		_, _ = readWithinBudget(t, input)
		req, err := readWithinBudget(t, sized(string(input)))
		if err != nil || !wire.Supports(kmsg.Key(req.Body.Key()), req.Body.GetVersion()) {
			return
		}
		again, err := wire.ReadRequest(bytes.NewReader(encode(req.Body)), nil)
		require.NoError(t, err)
		require.Equal(t, encode(req.Body), encode(again.Body))
	})
}
