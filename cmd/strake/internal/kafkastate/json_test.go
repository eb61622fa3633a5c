package kafkastate

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/record"
)

func commitKey(group string) []byte {
	return (&kmsg.OffsetCommitKey{Version: 1, Group: group, Topic: "t", Partition: 2}).AppendTo(nil)
}

func commitValue(version int16) []byte {
	value := kmsg.OffsetCommitValue{Version: version, Offset: 5, LeaderEpoch: 3, Metadata: "m", CommitTimestamp: 7, ExpireTimestamp: 8}
	return value.AppendTo(nil)
}

// withTags replaces the empty list of tagged fields that ends a value.
func withTags(value []byte, tags ...byte) []byte { return slices.Concat(value[:len(value)-1], tags) }

const printedKey = `"key":{"type":1,"name":"OffsetCommit","data":{"group":"g","topic":"t","partition":2}}`

func printed(t *testing.T, topic *Topic, key, value []byte) string {
	line, decoded := topic.AppendJSON(nil, record.Record{Offset: 9, Timestamp: time.UnixMilli(1), Key: key, Value: value})
	require.True(t, json.Valid(line), "%s", line)
	var failure struct{ Error string }
	require.NoError(t, json.Unmarshal(line, &failure))
	require.Equal(t, failure.Error == "", decoded)
	rest, found := strings.CutPrefix(string(line), `{"offset":9,"timestamp":1,`)
	require.True(t, found, "%s", line)
	return strings.TrimSuffix(rest, "}")
}

func TestEachVersionOfACommitHasItsOwnFields(t *testing.T) {
	for version, want := range []string{
		`{"version":0,"data":{"offset":5,"metadata":"m","commitTimestamp":7}}`,
		`{"version":1,"data":{"offset":5,"metadata":"m","commitTimestamp":7,"expireTimestamp":8}}`,
		`{"version":2,"data":{"offset":5,"metadata":"m","commitTimestamp":7}}`,
		`{"version":3,"data":{"offset":5,"leaderEpoch":3,"metadata":"m","commitTimestamp":7}}`,
		`{"version":4,"data":{"offset":5,"leaderEpoch":3,"metadata":"m","commitTimestamp":7}}`,
	} {
		require.Equal(t, printedKey+`,"value":`+want, printed(t, ConsumerOffsets, commitKey("g"), commitValue(int16(version))))
	}
	require.Equal(t, printedKey+`,"value":null`, printed(t, ConsumerOffsets, commitKey("g"), nil))
}

func TestTaggedFieldsAreShownKnownOrNot(t *testing.T) {
	tags := slices.Concat([]byte{2, 0, 16}, []byte("0123456789abcde\xff"), []byte{7, 2, 'h', 'i'})
	require.Contains(t, printed(t, ConsumerOffsets, commitKey("g"), withTags(commitValue(4), tags...)),
		`"commitTimestamp":7,"topicId":"MDEyMzQ1Njc4OWFiY2Rl_w","unknownTags":{"7":"aGk="}}`)
}

func TestAGroupAndATransactionAreDecoded(t *testing.T) {
	group := kmsg.GroupMetadataValue{Version: 3, ProtocolType: "consumer", Generation: 4, Leader: new("a\n"), CurrentStateTimestamp: 6,
		Members: []kmsg.GroupMetadataValueMember{{MemberID: "a\n", ClientID: "c", ClientHost: "/h", SessionTimeoutMillis: 10, Subscription: []byte{1}}}}
	require.Equal(t, `"key":{"type":2,"name":"GroupMetadata","data":{"group":"g"}},"value":{"version":3,"data":{"protocolType":"consumer",`+
		`"generation":4,"protocol":null,"leader":"a\n","currentStateTimestamp":6,"members":[{"memberId":"a\n","groupInstanceId":null,`+
		`"clientId":"c","clientHost":"/h","rebalanceTimeout":0,"sessionTimeout":10,"subscription":"AQ==","assignment":""}]}}`,
		printed(t, ConsumerOffsets, (&kmsg.GroupMetadataKey{Version: 2, Group: "g"}).AppendTo(nil), group.AppendTo(nil)))

	state := kmsg.TxnMetadataValue{ProducerID: 1<<62 + 1, ProducerEpoch: 2, TimeoutMillis: 3, State: 1, LastUpdateTimestamp: 5, StartTimestamp: 4,
		Topics: []kmsg.TxnMetadataValueTopic{{Topic: "t", Partitions: []int32{0, 1}}}}
	require.Equal(t, `"key":{"type":0,"name":"TransactionLog","data":{"transactionalId":"x"}},"value":{"version":0,"data":{`+
		`"producerId":4611686018427387905,"producerEpoch":2,"transactionTimeoutMs":3,"transactionStatus":"Ongoing",`+
		`"transactionPartitions":[{"topic":"t","partitionIds":[0,1]}],"transactionLastUpdateTimestampMs":5,"transactionStartTimestampMs":4}}`,
		printed(t, TransactionState, (&kmsg.TxnMetadataKey{TransactionalID: "x"}).AppendTo(nil), state.AppendTo(nil)))
}

func TestWhatCannotBeDecodedIsShownAsBytesWithTheReason(t *testing.T) {
	key := commitKey("g")
	require.Equal(t, `"key":null,"value_base64":"dg==","error":"the key has no record type"`, printed(t, ConsumerOffsets, nil, []byte("v")))
	require.Equal(t, `"key_base64":"AGM=","value":null,"error":"unknown record type 99"`, printed(t, ConsumerOffsets, []byte{0, 99}, nil))
	require.Equal(t, printedKey+`,"value_base64":"AAU=","error":"unknown version 5 of OffsetCommit"`, printed(t, ConsumerOffsets, key, []byte{0, 5}))
	for _, c := range []struct {
		key, value []byte
		reason     string
	}{
		{key[:5], nil, "the key is no OffsetCommit: it ends too soon"},
		{commitKey("\xff"), nil, "a string is not UTF-8"},
		{[]byte{0, 2, 0xff, 0xff}, nil, "a field is null that may not be"},
		{key, []byte{}, "the value is no OffsetCommit: it ends too soon"},
		{key, append(commitValue(3), 0), "it has bytes left over"},
		{key, withTags(commitValue(4), 0xff, 0xff, 0xff, 0xff, 0x0f), "it ends too soon"},
		{key, withTags(commitValue(4), 1, 0, 1, 0), "topicId: it ends too soon"},
		{key, withTags(commitValue(4), 2, 7, 0, 7, 0), "its tags are out of order"},
		{[]byte{0, 4, 0, 0}, []byte{0, 0, 0xff, 0xff, 0xff, 0xff, 0x07}, "it ends too soon"},
	} {
		require.Contains(t, printed(t, ConsumerOffsets, c.key, c.value), c.reason)
	}
}

func FuzzAnyRecordIsPrintedAsJSON(f *testing.F) {
	for number := range ConsumerOffsets.types {
		f.Add([]byte{0, byte(number), 0, 0}, make([]byte, 8))
		f.Add([]byte{0, byte(number), 0, 0, 0, 0}, []byte{0, 0, 1, 1, 1, 1, 1, 1, 1, 1})
	}
	f.Add(commitKey("g"), commitValue(4))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		printed(t, ConsumerOffsets, key, value)
		printed(t, TransactionState, key, value)
	})
}
