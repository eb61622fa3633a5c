package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
)

const (
	writtenMeasure = "bytes to the disk a byte appended"
	uncountedNote  = "This system does not say how many bytes go to this disk."
	// checkpointPatience is well beyond the age at which a volume checkpoints by itself.
	checkpointPatience = 2 * time.Minute
	// pollInterval is the time between two looks at a volume's statistics.
	pollInterval = time.Millisecond
)

// A spread is writers that append synced batches to several logs. With more writers
// than logs they share the logs, and with fewer each takes its own logs in turn.
type spread struct{ writers, logs, perBatch int }

// A lane is what one writer appends to one log.
type lane struct {
	values [][]byte
	append func() error
	// first is the stamp of the lane's first value.
	first, written int64
}

func (n *lane) appendNext() error {
	stamp(n.values, n.first+n.written)
	n.written += int64(len(n.values))
	return n.append()
}

// A crew is a spread at work on a group. Lane i is that of writer i%writers on log i%logs.
type crew struct {
	spread
	group peer.Group
	lanes []*lane
}

func newCrew(s spread, group peer.Group) *crew {
	c := &crew{spread: s, group: group}
	for i := range max(s.writers, s.logs) {
		values := newValues(s.perBatch, valueBytes)
		c.lanes = append(c.lanes, &lane{values: values, append: group.Log(i % s.logs).Appender(values), first: int64(i/s.logs) << writerShift})
	}
	return c
}

// stepper returns a function that appends to the next of a writer's lanes.
func (c *crew) stepper(writer int) func() error {
	next := writer
	return func() error {
		n := c.lanes[next]
		if next += c.writers; next >= len(c.lanes) {
			next = writer
		}
		return n.appendNext()
	}
}

func (c *crew) steppers() (steps []func() error) {
	for writer := range c.writers {
		steps = append(steps, c.stepper(writer))
	}
	return steps
}

// submitter returns a function that appends one value to every lane, and then waits.
func (c *crew) submitter() func() error {
	var values [][]byte
	for _, n := range c.lanes {
		values = append(values, n.values[0])
	}
	submit := c.group.Submitter(values)
	return func() error {
		for _, n := range c.lanes {
			stamp(n.values, n.first+n.written)
			n.written++
		}
		return submit()
	}
}

func (c *crew) written() (records int64) {
	for _, n := range c.lanes {
		records += n.written
	}
	return records
}

func (c *crew) readBack() error {
	for i := range c.logs {
		var written []int64
		for n := i; n < len(c.lanes); n += c.logs {
			written = append(written, c.lanes[n].written)
		}
		if err := readBack(c.group.Log(i), 0, valueBytes, written...); err != nil {
			return fmt.Errorf("log %d: %w", i, err)
		}
	}
	return nil
}

// repeatDuring times steps, each on a goroutine of its own, until wait returns.
func (c *crew) repeatDuring(ctx context.Context, steps []func() error, wait func(context.Context) error) (timing, error) {
	return timed(unlimited, func(stop *atomic.Bool) (int64, error) {
		group, ctx := errgroup.WithContext(ctx)
		for _, step := range steps {
			group.Go(func() (err error) {
				for first := true; err == nil && (first || !stop.Load()); first = false {
					err = step()
				}
				return err
			})
		}
		group.Go(func() error {
			defer stop.Store(true)
			return wait(ctx)
		})
		err := group.Wait()
		return c.written(), err
	})
}

// onCrew returns a subject that does work on a new group, and reads it all back.
func onCrew(kind peer.GroupKind, s spread, work func(*crew) ([]figure, error)) subject {
	return subject{kind.Name, func(dir string) (_ []figure, err error) {
		group, err := kind.Open(dir, s.logs)
		if err != nil {
			return nil, err
		}
		defer closing(group, &err)
		c := newCrew(s, group)
		figures, err := work(c)
		if err != nil {
			return nil, err
		}
		if v := group.Volume(); v != nil {
			stats := v.Stats()
			figures = append(figures, count("checkpoints", stats.Checkpoints), count("bypasses", stats.Bypasses))
		}
		return figures, c.readBack()
	}}
}

func (l *lab) inVolume() peer.GroupKind {
	return peer.InVolume(log.VolumeOptions{JournalBytes: l.journalBytes})
}

// spreads measures writers that each wait for every append.
func (l *lab) spreads(kind peer.GroupKind, writers, logs int, span time.Duration) subject {
	return onCrew(kind, spread{writers, logs, 1}, func(c *crew) ([]figure, error) { return l.keepUp(c, c.steppers(), span) })
}

// submits measures one goroutine that submits to all logs before it waits for any.
func (l *lab) submits(kind peer.GroupKind, logs int) subject {
	return onCrew(kind, spread{1, logs, 1}, func(c *crew) ([]figure, error) {
		return l.keepUp(c, []func() error{c.submitter()}, l.span)
	})
}

// keepUp repeats steps for a span, and in a volume until that has had a checkpoint.
func (l *lab) keepUp(c *crew, steps []func() error, span time.Duration) ([]figure, error) {
	v := c.group.Volume()
	var before int64
	if v != nil {
		before = v.Stats().Checkpoints
	}
	t, err := c.repeatDuring(l.ctx, steps, func(ctx context.Context) error {
		if err := sleep(ctx, span); err != nil || v == nil {
			return err
		}
		return awaitCheckpoint(ctx, checkpointPatience, func() bool { return v.Stats().Checkpoints > before })
	})
	return []figure{t.rate()}, err
}

// awaitCheckpoint polls ended, and fails if that is still false once patience has run out.
func awaitCheckpoint(ctx context.Context, patience time.Duration, ended func() bool) error {
	for deadline := time.Now().Add(patience); !ended(); {
		if time.Now().After(deadline) {
			return fmt.Errorf("no checkpoint has ended in %v", patience)
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// appendsInBulk has a few writers append batches of 1 MiB, each to its own log. The
// bytes that go to the disk are counted from the opening of the logs to their closing.
func (l *lab) appendsInBulk(kind peer.GroupKind) subject {
	const writers = 4
	batchBytes := synced(recordsIn1MiB, 1).batchBytes()
	batches := max(1, l.large/writers/batchBytes)
	appended := writers * batches * batchBytes
	appending := onCrew(kind, spread{writers, writers, recordsIn1MiB}, func(c *crew) ([]figure, error) {
		t, err := timed(unlimited, func(*atomic.Bool) (int64, error) {
			return appended, peer.InParallel(writers, func(i int) (err error) {
				for n := int64(0); err == nil && n < batches; n++ {
					err = c.lanes[i].appendNext()
				}
				return err
			})
		})
		return []figure{bytesPerSecond(t)}, err
	})
	return subject{kind.Name, func(dir string) ([]figure, error) {
		before, beforeErr := bytesWrittenToDisk()
		figures, err := appending.trial(dir)
		if err != nil {
			return nil, err
		}
		after, afterErr := bytesWrittenToDisk()
		if errors.Join(beforeErr, afterErr) != nil || after == before {
			l.notef(uncountedNote)
			return figures, nil
		}
		return append(figures, figure{writtenMeasure, report.Count, float64(after-before) / float64(appended)}), nil
	}}
}
