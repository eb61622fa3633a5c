package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// followPause lets a follower fall asleep before each append.
const followPause = 3 * time.Millisecond

// A followJob follows a log that the parent writes.
type followJob struct{ Dir, CPUProfile string }

// A following is what a follower has seen.
type following struct {
	Delays []time.Duration
	// IdleShare is the seconds of processor time in each second of the last wait.
	IdleShare float64
}

func (f following) figures(appends int) ([]figure, error) {
	if err := expect("records followed", len(f.Delays), appends); err != nil {
		return nil, err
	}
	at := quantiles(f.Delays)
	return []figure{seconds("p50", at(0.5)), seconds("p99", at(0.99))}, nil
}

// followsHere has a goroutine follow the writer's own Log.
func (l *lab) followsHere() subject {
	return l.tails(log.Compaction{}, func(lg *log.Log) ([]figure, error) {
		var seen following
		ready := make(chan struct{})
		group, ctx := errgroup.WithContext(l.ctx)
		group.Go(func() (err error) {
			seen, err = timeFollowing(ctx, lg, func() error { close(ready); return nil })
			return err
		})
		group.Go(func() error {
			return l.appendSlowly(lg, 0, func() error {
				select {
				case <-ready:
				case <-ctx.Done():
				}
				return ctx.Err()
			})
		})
		if err := group.Wait(); err != nil {
			return nil, err
		}
		return seen.figures(l.slowAppends)
	})
}

// followsElsewhere has a child process follow, and then wait with nothing to read.
func (l *lab) followsElsewhere() subject {
	return l.tails(log.Compaction{}, func(lg *log.Log) ([]figure, error) {
		child, err := l.start(task{Follow: &followJob{lg.Dir(), l.childProfile("follower")}})
		if err != nil {
			return nil, err
		}
		var seen following
		if err = l.appendSlowly(lg, l.span/5, func() error { return child.receive(new(string)) }); err == nil {
			err = child.receive(&seen)
		}
		if err := child.end(false, err); err != nil {
			return nil, err
		}
		figures, err := seen.figures(l.slowAppends)
		return append(figures, figure{idleTimeMeasure, report.Seconds, seen.IdleShare}), err
	})
}

// appendSlowly appends a record for the follower to start on, and awaits that. Each later
// one has the time of its append after its stamp. After idle comes one without a value.
func (l *lab) appendSlowly(lg *log.Log, idle time.Duration, awaitFollower func() error) error {
	values := newValues(1, valueBytes)
	if _, err := lg.Append(record.Record{Value: values[0]}); err != nil {
		return err
	}
	if err := awaitFollower(); err != nil {
		return err
	}
	for n := range int64(l.slowAppends) {
		time.Sleep(followPause)
		stamp(values, n+1)
		// Processes share only the wall clock.
		binary.LittleEndian.PutUint64(values[0][stampBytes:], uint64(time.Now().UnixNano()))
		if _, err := lg.Append(record.Record{Value: values[0]}); err != nil {
			return err
		}
	}
	time.Sleep(followPause + idle)
	_, err := lg.Append(record.Record{})
	return err
}

// timeFollowing follows what appendSlowly writes, and calls ready at its first record.
func timeFollowing(ctx context.Context, lg *log.Log, ready func() error) (f following, _ error) {
	var last time.Time
	var used time.Duration
	for r, err := range lg.Follow(ctx, log.Earliest, log.ReadUncommitted) {
		now := time.Now()
		switch {
		case err != nil:
		case r.Value == nil:
			f.IdleShare = (processorTime() - used).Seconds() / now.Sub(last).Seconds()
			return f, nil
		case r.Offset == 0:
			err = ready()
		default:
			f.Delays = append(f.Delays, now.Sub(time.Unix(0, int64(binary.LittleEndian.Uint64(r.Value[stampBytes:])))))
			err = expect("record followed", stampOf(r.Value), int64(len(f.Delays)))
		}
		if err != nil {
			return f, err
		}
		last, used = now, processorTime()
	}
	return f, errors.New("following ended early")
}

func (j *followJob) run() (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // so that it does not outlive its parent
		cancel()
	}()
	lg, err := log.Open(j.Dir, log.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer closing(lg, &err)
	return profiled(j.CPUProfile, func() error {
		seen, err := timeFollowing(ctx, lg, func() error { return tellParent("ready") })
		if err != nil {
			return err
		}
		return tellParent(seen)
	})
}
