package log_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// kafkaAnswers is what Apache Kafka said of a directory in testdata, or of the
// same history if Strake wrote it. docs/compatibility.md says how they are made.
type kafkaAnswers struct {
	Offsets        log.Offsets
	Segments       []int64
	Producers      []kafkaProducer
	Committed, All []string
	Aborted        map[int64][]kafkaAborted
	Times          map[int64]kafkaFound
	EpochEnds      map[int32]kafkaFound
}

type kafkaProducer struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastTimestamp    int64
	CoordinatorEpoch int32
	TxnFirstOffset   int64
}

type kafkaAborted struct{ ProducerID, FirstOffset int64 }

type kafkaFound struct {
	Offset, Timestamp int64
	Epoch             int32
}

func TestStoredDirectoriesGiveKafkasAnswers(t *testing.T) {
	for _, name := range []string{"kafka-closed", "kafka-compacted", "kafka-killed", "strake-1"} {
		t.Run(name, func(t *testing.T) {
			parent := t.TempDir()
			require.NoError(t, os.CopyFS(parent, os.DirFS(filepath.Join("testdata", name))))
			dir := filepath.Join(parent, "orders-0")
			text, err := os.ReadFile(filepath.Join(parent, "answers.json"))
			require.NoError(t, err)
			var want kafkaAnswers
			require.NoError(t, json.Unmarshal(text, &want))

			report, err := log.Verify(t.Context(), dir, log.Options{})
			require.NoError(t, err)
			require.Empty(t, report.Damage)
			// As it was left, on being taken over, and as Strake then leaves it.
			for _, opts := range []log.Options{{ReadOnly: true}, {Mode: log.Replicated}, {}} {
				l, err := log.Open(dir, opts)
				require.NoError(t, err)
				assert.Empty(t, l.Recovery().Warnings)
				want.checkState(t, l)
				want.checkReads(t, l)
				require.NoError(t, l.Close())
			}
		})
	}
}

func (want *kafkaAnswers) checkState(t *testing.T, l *log.Log) {
	m, err := l.Metadata(t.Context(), log.MetadataFilter{})
	require.NoError(t, err)
	m.Offsets.Durable = 0 // which Kafka does not have
	assert.Equal(t, want.Offsets, m.Offsets)
	var bases []int64
	for _, s := range m.Segments {
		bases = append(bases, s.BaseOffset)
	}
	assert.Equal(t, want.Segments, bases)

	known, err := l.Producers(t.Context())
	require.NoError(t, err)
	var producers []kafkaProducer
	for _, p := range known {
		producers = append(producers, kafkaProducer{p.ID, p.Epoch, p.LastSequence, p.LastTimestamp, p.CoordinatorEpoch, p.TxnFirstOffset})
	}
	assert.Equal(t, want.Producers, producers)

	for asked, end := range want.EpochEnds {
		epoch, offset := l.EndOffsetForEpoch(asked)
		assert.Equal(t, end, kafkaFound{offset, record.NoTimestamp, epoch}, "epoch %d", asked)
	}
}

func (want *kafkaAnswers) checkReads(t *testing.T, l *log.Log) {
	assert.Equal(t, want.Committed, linesAsKafkaPrints(t, l, log.ReadCommitted))
	assert.Equal(t, want.All, linesAsKafkaPrints(t, l, log.ReadReplica))
	for timestamp, found := range want.Times {
		got, err := l.ListOffset(t.Context(), timestamp, log.ReadReplica)
		require.NoError(t, err)
		assert.Equal(t, found, kafkaFound{got.Offset, got.Timestamp, got.LeaderEpoch}, "time %d", timestamp)
	}
	for offset, aborted := range want.Aborted {
		fetched, err := l.Fetch(t.Context(), log.FetchRequest{Offset: offset, MaxBytes: 1, Isolation: log.ReadCommitted})
		require.NoError(t, err)
		var got []kafkaAborted
		for _, a := range fetched.Aborted {
			got = append(got, kafkaAborted{a.ProducerID, a.FirstOffset})
		}
		assert.ElementsMatch(t, aborted, got, "offset %d", offset)
		require.NoError(t, fetched.Close())
	}
}

func linesAsKafkaPrints(t *testing.T, l *log.Log, isolation log.Isolation) (lines []string) {
	text := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return "'" + string(b) + "'"
	}
	for r, err := range l.Records(log.Earliest, isolation) {
		require.NoError(t, err)
		line := fmt.Sprintf("%d %d %s %s", r.Offset, r.Timestamp.UnixMilli(), text(r.Key), text(r.Value))
		for _, h := range r.Headers {
			line += " " + h.Key + "=" + text(h.Value)
		}
		lines = append(lines, line)
	}
	return lines
}
