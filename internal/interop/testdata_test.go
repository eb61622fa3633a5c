//go:build kafka

package interop

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

var testdataDir = flag.String("testdata", "", "where TestWriteTestdata writes, such as ../../log/testdata")

// answers is what Kafka says of a directory. log/compat_test.go reads it.
type answers struct {
	Offsets   offsets
	Segments  []int64
	Producers []producerState
	// Committed and All are the records up to the last stable offset and the log end.
	Committed, All []string
	// Aborted lists, by offset, what a fetch of one committed batch is told.
	Aborted   map[int64][]aborted
	Times     map[int64]found
	EpochEnds map[int32]found
}

// TestWriteTestdata makes the directories with which plain tests guard the
// format. It leaves alone those that exist: they stand for their releases.
func TestWriteTestdata(t *testing.T) {
	if *testdataDir == "" {
		t.Skip("no -testdata directory")
	}
	kinds := []stepKind{{50, produce}, {14, endTransaction}, {10, follow}, {10, raiseHighWatermark}, {10, clean}}
	finish := []step{{&stepKind{take: produce}, 1}, {&stepKind{take: trimALittle}, 1}}
	g := newRig(t)
	for _, dir := range []struct {
		name, policy string
		writer       *side
		stop         string
	}{
		{"kafka-closed", "delete", &g.kafka, "close"},
		{"kafka-compacted", "compact", &g.kafka, "close"},
		{"kafka-killed", "delete", &g.kafka, "checkpoint"},
		{"strake-1", "compact", &g.strake, "close"},
	} {
		target := filepath.Join(*testdataDir, dir.name)
		if _, err := os.Stat(target); err == nil {
			continue
		}
		h := newHistory(uint64(len(dir.name)), 60, kinds)
		h.settings, h.steps = sampleSettings(dir.policy), append(h.steps, finish...)
		r, _, err := g.play(h)
		require.NoError(t, err)
		text, err := json.Marshal(kafkaAnswers(t, r))
		require.NoError(t, err)
		require.NoError(t, r.tell(dir.writer, dir.stop, args{}))
		require.NoError(t, os.CopyFS(target, os.DirFS(filepath.Dir(dir.writer.dir))))
		require.NoError(t, os.WriteFile(filepath.Join(target, "answers.json"), append(text, '\n'), 0o644))
	}
}

func sampleSettings(policy string) settings {
	return settings{
		compressing: true, recompressed: policy == "compact", compact: policy == "compact",
		config: map[string]string{
			"cleanup.policy": policy, "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "30000",
			"internal.segment.bytes": "1048576", "segment.ms": "12000", "retention.ms": "-1",
			"segment.index.bytes": "1200", "index.interval.bytes": "200",
			"message.timestamp.after.max.ms": "1000000", "producer.id.expiration.ms": "86400000",
		},
	}
}

// trimALittle leaves the log start inside the first segment, where only a
// checkpoint or Strake's state can tell it.
func trimALittle(r *run, _ dice) error { return r.deleteBefore(r.state.Offsets.LogStart + 2) }

func kafkaAnswers(t *testing.T, r *run) answers {
	a := answers{
		Offsets: r.state.Offsets, Producers: r.state.Producers,
		Committed: kafkaSays[[]string](t, r, "consume", args{Isolation: toLastStable}),
		All:       kafkaSays[[]string](t, r, "consume", args{Isolation: toLogEnd}),
		Aborted:   map[int64][]aborted{}, Times: map[int64]found{}, EpochEnds: map[int32]found{},
	}
	for _, s := range r.state.Segments {
		a.Segments = append(a.Segments, s.Base)
	}
	for _, b := range r.stored {
		if b.LastOffset() >= a.Offsets.LogStart && !b.IsControl() && b.Count() > 0 {
			got := kafkaSays[fetched](t, r, "fetch", args{Offset: b.LastOffset(), MaxBytes: 1, Isolation: toLastStable})
			a.Aborted[b.LastOffset()] = withoutExtras(got.Aborted, split(got.Batches))
		}
		at := max(b.MaxTimestamp(), 0)
		if got := kafkaSays[found](t, r, "listOffset", args{Timestamp: at, Isolation: toLogEnd}); got != notFound {
			a.Times[at] = got
		}
	}
	for epoch := range r.epoch + 2 {
		a.EpochEnds[epoch] = kafkaSays[found](t, r, "endOffsetForEpoch", args{Epoch: epoch})
	}
	return a
}

func kafkaSays[T any](t *testing.T, r *run, op string, a args) T {
	o, err := ask[T](r, &r.kafka, op, a)
	require.NoError(t, err)
	require.Empty(t, o.Refusal)
	return o.Result
}
