//go:build kafka

package interop

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestKafkaOpensABackupAndIsBackedUp(t *testing.T) {
	kafka, err := StartDriver(t.Context())
	require.NoError(t, err)
	t.Cleanup(kafka.Kill)
	call := func(op string, a args, result any) {
		a.Now = time.Now().UnixMilli()
		require.NoError(t, kafka.Call("log."+op, a, result), op)
	}
	backUp := func(source, dir string) error { return log.BackupDir(t.Context(), source, dir, log.Options{}) }
	copiesIn := func(dir string) (logs []*log.Log) {
		for _, name := range volumeLogs {
			l, err := log.Open(filepath.Join(dir, name), log.Options{ReadOnly: true, Mode: log.Standalone})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, l.Close()) })
			logs = append(logs, l)
		}
		return logs
	}

	t.Log("Kafka loads the backup of a running volume, which can then be brought up to date")
	dir := t.TempDir()
	v, logs := fillVolume(t, t.TempDir())
	require.NoError(t, backUp(v.Dir(), dir))
	call("open", args{Dir: filepath.Join(dir, volumeLogs[0]), Config: map[string]string{"cleanup.policy": "delete"}}, nil)
	call("close", args{}, nil)
	for _, l := range logs {
		open, err := l.Begin()
		require.NoError(t, err)
		_, err = open.Append(record.Record{Value: []byte("open")})
		require.NoError(t, err)
	}
	require.NoError(t, backUp(v.Dir(), dir))

	t.Log("It reads what Strake does and goes on, after which that is no backup any more")
	want := linesOf(t, copiesIn(dir))
	require.NoError(t, os.WriteFile(filepath.Join(dir, layout.BrokerMetaFile), []byte("version=1\nnode.id=1\n"), 0o644))
	for i, name := range volumeLogs {
		requireKafkaGoesOn(t, kafka, filepath.Join(dir, name), want[i])
	}
	require.ErrorIs(t, backUp(v.Dir(), dir), fs.ErrExist)

	t.Log("Its own directory is backed up while it runs, with a log start inside a segment")
	second := t.TempDir()
	call("open", args{Dir: filepath.Join(dir, volumeLogs[0]), Config: map[string]string{"cleanup.policy": "delete"}}, nil)
	require.NoError(t, backUp(dir, second))
	var source, copied state
	call("state", args{}, &source)
	call("setHighWatermark", args{Offset: source.Offsets.LogEnd}, nil)
	call("deleteBefore", args{Offset: 1}, nil)
	call("checkpoint", args{}, nil)
	require.NoError(t, backUp(dir, second))
	var lines, copiedLines []string
	call("consume", args{Isolation: toLastStable}, &lines)
	call("close", args{}, nil)

	call("open", args{Dir: filepath.Join(second, volumeLogs[0]), Config: map[string]string{"cleanup.policy": "delete"}}, nil)
	call("state", args{}, &copied)
	call("setHighWatermark", args{Offset: copied.Offsets.LogEnd}, nil)
	call("consume", args{Isolation: toLastStable}, &copiedLines)
	call("close", args{}, nil)
	require.EqualValues(t, 1, copied.Offsets.LogStart)
	require.Equal(t, lines, copiedLines)
}
