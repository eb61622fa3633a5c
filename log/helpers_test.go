package log_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func TestMain(m *testing.M) {
	// The command line overrides these.
	check(flag.Set("rapid.seed", "1"))
	check(flag.Set("rapid.checks", "15"))
	check(flag.Set("rapid.steps", "80"))
	check(flag.Set("rapid.nofailfile", "true"))
	goleak.VerifyTestMain(m)
}

// patience bounds a wait that only a fault can make long.
const patience = 20 * time.Second

// newDisk returns a file system in memory, and a path for a log in it. The test
// fails if it leaves a file open or mapped.
func newDisk(t *testing.T) (disk *simfs.FS, dir string) {
	disk = simfs.New(1)
	t.Cleanup(disk.Mount())
	t.Cleanup(func() { require.Empty(t, disk.Leaks()) })
	return disk, disk.Path("orders-0")
}

// kill returns what the death of the process would leave of a disk.
func kill(t *testing.T, disk *simfs.FS) (successor *simfs.FS, dir string) {
	successor = disk.Clone().Kill()
	t.Cleanup(successor.Mount())
	return successor, successor.Path("orders-0")
}

func openLog(t testing.TB, dir string, opts log.Options) *log.Log {
	t.Helper()
	l, err := log.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() }) // some tests fail it on purpose
	return l
}

func newLog(t *testing.T, opts log.Options) *log.Log {
	t.Helper()
	_, dir := newDisk(t)
	return openLog(t, dir, opts)
}

func reopen(t *testing.T, l *log.Log) *log.Log {
	t.Helper()
	require.NoError(t, l.Close())
	return openLog(t, l.Dir(), l.Options())
}

func reconfigure(t *testing.T, l *log.Log, change func(*log.Options)) {
	t.Helper()
	opts := l.Options()
	change(&opts)
	require.NoError(t, l.Reconfigure(opts))
}

// A clock stands still until it is advanced.
type clock struct{ elapsed atomic.Int64 }

var epoch = time.UnixMilli(1_800_000_000_000)

func (c *clock) now() time.Time          { return epoch.Add(time.Duration(c.elapsed.Load())) }
func (c *clock) advance(d time.Duration) { c.elapsed.Add(int64(d)) }

// A journal collects events.
type journal struct {
	mu     sync.Mutex
	events []log.Event
}

func (j *journal) add(e log.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, e)
}

func (j *journal) all() []log.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.events)
}

func value(v string) record.Record     { return record.Record{Value: []byte(v)} }
func pair(k, v string) record.Record   { return record.Record{Key: []byte(k), Value: []byte(v)} }
func tombstone(k string) record.Record { return record.Record{Key: []byte(k)} }

func encode(enc record.Encoding, records ...record.Record) record.Batch {
	return must(record.AppendBatch(nil, enc, records...))
}

// idempotent and transactional return a producer's batch.
func idempotent(id int64, epoch int16, sequence int32, records ...record.Record) record.Batch {
	return encode(record.Encoding{Producer: &record.Producer{ID: id, Epoch: epoch, Sequence: sequence}}, records...)
}

func transactional(id int64, epoch int16, sequence int32, records ...record.Record) record.Batch {
	return encode(record.Encoding{Producer: &record.Producer{ID: id, Epoch: epoch, Sequence: sequence}, Transactional: true}, records...)
}

// replicated returns a batch as a leader has stored it.
func replicated(offset int64, leaderEpoch int32, records ...record.Record) record.Batch {
	b := encode(record.Encoding{}, records...)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(leaderEpoch)
	return b
}

func end(l *log.Log, id int64, epoch int16, commit bool) {
	must(l.EndTransaction(record.Marker{ProducerID: id, ProducerEpoch: epoch, Commit: commit}, txn.SameEpoch))
}

// fill appends a batch for each offset up to end, with a key and value that name it.
func fill(l *log.Log, end int64) {
	for offset := l.Offsets().LogEnd; offset < end; offset++ {
		must(l.Append(pair(fmt.Sprintf("k%04d", offset), fmt.Sprintf("v%04d", offset))))
	}
}

// fillSegments is fill with a roll at each of the ends but the last.
func fillSegments(l *log.Log, ends ...int64) {
	for i, end := range ends {
		if fill(l, end); i < len(ends)-1 {
			check(l.Roll())
		}
	}
}

func span(from, to int64) (offsets []int64) {
	for offset := from; offset < to; offset++ {
		offsets = append(offsets, offset)
	}
	return offsets
}

func readAll(l *log.Log, from int64, isolation log.Isolation) (records []record.Record, err error) {
	for r, err := range l.Records(from, isolation) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

func offsetsIn(l *log.Log, isolation log.Isolation) (offsets []int64) {
	for _, r := range must(readAll(l, log.Earliest, isolation)) {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func split(data []byte) (batches []record.Batch) {
	for len(data) > 0 {
		b, rest, err := record.Split(data)
		check(err)
		batches, data = append(batches, b), rest
	}
	return batches
}

// storedBatches fetches the whole log.
func storedBatches(t testing.TB, l *log.Log) (batches []record.Batch) {
	for o, next := l.Offsets(), l.Offsets().LogStart; next < o.LogEnd; {
		f := must(l.Fetch(t.Context(), log.FetchRequest{Offset: next, Isolation: log.ReadReplica}))
		batches, next = append(batches, split(must(f.Bytes()))...), f.NextOffset
		check(f.Close())
	}
	return batches
}

func bases(t *testing.T, l *log.Log) (offsets []int64) {
	for _, s := range must(l.Metadata(t.Context(), log.MetadataFilter{})).Segments {
		offsets = append(offsets, s.BaseOffset)
	}
	return offsets
}

func listOffset(t *testing.T, l *log.Log, spec int64, isolation log.Isolation) int64 {
	return must(l.ListOffset(t.Context(), spec, isolation)).Offset
}

func requireOffsets(t *testing.T, l *log.Log, start, stable, highWatermark, end int64) {
	t.Helper()
	o := l.Offsets()
	require.Equal(t, log.Offsets{LogStart: start, LastStable: stable, HighWatermark: highWatermark, LogEnd: end, Durable: o.Durable}, o)
}

func dataFile(dir string, base int64) string {
	return filepath.Join(dir, layout.Name(base, layout.Log))
}

// overwrite changes bytes of a file on any file system.
func overwrite(path string, position int64, data []byte) {
	file := must(vfs.For(path).Open(path, vfs.Write))
	must(file.WriteAt(data, position))
	check(file.Close())
}

func namesEnding(dir, suffix string) []string {
	names := slices.DeleteFunc(must(vfs.At(dir).List()), func(name string) bool { return !strings.HasSuffix(name, suffix) })
	slices.Sort(names)
	return names
}

// disown makes a closed log's directory look as if Kafka had written it.
func disown(dir string) {
	check(vfs.At(dir).Remove(layout.OwnerFile, layout.StateFile, layout.SummariesFile, layout.LockFile))
}

// receive fails the test rather than wait for ever.
func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		panic(fmt.Errorf("%s: %w", t.Name(), os.ErrDeadlineExceeded))
	}
}

const day = 24 * time.Hour

func errorOf[T any](_ T, err error) error { return err }

// changes returns every call that changes a log.
func changes(t *testing.T, l *log.Log) map[string]func() error {
	b := encode(record.Encoding{}, value("v"))
	return map[string]func() error{
		"Append":           func() error { return errorOf(l.Append(value("v"))) },
		"AppendAt":         func() error { return errorOf(l.AppendAt(l.Offsets().LogEnd, value("v"))) },
		"AppendBatch":      func() error { return errorOf(l.AppendBatch(b)) },
		"SubmitBatch":      func() error { return errorOf(l.SubmitBatch(b).Wait()) },
		"AppendReplica":    func() error { return errorOf(l.AppendReplica(b)) },
		"EndTransaction":   func() error { return errorOf(l.EndTransaction(record.Marker{}, txn.SameEpoch)) },
		"Begin":            func() error { return errorOf(l.Begin()) },
		"Clean":            func() error { return errorOf(l.Clean(t.Context())) },
		"SetHighWatermark": func() error { return l.SetHighWatermark(0) },
		"BecomeLeader":     func() error { return l.BecomeLeader(1) },
		"TruncateTo":       func() error { return l.TruncateTo(0) },
		"ResetAt":          func() error { return l.ResetAt(0) },
		"DeleteBefore":     func() error { return l.DeleteBefore(0) },
		"Sync":             l.Sync,
		"Roll":             l.Roll,
	}
}

// keepTruncationCopying borrows the last batch, so that a truncation copies what stays and
// takes the producers from the files.
func keepTruncationCopying(t *testing.T, l *log.Log) (release func()) {
	f := must(l.Fetch(t.Context(), log.FetchRequest{Offset: l.Offsets().LogEnd - 1, Isolation: log.ReadReplica}))
	return func() { check(f.Close()) }
}
