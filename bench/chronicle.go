package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/strake/strake/bench/internal/chronicle"
)

// chronicleName says beside every figure what the figure leaves out.
const chronicleName = "Chronicle, no checksums"

// warmChronicle returns the section's JVM, once it has compiled appends and scans.
func (l *lab) warmChronicle() (*chronicle.JVM, error) {
	return shared(l, chronicleName, func(dir string) (*chronicle.JVM, error) {
		jvm, err := chronicle.Start(l.ctx, dir)
		if errors.Is(err, chronicle.ErrNoJava) {
			return nil, fmt.Errorf("%w: %w", errSkipped, err)
		} else if err != nil {
			return nil, err
		}
		// The first pass includes the start of the JVM, so the time counts from its end.
		err = l.exercise(jvm, dir)
		for deadline := time.Now().Add(firstWarmUps * l.warmUp); err == nil && time.Now().Before(deadline); {
			err = l.exercise(jvm, dir)
		}
		if err != nil {
			return nil, errors.Join(err, jvm.Close())
		}
		return jvm, nil
	})
}

// exercise writes, scans and deletes a small queue.
func (l *lab) exercise(jvm *chronicle.JVM, parent string) error {
	dir, err := os.MkdirTemp(parent, "warm-up")
	if err != nil {
		return err
	}
	records, value := l.records/10, newValue(valueBytes)
	if _, err = jvm.Append(dir, records, value); err == nil {
		_, err = jvm.Scan(dir, records, value)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// chronicleAppends writes as many single records as Strake's burst has.
func (l *lab) chronicleAppends() subject {
	return l.rehearsed(chronicleName, func(dir string) ([]figure, error) {
		jvm, err := l.warmChronicle()
		if err != nil {
			return nil, err
		}
		t := timing{count: l.plan(unsynced(1)).batches}
		t.elapsed, err = jvm.Append(dir, t.count, newValue(valueBytes))
		return []figure{t.rate()}, err
	})
}

func (l *lab) chronicleScans() subject {
	return l.rehearsed(chronicleName, func(string) ([]figure, error) {
		jvm, err := l.warmChronicle()
		if err != nil {
			return nil, err
		}
		t, value := timing{count: l.records}, newValue(valueBytes)
		dir, err := shared(l, "queue", func(dir string) (string, error) {
			_, err := jvm.Append(dir, t.count, value)
			return dir, err
		})
		if err != nil {
			return nil, err
		}
		t.elapsed, err = jvm.Scan(dir, t.count, value)
		return []figure{t.rate()}, err
	})
}
