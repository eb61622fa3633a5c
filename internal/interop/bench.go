package interop

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/strake/strake/record"
)

const cleanShutdownFile = ".kafka_cleanshutdown"

// A Bench times work on Kafka's log, one log at a time. The clock runs inside
// the JVM, so a call's own cost is not counted.
type Bench struct {
	driver *Driver
}

// A Timing is how long some work took, and what it covered.
type Timing struct {
	Elapsed        time.Duration
	Records, Bytes int64
}

// A Workload says what [Bench.Append] writes, and how.
type Workload struct {
	RecordsPerBatch int
	// ValueBytes is the size of each value, which is text that compresses to
	// about half. Records have no key.
	ValueBytes int
	Codec      record.Codec
	// Idempotent gives the batches a producer. Transactional does too, and puts
	// them in one transaction that stays open.
	Idempotent, Transactional bool
	// Follower appends as a replica, which does not look at the records.
	Follower bool
	// Flush syncs after every batch.
	Flush bool
}

// Batch returns the first batch that the workload appends to an empty log, so
// that other logs can be given the same bytes. Each later batch is one
// millisecond younger, and continues the sequence.
func (w Workload) Batch() (record.Batch, error) {
	const hexDigits = "0123456789abcdef"
	random := rand.New(rand.NewPCG(1, 1))
	records := make([]record.Record, w.RecordsPerBatch)
	for i := range records {
		records[i].Value = make([]byte, w.ValueBytes)
		for j := range records[i].Value {
			records[i].Value[j] = hexDigits[random.IntN(len(hexDigits))]
		}
	}
	enc := record.Encoding{Codec: w.Codec, Transactional: w.Transactional, Now: 1_700_000_000_000}
	if w.Idempotent || w.Transactional {
		enc.Producer = &record.Producer{ID: 1}
	}
	return record.AppendBatch(nil, enc, records...)
}

// StartBench starts a JVM with a broker's heap and collector, which is killed
// if ctx ends. Without Java the error is [ErrNoJava].
func StartBench(ctx context.Context) (*Bench, error) {
	driver, err := startJavaDriver(ctx, []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"})
	if err != nil {
		return nil, err
	}
	return &Bench{driver}, nil
}

// Open times loading or creating the log in dir, which must be named like
// "bench-0" and have its parent to itself: checkpoints are kept there.
//
// After [Bench.CloseLog] this is a clean open. After [ForgetShutdown] as well,
// it recovers every segment. The Timing counts what the log holds.
func (b *Bench) Open(dir string, segmentBytes int64) (Timing, error) {
	return b.time("open", map[string]any{"dir": dir, "segmentBytes": segmentBytes})
}

// ForgetShutdown makes the closed log in dir look as if its broker had died
// before flushing anything.
func ForgetShutdown(dir string) error {
	parent := filepath.Dir(dir)
	return errors.Join(
		os.Remove(filepath.Join(parent, cleanShutdownFile)),
		os.Remove(filepath.Join(parent, "recovery-point-offset-checkpoint")))
}

// Append times appending batches that were encoded beforehand. Rolled segments
// are flushed in the background, which may go on until [Bench.CloseLog].
func (b *Bench) Append(w Workload, batches int) (Timing, error) {
	batch, err := w.Batch()
	if err != nil {
		return Timing{}, err
	}
	return b.time("append", map[string]any{"batch": batch, "count": batches, "follower": w.Follower, "flush": w.Flush})
}

// Scan times visiting every record and checking every CRC. The Timing counts
// the bytes of the values.
func (b *Bench) Scan() (Timing, error) { return b.time("scan", nil) }

// Read times reading n records at random offsets, with their batches' CRCs.
func (b *Bench) Read(n int) (Timing, error) { return b.time("read", map[string]any{"count": n}) }

// LookUp times finding the offsets of n random times.
func (b *Bench) LookUp(n int) (Timing, error) { return b.time("lookUp", map[string]any{"count": n}) }

// CloseLog flushes and closes the open log.
func (b *Bench) CloseLog() error { return b.driver.Call("bench.close", nil, nil) }

// WarmUp runs every kind of work on the workload's batches for about d, so that
// the JVM has compiled it. It works in a temporary directory under dir, and no
// log may be open.
func (b *Bench) WarmUp(dir string, w Workload, d time.Duration) error {
	for deadline := time.Now().Add(d); time.Now().Before(deadline); {
		if err := b.warmUpOnce(dir, w); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bench) warmUpOnce(dir string, w Workload) error {
	const (
		logBytes     = 4 << 20
		maxFlushes   = 500
		randomVisits = 2000
	)
	batch, err := w.Batch()
	if err != nil {
		return err
	}
	batches := max(1, logBytes/len(batch))
	if w.Flush {
		batches = min(batches, maxFlushes)
	}
	parent, err := os.MkdirTemp(dir, "warm-up")
	if err != nil {
		return err
	}
	defer os.RemoveAll(parent)
	logDir, segmentBytes := filepath.Join(parent, "bench-0"), int64(max(logBytes/4, len(batch)))
	untimed := func(_ Timing, err error) error { return err }
	return errors.Join(
		untimed(b.Open(logDir, segmentBytes)),
		untimed(b.Append(w, batches)),
		untimed(b.Scan()),
		untimed(b.Read(randomVisits)),
		untimed(b.LookUp(randomVisits)),
		b.CloseLog(),
		ForgetShutdown(logDir),
		untimed(b.Open(logDir, segmentBytes)),
		b.CloseLog())
}

// Close ends the JVM.
func (b *Bench) Close() error { return b.driver.Close() }

func (b *Bench) time(op string, args map[string]any) (t Timing, err error) {
	err = b.driver.Call("bench."+op, args, &t)
	return t, err
}
