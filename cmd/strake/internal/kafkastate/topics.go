package kafkastate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A TopicInfo is one of a cluster's topics.
type TopicInfo struct {
	ID         [16]byte
	Partitions int32
}

// The types of KRaft's records that say which partitions there are. Only their first
// fields are read, which no version has changed.
const (
	topicRecord       = 2
	partitionRecord   = 3
	removeTopicRecord = 9
)

// maxPartitions is beyond any topic that Kafka can run. A caller lists each partition.
const maxPartitions = 1 << 22

// Topics replays KRaft's log from its newest snapshot, and returns the whole cluster's
// topics by name.
func Topics(ctx context.Context, l *log.Log) (map[string]TopicInfo, error) {
	r := topicReplay{names: map[[16]byte]string{}, topics: map[string]TopicInfo{}}
	snapshot, from, err := newestSnapshot(l.Dir())
	if err != nil {
		return nil, err
	}
	if snapshot != "" {
		data, err := os.ReadFile(snapshot)
		if err != nil {
			return nil, err
		}
		if len(data) == 0 {
			return nil, fmt.Errorf("%s is empty", snapshot)
		}
		if err := splitBatches(data, r.applyBatch); err != nil {
			return nil, fmt.Errorf("%s: %w", snapshot, err)
		}
	}
	// A snapshot ends where a batch does, so nothing is applied twice.
	if err := scanBatches(ctx, l, from, r.applyBatch); err != nil {
		return nil, err
	}
	return r.topics, nil
}

// newestSnapshot returns the last file named OFFSET-EPOCH.checkpoint, if any, and the
// offset at which the log goes on from it.
func newestSnapshot(dir string) (path string, end int64, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		offset, suffix, numbered := layout.Parse(entry.Name())
		if numbered && strings.HasPrefix(suffix, "-") && strings.TrimLeft(suffix[1:], "0123456789") == ".checkpoint" {
			path, end = filepath.Join(dir, entry.Name()), offset
		}
	}
	return path, end, err
}

type topicReplay struct {
	names   map[[16]byte]string
	topics  map[string]TopicInfo
	decoder record.Decoder
}

func (r *topicReplay) applyBatch(b record.Batch) error {
	if b.IsControl() {
		return nil
	}
	return eachRecord(&r.decoder, b, r.applyRecord)
}

func (r *topicReplay) applyRecord(v *record.View) error {
	in := kbin.Reader{Src: v.Value}
	if frame := in.Uvarint(); frame != 1 {
		return fmt.Errorf("unknown version %d of KRaft's records", frame)
	}
	number := in.Uvarint()
	in.Uvarint() // the record's version
	switch number {
	case topicRecord:
		name := in.CompactString()
		id := in.Uuid()
		r.names[id] = name
		r.topics[name] = TopicInfo{ID: id}
	case partitionRecord:
		index := in.Int32()
		if index >= maxPartitions {
			return fmt.Errorf("a topic has a partition %d", index)
		}
		name, known := r.names[in.Uuid()]
		if t := r.topics[name]; known && index >= t.Partitions {
			t.Partitions = index + 1
			r.topics[name] = t
		}
	case removeTopicRecord:
		id := in.Uuid()
		delete(r.topics, r.names[id])
		delete(r.names, id)
	}
	if !in.Ok() {
		return errors.New("a record of KRaft's ends too soon")
	}
	return nil
}
