package kerneltest

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// commitAcross adds a record to each log, and commits all or aborts all.
func commitAcross(v *log.Volume, logs []*log.Log, r record.Record, commit bool) (err error) {
	var txns []*log.Txn
	for _, l := range logs {
		var tx *log.Txn
		if tx, err = l.Begin(); err != nil {
			break
		}
		txns = append(txns, tx)
		if _, err = tx.Append(r); err != nil {
			break
		}
	}
	if err == nil && commit {
		if err = v.Commit(txns...); err == nil {
			return nil
		}
	}
	for _, tx := range txns {
		err = errors.Join(err, tx.Abort())
	}
	return err
}

func (s *stress) commitWorker(v *log.Volume, logs []*log.Log) {
	s.worker("commit across logs", func(random *rand.Rand) error {
		kind, order := "committed", random.Perm(len(logs))
		if random.IntN(4) == 0 {
			kind = "aborted"
		}
		return commitAcross(v, []*log.Log{logs[order[0]], logs[order[1]]}, sealedRecord(random, kind), kind == "committed")
	})
}

// ledgers are logs that nothing cuts, so that each must end with exactly what was committed.
type ledgers struct {
	logs []*log.Log

	mu        sync.Mutex
	committed []string
}

func (b *ledgers) commit(v *log.Volume, random *rand.Rand) error {
	r, commit := sealedRecord(random, "entry"), random.IntN(4) > 0
	err := commitAcross(v, b.logs, r, commit)
	if err == nil && commit {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.committed = append(b.committed, string(r.Value))
	}
	return err
}

func (b *ledgers) requireBalanced(t *testing.T) {
	require.NotEmpty(t, b.committed)
	for _, closed := range b.logs {
		l, err := log.Open(closed.Dir(), log.Options{ReadOnly: true})
		require.NoError(t, err)
		var found []string
		for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
			require.NoError(t, err)
			found = append(found, string(r.Value))
		}
		require.NoError(t, l.Close())
		require.ElementsMatch(t, b.committed, found, closed.Dir())
	}
}

// comeAndGo makes a log, which must be empty, and removes it.
func (s *stress) comeAndGo(v *log.Volume, random *rand.Rand) error {
	const name = "passing-0"
	l, err := v.Open(name, log.Options{SegmentBytes: 16 << 10})
	if err != nil {
		return err
	}
	if _, err := l.AppendAt(0, sealedRecord(random, "plain")); err != nil {
		return err
	}
	if err := l.Close(); err != nil {
		return err
	}
	return v.Remove(s.ctx, name, log.Options{})
}

func TestEverythingAtOnceInAVolumeKeepsRecordsIntactAndLeaksNothing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	root := quarantinedDir(t)
	var complaints strings.Builder
	logger := slog.New(slog.NewTextHandler(&complaints, nil))
	v, err := log.OpenVolume(filepath.Join(root, "volume"), log.VolumeOptions{JournalBytes: 16 << 10, MaxAwake: 2, Logger: logger})
	require.NoError(t, err)
	open := func(name string, opts log.Options) *log.Log {
		l, err := v.Open(name, opts)
		require.NoError(t, err)
		return l
	}
	var busy []*log.Log
	for policy := range policies {
		busy = append(busy, open(fmt.Sprint(policy, "-0"), stressOptions(t, root, policy)))
	}
	books := &ledgers{logs: []*log.Log{open("debit-0", log.Options{SegmentBytes: 16 << 10}), open("credit-0", log.Options{SegmentBytes: 16 << 10, Sync: log.SyncNever})}}
	observer, err := log.Open(filepath.Join(v.Dir(), "always-0"), log.Options{ReadOnly: true, KeyIndex: true})
	require.NoError(t, err)
	jobs := open("jobs-0", queueOptions)
	jobsObserver, err := log.Open(jobs.Dir(), log.Options{ReadOnly: true})
	require.NoError(t, err)

	s, finish := newStress(t)
	q := s.queue(jobs, jobsObserver)
	for _, l := range busy {
		s.writers(l)
		s.readers(l)
	}
	s.readers(observer)
	for range 2 {
		s.commitWorker(v, busy)
		s.worker("keep the books", func(random *rand.Rand) error { return books.commit(v, random) })
	}
	s.worker("come and go", func(random *rand.Rand) error { return s.comeAndGo(v, random) })
	s.warm.Wait()
	stats := v.Stats()
	assert.NoError(t, stats.Err)
	finish(v.Close, observer.Close, jobsObserver.Close)

	t.Logf("%+v", stats)
	require.Positive(t, s.seen.Load())
	require.Positive(t, stats.Parkings)
	require.Positive(t, stats.Checkpoints)
	require.Empty(t, complaints.String())
	require.Empty(t, held(t, root))
	books.requireBalanced(t)
	q.requireResumable()
	for _, l := range slices.Concat(busy, books.logs, []*log.Log{jobs}) {
		requireWhole(t, l.Dir())
		volume, err := log.VolumeOf(l.Dir())
		require.NoError(t, err)
		require.Empty(t, volume, "%s is no plain log", l.Dir())
	}
}
