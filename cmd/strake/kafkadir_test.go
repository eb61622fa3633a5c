package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/record"
)

// A kafkaDir is a data directory that a test writes as Kafka would.
type kafkaDir struct {
	t    *testing.T
	path string
	ends map[string]int64
}

func newKafkaDir(t *testing.T) *kafkaDir {
	d := &kafkaDir{t, t.TempDir(), map[string]int64{}}
	d.write(layout.BrokerMetaFile, []byte("version=1\ncluster.id=one\n"))
	return d
}

func (d *kafkaDir) write(name string, data []byte) {
	path := filepath.Join(d.path, name)
	require.NoError(d.t, os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	require.NoError(d.t, err)
	_, err = file.Write(data)
	require.NoError(d.t, err)
	require.NoError(d.t, file.Close())
}

func (d *kafkaDir) segment(partition string) string {
	return filepath.Join(partition, layout.Name(0, layout.Log))
}

func (d *kafkaDir) appendBatch(partition string, b record.Batch) {
	b.SetBaseOffset(d.ends[partition])
	d.ends[partition] = b.LastOffset() + 1
	d.write(d.segment(partition), b)
}

func (d *kafkaDir) encode(how record.Encoding, records []record.Record) []byte {
	b, err := record.AppendBatch(nil, how, records...)
	require.NoError(d.t, err)
	return b
}

func (d *kafkaDir) append(partition string, records ...record.Record) {
	d.appendBatch(partition, d.encode(record.Encoding{}, records))
}

func (d *kafkaDir) fill(partition string, count int) {
	d.append(partition, make([]record.Record, count)...)
}

func (d *kafkaDir) appendInTransaction(producer int64, records ...record.Record) {
	d.appendBatch(groups0, d.encode(record.Encoding{Producer: &record.Producer{ID: producer}, Transactional: true}, records))
}

func (d *kafkaDir) endTransaction(producer int64, commit bool) {
	d.appendBatch(groups0, record.AppendMarker(nil, record.Marker{ProducerID: producer, Commit: commit}, 1))
}

func commitRecord(group, topic string, partition int32, offset int64) record.Record {
	return record.Record{
		Key:   (&kmsg.OffsetCommitKey{Version: 1, Group: group, Topic: topic, Partition: partition}).AppendTo(nil),
		Value: (&kmsg.OffsetCommitValue{Version: 4, Offset: offset}).AppendTo(nil),
	}
}

// inTopicOfID says in a commit's tagged field which topic it meant.
func inTopicOfID(r record.Record, id byte) record.Record {
	r.Value = kbin.AppendUuid(append(r.Value[:len(r.Value)-1], 1, 0, 16), [16]byte{id})
	return r
}

func groupRecord(group string, subscribed ...string) record.Record {
	value := kmsg.GroupMetadataValue{Version: 3, ProtocolType: "consumer"}
	if subscribed != nil {
		value.Members = []kmsg.GroupMetadataValueMember{{Subscription: (&kmsg.ConsumerMemberMetadata{Topics: subscribed}).AppendTo(nil)}}
	}
	return record.Record{Key: (&kmsg.GroupMetadataKey{Version: 2, Group: group}).AppendTo(nil), Value: value.AppendTo(nil)}
}

func tombstone(r record.Record) record.Record { return record.Record{Key: r.Key} }

// topicRecords are KRaft's for a new topic, as far as they are read.
func topicRecords(name string, id byte, partitions int32) []record.Record {
	records := []record.Record{{Value: kbin.AppendUuid(kbin.AppendCompactString([]byte{1, 2, 0}, name), [16]byte{id})}}
	for p := range partitions {
		records = append(records, record.Record{Value: kbin.AppendUuid(kbin.AppendInt32([]byte{1, 3, 2}, p), [16]byte{id})})
	}
	return records
}

func removeTopicRecord(id byte) record.Record {
	return record.Record{Value: kbin.AppendUuid([]byte{1, 9, 0}, [16]byte{id})}
}

// An outcome is how a command has ended.
type outcome struct {
	stdout, stderr string
	status         int
}

func runStrake(t *testing.T, args ...string) outcome {
	t.Helper()
	p := startStrake(t, args...)
	out, err := io.ReadAll(p.out)
	require.NoError(t, err)
	status := p.exitStatus()
	return outcome{string(out), p.stderr.String(), status}
}

func requireFailure(t *testing.T, status int, reason string, args ...string) {
	t.Helper()
	got := runStrake(t, args...)
	require.Contains(t, got.stderr, reason, args)
	require.Equal(t, status, got.status, fmt.Sprint(args, got.stderr))
	require.Empty(t, got.stdout, args)
}
