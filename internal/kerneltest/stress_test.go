package kerneltest

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var stressRounds = flag.Int64("stress.rounds", 4, "how often every kind of worker must have run before the log is closed")

// A stress runs workers until each has done its rounds, and then closes the logs
// under them.
type stress struct {
	*testing.T
	ctx     context.Context
	running sync.WaitGroup
	warm    sync.WaitGroup
	seeds   atomic.Uint64
	seen    atomic.Int64
	cuts    sync.Map // of cutCount, by directory
	// closing says that the logs may be closed, and closers are for what is closed after them.
	closing atomic.Bool
	closers []func() error
}

func newStress(t *testing.T) (s *stress, finish func(closers ...func() error)) {
	seam.KeysPerRun.Store(32)
	t.Cleanup(func() { seam.KeysPerRun.Store(0) })
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	s = &stress{T: t, ctx: ctx}
	return s, func(closers ...func() error) {
		s.closing.Store(true)
		assert.NoError(t, ctx.Err())
		for _, closeOne := range append(closers, s.closers...) {
			assert.NoError(t, closeOne())
		}
		cancel()
		s.running.Wait()
	}
}

func (s *stress) worker(name string, round func(*rand.Rand) error) {
	s.workUntil(name, func() bool { return true }, round)
}

// workUntil is worker for one that needs more than its rounds to have done its part.
func (s *stress) workUntil(name string, done func() bool, round func(*rand.Rand) error) {
	random := rand.New(rand.NewPCG(1, s.seeds.Add(1)))
	s.warm.Add(1)
	warm := sync.OnceFunc(s.warm.Done)
	s.running.Go(func() {
		defer warm()
		for n := int64(1); s.ctx.Err() == nil; n++ {
			switch err := round(random); {
			case errors.Is(err, log.ErrClosed) || errors.Is(err, context.Canceled):
				return
			case err != nil && !errors.Is(err, log.ErrTruncated) && !errors.Is(err, log.ErrOffsetOutOfRange):
				s.Errorf("%s: %v", name, err)
				return
			}
			if n >= *stressRounds && done() || s.Failed() {
				warm()
			}
		}
	})
}

// sealedRecord carries its own checksum, so that any mix-up of bytes shows.
func sealedRecord(random *rand.Rand, kind string) record.Record {
	return sealed(random, fmt.Sprint("key ", random.IntN(50)), kind)
}

func sealed(random *rand.Rand, name, kind string) record.Record {
	key := []byte(name)
	value := bytes.Repeat(fmt.Appendf(nil, "%s %d;", kind, random.Uint32()), 1+random.IntN(20))
	return record.Record{Key: key, Value: fmt.Appendf(value, "%08x", crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value))}
}

func (s *stress) check(last *int64, offset int64, key, value []byte, isolation log.Isolation) {
	body, sum := value[:len(value)-8], string(value[len(value)-8:])
	if offset <= *last || sum != fmt.Sprintf("%08x", crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, body)) ||
		isolation == log.ReadCommitted && bytes.HasPrefix(value, []byte("aborted")) {
		s.Errorf("after offset %d, isolation %d shows offset %d with %q: %q", *last, isolation, offset, key, value)
	}
	*last = offset
	s.seen.Add(1)
}

func transact(l *log.Log, random *rand.Rand) error {
	tx, err := l.Begin()
	if err != nil {
		return err
	}
	kind, end := "committed", tx.Commit
	if random.IntN(2) == 0 {
		kind, end = "aborted", tx.Abort
	}
	for range 1 + random.IntN(3) {
		if _, err := tx.Append(sealedRecord(random, kind)); err != nil {
			return errors.Join(err, tx.Abort())
		}
	}
	return end()
}

// afterChange keeps a reader from spinning on a log that stands still.
func (s *stress) afterChange(l *log.Log, round func(*rand.Rand) error) func(*rand.Rand) error {
	changed := make(chan struct{}, 1)
	s.Cleanup(l.Notify(changed))
	return func(random *rand.Rand) error {
		select {
		case <-changed:
		case <-s.ctx.Done():
		}
		return round(random)
	}
}

func (s *stress) readers(l *log.Log) {
	s.pointReaders(l)
	s.consumer(l, fmt.Sprint("read-only: ", l.Options().ReadOnly))
	s.worker("follow", func(random *rand.Rand) error {
		last, left, isolation := int64(-1), 1+random.IntN(100), log.Isolation(random.IntN(2))
		for r, err := range l.Follow(s.ctx, int64(-1-random.IntN(2)), isolation) {
			if left--; err != nil || left == 0 {
				return err
			}
			s.check(&last, r.Offset, r.Key, r.Value, isolation)
		}
		return nil
	})
	s.worker("scan", s.afterChange(l, func(*rand.Rand) error {
		last := int64(-1)
		return l.Scan(s.ctx, log.Earliest, log.ReadCommitted, func(r *record.View) bool {
			if r.Offset%64 == 0 {
				runtime.Gosched() // with the bytes on loan
			}
			s.check(&last, r.Offset, r.Key, r.Value, log.ReadCommitted)
			return true
		})
	}))
	s.worker("fetch", s.afterChange(l, func(*rand.Rand) error {
		f, err := l.Fetch(s.ctx, log.FetchRequest{Offset: log.Earliest, Isolation: log.ReadCommitted})
		if err != nil {
			return err
		}
		defer f.Close()
		runtime.Gosched()
		data, err := f.Bytes()
		for b := record.Batch(nil); err == nil && len(data) > 0; {
			if b, data, err = record.Split(data); err == nil {
				err = b.CheckCRC()
			}
		}
		return err
	}))
	s.worker("metadata", s.afterChange(l, func(*rand.Rand) error {
		m, err := l.Metadata(s.ctx, log.MetadataFilter{})
		if o := m.Offsets; o.LogStart > o.LastStable || o.LastStable > o.HighWatermark || o.HighWatermark > o.LogEnd {
			s.Errorf("offsets out of order: %+v", o)
		}
		_, lookupErr := l.ListOffset(s.ctx, log.MaxTimestamp, log.ReadCommitted)
		l.Stats()
		return errors.Join(err, lookupErr)
	}))
}

func isBuried(l *log.Log) bool { return l.Stats().Bytes > 256<<10 }

// yielding is paced for a writer that leaves the cleaning to the others.
func (s *stress) yielding(l *log.Log, round func(*rand.Rand) error) func(*rand.Rand) error {
	wait := s.afterChange(l, func(*rand.Rand) error { return nil })
	return func(random *rand.Rand) error {
		for isBuried(l) && s.ctx.Err() == nil {
			_ = wait(random) // it has no error
		}
		return round(random)
	}
}

// paced keeps unsynced writers from burying the cleaner in segments.
func (s *stress) paced(l *log.Log, round func(*rand.Rand) error) func(*rand.Rand) error {
	return func(random *rand.Rand) error {
		if isBuried(l) {
			_, err := l.Clean(s.ctx)
			return err
		}
		return round(random)
	}
}

func (s *stress) writers(l *log.Log) {
	s.conditionalWriters(l)
	s.passingCursors(l)
	for range 2 {
		s.worker("append", s.paced(l, func(random *rand.Rand) error {
			_, err := l.Append(sealedRecord(random, "plain"), sealedRecord(random, "plain"))
			return err
		}))
		s.worker("transact", s.paced(l, func(random *rand.Rand) error { return transact(l, random) }))
	}
	s.worker("clean", func(*rand.Rand) error {
		_, err := l.Clean(s.ctx)
		return errors.Join(err, l.Sync())
	})
	s.worker("cut", func(random *rand.Rand) error {
		// Waiting for the log to grow keeps it from being cut down to nothing.
		for r, err := range l.Follow(s.ctx, log.Latest, log.ReadUncommitted) {
			if err != nil {
				return err
			}
			if r.Offset%60 == 0 {
				break
			}
		}
		o := l.Offsets()
		if random.IntN(4) == 0 {
			return l.DeleteBefore(o.LogStart + random.Int64N(o.HighWatermark-o.LogStart+1)/4)
		}
		s.cutCount(l).Add(1)
		defer s.cutCount(l).Add(1)
		return l.TruncateTo(max(o.LogStart, o.LogEnd-random.Int64N(40)))
	})
}

// held lists the descriptors and accessible mappings of files under dir.
func held(t *testing.T, dir string) (found []string) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil // only Linux says
	}
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, dir) && !strings.Contains(line, " ---") {
			found = append(found, line)
		}
	}
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, dir) {
			found = append(found, target)
		}
	}
	return found
}

// stressOptions has a log with the policy of that name be compacted, or tiered to a store in root.
func stressOptions(t *testing.T, root, policy string) log.Options {
	opts := log.Options{Sync: policies[policy], SegmentBytes: 16 << 10, IndexInterval: 256, KeyIndex: true, Retention: log.Retention{Bytes: 128 << 10}}
	opts.OnEvent = func(e log.Event) {
		if failure, ok := e.(log.BackgroundFailure); ok {
			t.Errorf("%s: %v", failure.Task, failure.Err)
		}
	}
	if opts.Compaction.Enabled = policy != "interval"; !opts.Compaction.Enabled {
		opts.Tier = log.Tier{URL: "file://" + filepath.Join(root, "store"), Local: log.Retention{Bytes: 64 << 10}}
	}
	return opts
}

func requireWhole(t *testing.T, dir string) {
	found, err := log.Verify(t.Context(), dir, log.Options{})
	require.NoError(t, err)
	require.Empty(t, found.Damage)
	require.Empty(t, found.Rebuildable)
}

func TestEverythingAtOnceKeepsRecordsIntactAndLeaksNothing(t *testing.T) {
	// With a thread each, busy workers neither starve those in system calls nor
	// are interrupted only where Go would.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	for name := range policies {
		t.Run(name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			root := quarantinedDir(t)
			l, err := log.Open(filepath.Join(root, "log"), stressOptions(t, root, name))
			require.NoError(t, err)
			observer, err := log.Open(l.Dir(), log.Options{ReadOnly: true, KeyIndex: true})
			require.NoError(t, err)
			options := queueOptions
			options.Sync = policies[name]
			jobs, err := log.Open(filepath.Join(root, "jobs"), options)
			require.NoError(t, err)
			jobsObserver, err := log.Open(jobs.Dir(), log.Options{ReadOnly: true})
			require.NoError(t, err)

			s, finish := newStress(t)
			q := s.queue(jobs, jobsObserver)
			s.writers(l)
			s.readers(l)
			s.readers(observer)
			s.warm.Wait()
			finish(l.Close, observer.Close, jobs.Close, jobsObserver.Close)

			require.Positive(t, s.seen.Load())
			require.Empty(t, held(t, root))
			requireWhole(t, l.Dir())
			q.requireResumable()
		})
	}
}
