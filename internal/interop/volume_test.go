//go:build kafka

package interop

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// firstRelease is the last commit that knew no volumes.
const firstRelease = "01ff358"

var volumeLogs = []string{topic + "-0", topic + "-1", topic + "-2"}

// fillVolume leaves all logs but one parked, with rolled segments, aborted transactions,
// and as their last batch the marker of a commit across them.
func fillVolume(t *testing.T, dir string) (*log.Volume, []*log.Log) {
	v, err := log.OpenVolume(dir, log.VolumeOptions{MaxAwake: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, v.Close()) })
	var logs []*log.Log
	for _, name := range volumeLogs {
		l, err := v.Open(name, log.Options{SegmentBytes: 400})
		require.NoError(t, err)
		logs = append(logs, l)
	}
	begin := func(l *log.Log, value string) *log.Txn {
		txn, err := l.Begin()
		require.NoError(t, err)
		_, err = txn.Append(record.Record{Value: []byte(value)})
		require.NoError(t, err)
		return txn
	}
	for round := range 3 {
		var txns []*log.Txn
		for _, l := range logs {
			_, err := l.Append(record.Record{Value: fmt.Append(nil, "plain ", round)})
			require.NoError(t, err)
			require.NoError(t, begin(l, "aborted").Abort())
			txns = append(txns, begin(l, fmt.Sprint("committed ", round)))
		}
		require.NoError(t, v.Commit(txns...))
	}
	require.Equal(t, 1, v.Stats().Awake)
	return v, logs
}

const committedValues = "plain 0\ncommitted 0\nplain 1\ncommitted 1\nplain 2\ncommitted 2\n"

// cutPower leaves in dir what a power loss would of a filled volume.
func cutPower(t *testing.T, dir string) (logs []*log.Log) {
	disk := simfs.New(1)
	t.Cleanup(disk.Mount())
	_, logs = fillVolume(t, disk.Path("v"))
	for name, data := range disk.Crash(simfs.LoseAll).Files() {
		inside, err := filepath.Rel("v", name)
		require.NoError(t, err)
		path := filepath.Join(dir, inside)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, data, 0o644))
	}
	return logs
}

// linesOf returns what a consumer gets from each log, at each isolation.
func linesOf(t *testing.T, logs []*log.Log) (all []map[isolation][]string) {
	for _, l := range logs {
		byLevel := make(map[isolation][]string)
		for _, level := range isolations {
			lines, err := consume(l, strakeIsolation[level])
			require.NoError(t, err)
			byLevel[level] = lines
		}
		require.Len(t, byLevel[toLastStable], 6)
		all = append(all, byLevel)
	}
	return all
}

func TestHandOverOfAVolumeToKafka(t *testing.T) {
	kafka, err := StartDriver(t.Context())
	require.NoError(t, err)
	t.Cleanup(kafka.Kill)

	for name, leave := range map[string]func(t *testing.T, dir string) []map[isolation][]string{
		"closed": func(t *testing.T, dir string) []map[isolation][]string {
			v, logs := fillVolume(t, dir)
			lines := linesOf(t, logs)
			require.NoError(t, v.Close())
			return lines
		},
		"recovered after a power loss": func(t *testing.T, dir string) []map[isolation][]string {
			lines := linesOf(t, cutPower(t, dir))
			warnings, err := log.RepairVolume(dir, log.VolumeOptions{})
			require.NoError(t, err)
			require.Empty(t, warnings)
			return lines
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			want := leave(t, dir)
			require.NoError(t, os.WriteFile(filepath.Join(dir, layout.BrokerMetaFile), []byte("version=1\nnode.id=1\n"), 0o644))
			for i, name := range volumeLogs {
				requireKafkaGoesOn(t, kafka, filepath.Join(dir, name), want[i])
			}

			// The volume takes its logs back, with what Kafka has added.
			v, err := log.OpenVolume(dir, log.VolumeOptions{})
			require.NoError(t, err)
			for i, name := range volumeLogs {
				l, err := v.Open(name, log.Options{Mode: log.Standalone})
				require.NoError(t, err)
				lines, err := consume(l, log.ReadCommitted)
				require.NoError(t, err)
				last := len(lines) - 1
				require.Equal(t, want[i][toLastStable], lines[:last])
				require.Contains(t, lines[last], "from Kafka")
			}
			require.NoError(t, v.Close())
		})
	}
}

// requireKafkaGoesOn has Kafka load a log, read these lines from it, and append a record.
func requireKafkaGoesOn(t *testing.T, kafka *Driver, dir string, want map[isolation][]string) {
	call := func(op string, a args, result any) {
		a.Now = time.Now().UnixMilli()
		require.NoError(t, kafka.Call("log."+op, a, result), "%s in %s", op, dir)
	}
	call("open", args{Dir: dir, Config: map[string]string{"cleanup.policy": "delete"}}, nil)
	var loaded state
	call("state", args{}, &loaded)
	call("setHighWatermark", args{Offset: loaded.Offsets.LogEnd}, nil)
	require.Greater(t, len(loaded.Segments), 1)
	for _, level := range isolations {
		var lines []string
		call("consume", args{Isolation: level}, &lines)
		require.Equal(t, want[level], lines, "%s at %s", dir, level)
	}
	batch, err := record.AppendBatch(nil, record.Encoding{}, record.Record{Value: []byte("from Kafka")})
	require.NoError(t, err)
	call("append", args{Batches: batch}, nil)
	call("close", args{}, nil)
}

// buildFirstRelease returns its command.
func buildFirstRelease(t *testing.T) *cluster {
	source := t.TempDir()
	run := func(dir, name string, arguments ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), name, arguments...)
		cmd.Dir = dir
		return cmd.CombinedOutput()
	}
	if output, err := run(".", "git", "cat-file", "-e", firstRelease+"^{commit}"); err != nil {
		t.Skipf("this checkout lacks the history: %v: %s", err, output)
	}
	for _, step := range [][]string{
		{"../..", "git", "archive", "--output", filepath.Join(source, "source.tar"), firstRelease},
		{source, "tar", "-xf", "source.tar"},
		{source, "go", "build", "-trimpath", "-buildvcs=false", "-o", "strake", "./cmd/strake"},
	} {
		output, err := run(step[0], step[1], step[2:]...)
		require.NoError(t, err, "%s: %s", step, output)
	}
	return &cluster{T: t, command: filepath.Join(source, "strake")}
}

// hashesOf leaves out the log's lock, which a writer clears before it reads anything.
func hashesOf(t *testing.T, dir string) map[string]uint64 {
	hashes := make(map[string]uint64)
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == layout.LockFile {
			return err
		}
		data, err := os.ReadFile(path)
		hashes[entry.Name()] = xxhash.Sum64(data)
		return err
	}))
	return hashes
}

// requireRefused has the commands of the first release refuse a log, and change nothing.
// One that is awake stops a writer by its lock instead, and may be sealing a segment.
func (c *cluster) requireRefused(dir string, awake bool) {
	before := hashesOf(c.T, dir)
	reading := [][]string{{"consume"}, {"offsets"}, {"describe"}, {"verify"}, {"txn", "list"}, {"repair"}}
	writing := [][]string{{"produce"}, {"trim", "--before", "1"}, {"truncate", "--to", "1"}, {"clean", "--retention", "0"}}
	for i, call := range slices.Concat(reading, writing) {
		want := "written by a newer version of Strake"
		if awake && i >= len(reading) {
			want = "another writer has"
		}
		_, err := c.strake("refused\n", append(call, dir)...)
		require.ErrorContains(c, err, "exit status 1")
		require.ErrorContains(c, err, want)
	}
	if !awake {
		require.Equal(c, before, hashesOf(c.T, dir))
	}
}

func (c *cluster) requireTakesOver(volume, values string) {
	c.mustStrake("", "verify", volume)
	for _, name := range volumeLogs {
		dir := filepath.Join(volume, name)
		c.mustStrake("more\n", "produce", dir)
		require.Equal(c, values+"more\n", c.mustStrake("", "consume", dir, "--isolation", "committed"))
	}
}

func TestHandOverOfAVolumeToTheFirstRelease(t *testing.T) {
	old := buildFirstRelease(t)

	t.Log("It refuses the logs of a running volume, parked or not, and they go on")
	dir := t.TempDir()
	v, logs := fillVolume(t, dir)
	for i, l := range logs {
		_, err := l.Append(record.Record{Value: []byte("awake")})
		require.NoError(t, err)
		old.requireRefused(l.Dir(), true)
		old.requireRefused(logs[(i+1)%len(logs)].Dir(), false)
	}

	t.Log("It reads and writes them after a clean close")
	require.NoError(t, v.Close())
	old.requireTakesOver(dir, committedValues+"awake\n")

	t.Log("After a power loss it refuses them until the journal has been replayed")
	dir = t.TempDir()
	cutPower(t, dir)
	for _, name := range volumeLogs {
		old.requireRefused(filepath.Join(dir, name), false)
	}
	_, err := log.RepairVolume(dir, log.VolumeOptions{})
	require.NoError(t, err)
	old.requireTakesOver(dir, committedValues)
}
