package log_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var backups = flag.Int("backups", 3, "how many backups to take of a busy log, and of a busy volume")

var busyOptions = log.Options{
	SegmentBytes: 8 << 10, Retention: log.Retention{Bytes: 64 << 10}, Compaction: log.Compaction{Enabled: true, TombstoneAge: log.KeepNone},
}

// keepBusy repeats each piece of work without pause, until the test ends.
func keepBusy(t *testing.T, work ...func(*rand.Rand) error) {
	ctx, cancel := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	for i, step := range work {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for ok := true; ok && ctx.Err() == nil; {
				ok = assert.NoError(t, step(random))
			}
		})
	}
	t.Cleanup(func() {
		cancel()
		workers.Wait()
	})
}

func cleaning(l *log.Log) func(*rand.Rand) error {
	return func(*rand.Rand) error { return errorOf(l.Clean(context.Background())) }
}

// paced has work give way to cleaning while that is far behind, or a fast disk would let the
// log grow without bound.
func paced(l *log.Log, work func(*rand.Rand) error) func(*rand.Rand) error {
	return func(random *rand.Rand) error {
		if o := l.Offsets(); o.LogEnd-o.LogStart > 3000 {
			return errors.Join(work(random), cleaning(l)(random))
		}
		return work(random)
	}
}

func awaitCleaning(t *testing.T, l *log.Log) {
	require.Eventually(t, func() bool { return l.Offsets().LogStart > 0 }, 3*patience, time.Millisecond, "retention has begun")
}

var padding = strings.Repeat(".", 300)

// A ledger has the records that a log has committed.
type ledger struct {
	// writing is shared from a commit's beginning until it is noted.
	writing sync.RWMutex
	mu      sync.Mutex
	records []record.Record
}

func (g *ledger) note(r record.Record, info log.AppendInfo) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.Offset = info.FirstOffset
	g.records = append(g.records, r)
}

// from forgets the records below an offset, and returns the others.
func (g *ledger) from(start int64) []record.Record {
	g.writing.Lock()
	defer g.writing.Unlock()
	g.records = slices.DeleteFunc(g.records, func(r record.Record) bool { return r.Offset < start })
	return slices.Clone(g.records)
}

// randomRecord has a key that comes again soon, late or never, and is now and then a tombstone.
func randomRecord(random *rand.Rand) record.Record {
	key := fmt.Sprint(random.IntN([...]int{20, 400, 1 << 30}[random.IntN(3)]))
	if random.IntN(10) == 0 {
		return tombstone(key)
	}
	return pair(key, fmt.Sprint(random.Int(), padding))
}

// requireAcknowledged wants each record that was acknowledged before a backup, unless the copy
// itself has what removed it, and no record that was not committed.
func requireAcknowledged(t *testing.T, c *log.Log, before, since []record.Record) {
	offsets, copied, newestCopied := c.Offsets(), map[int64]record.Record{}, map[string]int64{}
	for _, r := range must(readAll(c, log.Earliest, log.ReadCommitted)) {
		copied[r.Offset], newestCopied[string(r.Key)] = r, r.Offset
	}
	newest, known := map[string]int64{}, 0
	for _, r := range since {
		if r.Offset < offsets.LogEnd {
			newest[string(r.Key)] = max(newest[string(r.Key)], r.Offset)
		}
		if found, has := copied[r.Offset]; has {
			require.Equal(t, r.Value, found.Value)
			known++
		}
	}
	require.Len(t, copied, known, "a record is there that was never committed")
	for _, r := range before {
		require.Less(t, r.Offset, offsets.LogEnd)
		last, hasKey := newestCopied[string(r.Key)]
		if r.Offset >= offsets.LogStart && newest[string(r.Key)] == r.Offset && (r.Value != nil || hasKey) {
			require.True(t, hasKey && last == r.Offset, "the copy lacks offset %d", r.Offset)
		}
	}
}

func TestEveryBackupOfABusyLogHasWhatWasAcknowledged(t *testing.T) {
	root := t.TempDir()
	l := openLog(t, filepath.Join(root, "orders-0"), busyOptions)
	reader := openLog(t, l.Dir(), log.Options{ReadOnly: true})
	var g ledger
	appendOne := func(random *rand.Rand) error {
		g.writing.RLock()
		defer g.writing.RUnlock()
		r := randomRecord(random)
		info, err := l.Append(r)
		g.note(r, info)
		return err
	}
	transact := func(random *rand.Rand) error {
		txn, r := must(l.Begin()), randomRecord(random)
		info, err := txn.Append(r)
		if err != nil || random.IntN(3) == 0 {
			return errors.Join(err, txn.Abort())
		}
		g.writing.RLock()
		defer g.writing.RUnlock()
		g.note(r, info)
		return txn.Commit()
	}
	transact = paced(l, transact)
	keepBusy(t, paced(l, appendOne), transact, transact, cleaning(l))
	awaitCleaning(t, l)

	var longest time.Duration
	for i := range *backups {
		source, dir := []*log.Log{l, reader}[i%2], filepath.Join(root, "repeated")
		if i%3 == 2 {
			dir = filepath.Join(root, "fresh")
			check(os.RemoveAll(dir))
		}
		before, began := g.from(l.Offsets().LogStart), time.Now()
		offsets, err := source.Backup(t.Context(), dir)
		require.NoError(t, err, "backup %d", i)
		longest = max(longest, time.Since(began))
		require.Equal(t, offsets, requireSound(t, dir))
		require.LessOrEqual(t, offsets.LogStart, l.Offsets().LogStart)
		c := must(log.Open(dir, log.Options{MustExist: true}))
		requireAcknowledged(t, c, before, g.from(offsets.LogStart))
		check(c.Close())
	}
	t.Logf("%d backups of at most %v, up to offset %d", *backups, longest, l.Offsets().LogEnd)
}

// A commitLedger has the parts of the commits across logs: an offset for each log's name.
type commitLedger struct {
	mu           sync.Mutex
	parts        map[string]map[string]int64 // by key
	acknowledged map[string]bool
}

func (g *commitLedger) commit(v *log.Volume, logs map[string]*log.Log, random *rand.Rand) error {
	key, parts := fmt.Sprint("commit ", random.Int64()), map[string]int64{}
	var txns []*log.Txn
	for name, l := range logs {
		if len(txns) == 2 && random.IntN(2) == 0 {
			break
		}
		txn := must(l.Begin())
		defer txn.Abort() //nolint:errcheck // It has mostly been committed.
		txns, parts[name] = append(txns, txn), must(txn.Append(pair(key, padding))).FirstOffset
	}
	if random.IntN(5) == 0 {
		return nil
	}
	g.mu.Lock()
	g.parts[key] = parts
	g.mu.Unlock()
	err := v.Commit(txns...)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.acknowledged[key] = true
	return err
}

func (g *commitLedger) acknowledgedIn(logs map[string]*log.Log) map[string]bool {
	starts := map[string]int64{}
	for name, l := range logs {
		starts[name] = l.Offsets().LogStart
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	acknowledged := maps.Clone(g.acknowledged)
	for key := range acknowledged { // those that retention has taken are forgotten
		isLeft := false
		for name, offset := range g.parts[key] {
			isLeft = isLeft || offset >= starts[name]
		}
		if !isLeft {
			delete(g.acknowledged, key)
			delete(g.parts, key)
			delete(acknowledged, key)
		}
	}
	return acknowledged
}

// checkWhole wants all that retention has left of each commit which shows, or is wanted. It
// closes the logs.
func (g *commitLedger) checkWhole(wanted map[string]bool, names []string, open func(name string) (*log.Log, error)) error {
	offsets, shown, wanted := map[string]log.Offsets{}, map[[2]string]bool{}, maps.Clone(wanted)
	for _, name := range names {
		l := must(open(name))
		for _, r := range must(readAll(l, log.Earliest, log.ReadCommitted)) {
			if key := string(r.Key); strings.HasPrefix(key, "commit") {
				shown[[2]string{name, key}], wanted[key] = true, true
			}
		}
		offsets[name] = l.Offsets()
		check(l.Close())
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for key := range wanted {
		if g.parts[key] == nil {
			return fmt.Errorf("%s was aborted, and shows", key)
		}
		for name, offset := range g.parts[key] {
			if offset >= offsets[name].LogStart && !shown[[2]string{name, key}] {
				return fmt.Errorf("%s is there in part: %s lacks offset %d of %+v", key, name, offset, offsets[name])
			}
		}
	}
	for name, o := range offsets {
		if o.LastStable != o.LogEnd {
			return fmt.Errorf("%s has a hanging transaction: %+v", name, o)
		}
	}
	return nil
}

func readOnlyIn(dir string) func(string) (*log.Log, error) {
	return func(name string) (*log.Log, error) {
		return log.Open(filepath.Join(dir, name), log.Options{ReadOnly: true})
	}
}

func TestNoBackupOfABusyVolumeHasACommitInPart(t *testing.T) {
	root := t.TempDir()
	v := must(log.OpenVolume(filepath.Join(root, "volume"), log.VolumeOptions{JournalBytes: 256 << 10}))
	t.Cleanup(func() { check(v.Close()) })
	names, logs := []string{"compacted", "orders-0", "raft/outbox"}, map[string]*log.Log{}
	for _, name := range names {
		opts := busyOptions
		opts.Compaction.Enabled = name == "compacted"
		logs[name] = must(v.Open(name, opts))
	}
	g := commitLedger{parts: map[string]map[string]int64{}, acknowledged: map[string]bool{}}
	commit := func(random *rand.Rand) error { return g.commit(v, logs, random) }
	rewrite := func(*rand.Rand) error { return errorOf(logs["compacted"].Append(pair("hot", padding))) }
	cleanAll := func(random *rand.Rand) error { return cleaning(logs[names[random.IntN(len(names))]])(random) }
	commit = paced(logs["compacted"], commit)
	keepBusy(t, commit, commit, commit, paced(logs["compacted"], rewrite), cleanAll)
	awaitCleaning(t, logs["orders-0"])

	var total seam.CopyReport
	var longest time.Duration
	overtaken := 0
	for i := range *backups {
		dir := filepath.Join(root, "repeated")
		if i%3 == 2 {
			dir = filepath.Join(root, "fresh")
			check(os.RemoveAll(dir))
		}
		before, began := g.acknowledgedIn(logs), time.Now()
		report, err := seam.Copy(t.Context(), v.Dir(), dir, log.Options{}, seam.CopyOptions{Warn: func(err error) {
			if strings.Contains(err.Error(), "cleaned beyond") {
				overtaken++
			}
		}})
		require.NoError(t, err, "backup %d", i)
		longest = max(longest, time.Since(began))
		total.Committed, total.Aborted = total.Committed+report.Committed, total.Aborted+report.Aborted
		for _, name := range names {
			require.LessOrEqual(t, requireSound(t, filepath.Join(dir, name)).LogStart, logs[name].Offsets().LogStart)
		}
		require.NoError(t, g.checkWhole(before, names, readOnlyIn(dir)), "backup %d", i)
		opened := must(log.OpenVolume(dir, log.VolumeOptions{}))
		require.NoError(t, g.checkWhole(before, names, func(name string) (*log.Log, error) { return opened.Open(name, log.Options{MustExist: true}) }))
		check(opened.Close())
	}
	t.Logf("%d backups of at most %v supplied %d commit and %d abort markers; cleaning overtook %d logs",
		*backups, longest, total.Committed, total.Aborted, overtaken)
}

func TestCopyingLogsOneAfterAnotherLeavesACommitInPart(t *testing.T) {
	disk, _ := newDisk(t)
	v, a, b := volumeOfTwo(t, disk.Path("v"))
	g := commitLedger{parts: map[string]map[string]int64{}, acknowledged: map[string]bool{}}
	must(a.Backup(t.Context(), disk.Path("backup/a")))
	for random := rand.New(rand.NewPCG(0, 0)); len(g.parts) == 0; {
		check(g.commit(v, map[string]*log.Log{"a": a, "b": b}, random))
	}
	must(b.Backup(t.Context(), disk.Path("backup/b")))
	require.ErrorContains(t, g.checkWhole(map[string]bool{}, []string{"a", "b"}, readOnlyIn(disk.Path("backup"))), "in part")
}
