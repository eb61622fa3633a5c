package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
)

const tailMeasure = "p99.9 over p50"

// An interval is two times since the start of a trial.
type interval struct{ from, to time.Duration }

func (i interval) length() time.Duration { return i.to - i.from }

func (i interval) overlaps(other interval) bool { return i.from < other.to && other.from < i.to }

// A glance is what a volume's statistics were at some time.
type glance struct {
	at                            time.Duration
	written, pending, checkpoints int64
}

func glanceAt(v *log.Volume, started time.Time) glance {
	stats := v.Stats()
	return glance{time.Since(started), stats.WrittenBytes, stats.PendingBytes, stats.Checkpoints}
}

// checkpointsIn returns when checkpoints ran, rounded outwards to the glances. The
// statistics show only the end of one. But what was written and is then no longer pending
// is what it has emptied, and it began when the last of those bytes had been written.
func checkpointsIn(glances []glance) (checkpoints []interval) {
	first := 0
	for i := 1; i < len(glances); i++ {
		end := glances[i]
		if end.checkpoints == glances[i-1].checkpoints {
			continue
		}
		for first+1 < i && glances[first+1].written < end.written-end.pending {
			first++
		}
		checkpoints = append(checkpoints, interval{glances[first].at, end.at})
	}
	return checkpoints
}

// duringCheckpoints times each append of many writers, and tells those that overlap a
// checkpoint from the others.
func (l *lab) duringCheckpoints(writers, logs int) subject {
	return onCrew(l.inVolume(), spread{writers, logs, 1}, func(c *crew) ([]figure, error) {
		v, started := c.group.Volume(), time.Now()
		steps, appends := c.steppers(), make([][]interval, writers)
		for i, step := range steps {
			steps[i] = func() error {
				from := time.Since(started)
				err := step()
				appends[i] = append(appends[i], interval{from, time.Since(started)})
				return err
			}
		}
		glances := []glance{glanceAt(v, started)}
		_, err := c.repeatDuring(l.ctx, steps, func(ctx context.Context) error {
			return awaitCheckpoint(ctx, l.span+checkpointPatience, func() bool {
				now := glanceAt(v, started)
				glances = append(glances, now)
				// Ending with a checkpoint leaves none half done, and so taken for no checkpoint.
				return now.at >= l.span && now.checkpoints > glances[len(glances)-2].checkpoints
			})
		})
		if err != nil {
			return nil, err
		}
		return checkpointFigures(slices.Concat(appends...), checkpointsIn(glances))
	})
}

func checkpointFigures(appends, checkpoints []interval) ([]figure, error) {
	var during, all, lengths []time.Duration
	for _, a := range appends {
		if all = append(all, a.length()); slices.ContainsFunc(checkpoints, a.overlaps) {
			during = append(during, a.length())
		}
	}
	if len(during) == 0 {
		return nil, errors.New("no append overlapped a checkpoint")
	}
	for _, c := range checkpoints {
		lengths = append(lengths, c.length())
	}
	at := quantiles(during)
	return append(percentiles(during),
		figure{tailMeasure, report.Count, float64(at(0.999)) / float64(at(0.5))},
		seconds("p50 of all appends", quantiles(all)(0.5)),
		seconds("length of a checkpoint", quantiles(lengths)(0.5))), nil
}
