package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/strake/strake/internal/interop"
)

const kafkaName = "Kafka"

// firstWarmUps is how many times as long a new JVM is warmed up, since most of the code
// is common to all workloads.
const firstWarmUps = 8

// kafka is the one JVM of a run, started when it is first needed.
type kafka struct {
	*interop.Bench
	err    error
	warmed map[interop.Workload]bool
}

// warmKafka returns the JVM once it has compiled the code for a workload.
func (l *lab) warmKafka(w interop.Workload) (*interop.Bench, error) {
	k, warmUp := &l.kafka, l.warmUp
	if k.Bench == nil && k.err == nil {
		k.Bench, k.err = interop.StartBench(l.ctx)
		k.warmed = map[interop.Workload]bool{}
		warmUp *= firstWarmUps
	}
	if errors.Is(k.err, interop.ErrNoJava) {
		return nil, fmt.Errorf("%w: %w", errSkipped, interop.ErrNoJava)
	}
	if k.err != nil || k.warmed[w] {
		return k.Bench, k.err
	}
	k.warmed[w] = true
	return k.Bench, k.WarmUp(l.dir, w, warmUp)
}

func (k *kafka) stop() error {
	if k.Bench == nil {
		return nil
	}
	return k.Close()
}

// A kafkaLog is the log that the JVM has open.
type kafkaLog struct {
	*interop.Bench
	opening interop.Timing
}

func (k kafkaLog) Close() error { return k.CloseLog() }

func partitionIn(dir string) string { return filepath.Join(dir, "bench-0") }

func (l *lab) openKafka(dir string, w interop.Workload, segmentBytes int64) (k kafkaLog, err error) {
	if k.Bench, err = l.warmKafka(w); err == nil {
		k.opening, err = k.Open(partitionIn(dir), segmentBytes)
	}
	return k, err
}

// scanAll checks the CRCs, the number of records and the size of their values.
func (k kafkaLog) scanAll(records, bytes int64) (timing, error) {
	t, err := k.Scan()
	if err == nil {
		err = errors.Join(expect("records read back", t.Records, records), expect("bytes read back", t.Bytes, bytes))
	}
	return timing{elapsed: t.Elapsed, count: t.Records}, err
}

// inSteps adds up the timings of step, until it has done n or the time is over.
func inSteps(n, stride int64, limit time.Duration, step func(n int) (interop.Timing, error)) (total timing, _ error) {
	for ; n > 0 && total.elapsed < limit; n -= stride {
		t, err := step(int(min(n, stride)))
		if err != nil {
			return total, err
		}
		total.elapsed, total.count = total.elapsed+t.Elapsed, total.count+t.Records
	}
	return total, nil
}

// rehearsed returns a subject that discards its first trial, in which
// the JVM compiles the very code that is timed.
func (l *lab) rehearsed(name string, trial func(dir string) ([]figure, error)) subject {
	rehearsed := false
	return subject{name, func(dir string) ([]figure, error) {
		if !rehearsed {
			if _, err := l.runTrial(subject{name, trial}); err != nil {
				return nil, err
			}
			rehearsed = true
		}
		return trial(dir)
	}}
}

func (l *lab) kafkaAppends(w interop.Workload) subject {
	return l.rehearsed(kafkaName, func(dir string) (_ []figure, err error) {
		p := l.plan(loadOf(w))
		k, err := l.openKafka(dir, w, p.segmentBytes)
		if err != nil {
			return nil, err
		}
		defer closing(k, &err)
		stride := max(1, l.burst/16/p.batchBytes())
		if w.Flush {
			stride = 100
			filler := interop.Workload{RecordsPerBatch: 1, ValueBytes: fillerBytes, Flush: true}
			if _, err := k.Append(filler, int(p.fillers)); err != nil {
				return nil, err
			}
		}
		t, err := inSteps(p.batches, stride, p.limit, func(n int) (interop.Timing, error) { return k.Append(w, n) })
		if err != nil {
			return nil, err
		}
		_, err = k.scanAll(p.fillers+t.count, p.fillers*fillerBytes+t.count*int64(w.ValueBytes))
		return []figure{t.rate()}, err
	})
}

// kafkaDataSet returns the directory of a closed log.
func (l *lab) kafkaDataSet(w interop.Workload, batches, segmentBytes int64) (string, error) {
	return shared(l, fmt.Sprint(kafkaName, w, batches, segmentBytes), func(dir string) (_ string, err error) {
		k, err := l.openKafka(dir, w, segmentBytes)
		if err != nil {
			return "", err
		}
		defer closing(k, &err)
		_, err = k.Append(w, int(batches))
		return dir, err
	})
}

// kafkaReads opens a log of the standard size, warms it, and times read.
func (l *lab) kafkaReads(perBatch int, read func(k kafkaLog, records int64) (figure, error)) subject {
	return l.rehearsed(kafkaName, func(string) (_ []figure, err error) {
		w, batches := unsynced(perBatch).encoded(), l.records/int64(perBatch)
		dir, err := l.kafkaDataSet(w, batches, l.segment)
		if err != nil {
			return nil, err
		}
		k, err := l.openKafka(dir, w, l.segment)
		if err != nil {
			return nil, err
		}
		defer closing(k, &err)
		records := batches * int64(perBatch)
		if _, err := k.scanAll(records, records*valueBytes); err != nil {
			return nil, err
		}
		f, err := read(k, records)
		return []figure{f}, err
	})
}

func (l *lab) kafkaScans(perBatch int) subject {
	return l.kafkaReads(perBatch, func(k kafkaLog, records int64) (figure, error) {
		t, err := k.scanAll(records, records*valueBytes)
		return t.rate(), err
	})
}

// kafkaSeeks times Read or LookUp.
func (l *lab) kafkaSeeks(seek func(kafkaLog, int) (interop.Timing, error)) subject {
	return l.kafkaReads(1, func(k kafkaLog, records int64) (figure, error) {
		seeks := int(records / 500)
		t, err := inSteps(records, 1, l.limit/2, func(int) (interop.Timing, error) {
			seeks++ // which is the seed too, so that no step repeats another's offsets
			return seek(k, seeks)
		})
		return t.each(""), err
	})
}
