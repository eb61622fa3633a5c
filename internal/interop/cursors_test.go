//go:build kafka

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var indexed = log.Options{KeyIndex: true, SegmentBytes: 400, Mode: log.Standalone}

func keyed(key, value string) record.Record {
	return record.Record{Key: []byte(key), Value: []byte(value)}
}

// fillIndexed leaves a closed log of 20 records, in which key n is at offsets n and n+10. It has
// files of the key index that end at 10 and at 20, and three cursors, one with a file of its own.
func fillIndexed(t *testing.T) (dir string) {
	dir = filepath.Join(t.TempDir(), topic+"-0")
	for round := range 2 {
		l, err := log.Open(dir, indexed)
		require.NoError(t, err)
		for n := range 10 {
			_, err := l.Append(keyed(fmt.Sprint("k", n), fmt.Sprint("round ", round)))
			require.NoError(t, err)
		}
		name := []string{"behind", "ahead"}[round]
		c, err := l.Cursor(name)
		require.NoError(t, err)
		require.NoError(t, c.Ack(l.Offsets().LogEnd-1))
		require.NoError(t, l.Close())
	}
	reader, err := log.Open(dir, log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer reader.Close()
	c, err := seam.CursorBeside(reader, "beside")
	require.NoError(t, err)
	require.NoError(t, c.Ack(18))
	require.NoError(t, c.Close())
	require.Len(t, keyFilesIn(t, dir), 2)
	return dir
}

func keyFilesIn(t *testing.T, dir string) []string {
	names, err := filepath.Glob(filepath.Join(dir, "*"+layout.Keys))
	require.NoError(t, err)
	return names
}

// requireFound has a reader and then a writer find these cursors, and these keys at their offsets
// and no others. The writer's appends must then leave the cursors where they are.
func requireFound(t *testing.T, dir string, cursors, keys map[string]int64) {
	requireCursors := func(l *log.Log) {
		listed, err := l.Cursors(t.Context())
		require.NoError(t, err)
		positions := map[string]int64{}
		for _, c := range listed {
			positions[c.Name] = c.Position
		}
		require.Equal(t, cursors, positions)
	}
	for _, options := range []log.Options{{KeyIndex: true, ReadOnly: true}, indexed} {
		l, err := log.Open(dir, options)
		require.NoError(t, err)
		requireCursors(l)
		found := map[string]int64{}
		for _, key := range strings.Fields("k0 k1 k2 k3 k4 k5 k6 k7 k8 k9 new") {
			r, err := l.Lookup(t.Context(), []byte(key))
			if err == nil {
				found[key] = r.Offset
			} else {
				require.ErrorIs(t, err, log.ErrNoRecord)
			}
		}
		require.Equal(t, keys, found)
		if !options.ReadOnly {
			_, err := l.AppendIf(t.Context(), []byte("new"), keys["new"], slices.Repeat([]record.Record{keyed("new", "")}, 10)...)
			require.NoError(t, err)
			requireCursors(l)
		}
		require.NoError(t, l.Close())
	}
	require.NoError(t, verify(t.Context(), dir))
}

func TestHandOverOfCursorsAndKeysToKafka(t *testing.T) {
	kafka, err := StartDriver(t.Context())
	require.NoError(t, err)
	t.Cleanup(kafka.Kill)
	dir, now := fillIndexed(t), time.Now()
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(dir), layout.BrokerMetaFile), []byte("version=1\nnode.id=1\n"), 0o644))
	call := func(op string, a args, result any) {
		a.Now = now.UnixMilli()
		require.NoError(t, kafka.Call("log."+op, a, result), op)
	}
	call("open", args{Dir: dir, Config: map[string]string{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "1"}}, nil)
	call("setHighWatermark", args{Offset: 20}, nil)
	var lines []string
	call("consume", args{Isolation: toLastStable}, &lines)
	require.Len(t, lines, 20)

	// The first file of the index is about offsets that are still there, but not about what they have.
	call("truncate", args{Offset: 8}, nil)
	for _, records := range [][]record.Record{{keyed("new", "8"), keyed("k0", "9")}, {{Key: []byte("k1")}}, {keyed("k2", "11")}} {
		batch, err := record.AppendBatch(nil, record.Encoding{Now: now.UnixMilli()}, records...)
		require.NoError(t, err)
		call("append", args{Batches: batch}, nil)
		call("roll", args{}, nil)
		var s state
		call("state", args{}, &s)
		call("setHighWatermark", args{Offset: s.Offsets.LogEnd}, nil)
		now = now.Add(time.Second)
		var compacted bool
		call("clean", args{}, &compacted)
		require.True(t, compacted)
	}
	call("consume", args{Isolation: toLastStable}, &lines)
	require.Len(t, lines, 8, "the tombstone has gone too")
	call("close", args{}, nil)
	require.Len(t, keyFilesIn(t, dir), 2)

	// Nothing records where Kafka has cut, so only the log's end holds a cursor back.
	requireFound(t, dir, map[string]int64{"behind": 10, "ahead": 12, "beside": 12},
		map[string]int64{"k0": 9, "k2": 11, "k3": 3, "k4": 4, "k5": 5, "k6": 6, "k7": 7, "new": 8})
}

func TestHandOverOfCursorsAndKeysToTheFirstRelease(t *testing.T) {
	old, dir := buildFirstRelease(t), fillIndexed(t)
	old.mustStrake("", "verify", dir)
	old.mustStrake("", "describe", dir)
	require.Equal(t, strings.Repeat("round 0\n", 10)+strings.Repeat("round 1\n", 10), old.mustStrake("", "consume", dir))

	// It records its truncations as today's release does, which so learns where the log was cut.
	old.mustStrake("", "truncate", "--to", "15", dir)
	old.mustStrake(strings.Repeat("new:again\n", 10), "produce", "--key-separator", ":", dir)
	requireFound(t, dir, map[string]int64{"behind": 10, "ahead": 15, "beside": 15},
		map[string]int64{"k0": 10, "k1": 11, "k2": 12, "k3": 13, "k4": 14, "k5": 5, "k6": 6, "k7": 7, "k8": 8, "k9": 9, "new": 24})
}
