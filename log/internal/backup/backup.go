// Package backup copies a log, or a directory of logs, beside its writers.
//
// A run first *stages* all that the destination lacks in a hidden directory, and changes
// nothing else. One empty file then marks the stage as ready, which is the commit point. The
// *switch* moves the files into place, by steps that can be repeated. Until that is done a
// reader sees the directory as it will be, and a writer finishes the switch first.
package backup

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
)

// A Job is a backup, or a restore that copies records out.
type Job struct {
	seam.CopyOptions
	Destination vfs.Dir
	// Open opens a log for reading.
	Open func(path string) (*Source, error)
	// Progress may be nil.
	Progress func(done, total int64)
}

// A run is a job under way. It is safe for concurrent use.
type run struct {
	*Job
	ctx  context.Context
	area area
	// recheckShare is the chance that a segment of the old copy is read back.
	recheckShare float64

	mu       sync.Mutex // guards all below, and is held over the calls of Progress and Warn
	progress steps.Progress
	report   seam.CopyReport
	warned   map[string]bool
}

func newRun(ctx context.Context, job *Job) *run {
	return &run{Job: job, ctx: ctx, area: areaOf(job.Destination), progress: steps.Progress{Report: job.Progress}, warned: make(map[string]bool)}
}

// recheckBytes is about how much of the old copy a run reads back, unless it is asked for all.
const recheckBytes = 256 << 20

func (r *run) planRecheck(oldBytes int64) {
	r.recheckShare = 1
	if !r.Recheck && oldBytes > recheckBytes {
		r.recheckShare = recheckBytes / float64(oldBytes)
	}
}

func (r *run) warn(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.warned[err.Error()] { // since attempts and rounds repeat
		r.warned[err.Error()] = true
		r.Warn(err)
	}
}

// advance notes bytes of the source that have been dealt with, of which some were copied.
func (r *run) advance(done, copied int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.Add(done)
	r.report.Copied += copied
}

// Log copies one log.
func Log(ctx context.Context, job *Job, source *Source) (seam.CopyReport, error) {
	if err := checkApart(source.Dir.Dir, job.Destination); err != nil {
		return seam.CopyReport{}, err
	}
	r := newRun(ctx, job)
	err := r.withLog(func() error { return r.stageAlone(source) })
	return r.report, err
}

// withLog locks a destination that is one log, and switches it to what stage has staged.
func (r *run) withLog(stage func() error) (err error) {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if err := checkIsCopyOrVacant(r.Destination, r.area); err != nil {
		return err
	}
	existed, err := r.Destination.Has(".")
	if err != nil {
		return err
	}
	lock, err := state.Acquire(r.Destination)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && !existed {
			removeIfOnly(r.Destination, layout.LockFile)
		}
		err = errors.Join(err, lock.Release())
	}()
	if err := Settle(r.Destination, true); err != nil {
		return err
	}
	return r.area.update(r.ctx, true, stage)
}

// removeIfOnly takes back the making of a destination that has nothing but its lock, if it can.
func removeIfOnly(dir vfs.Dir, lock string) {
	if names, _ := dir.List(); len(names) == 1 && names[0] == lock && dir.Remove(lock) == nil {
		_ = dir.FS.Remove(dir.Path)
	}
}

func (r *run) stageAlone(source *Source) error {
	c := r.newCopier(".", pinBudget())
	switch stored, err := readRecord(c.dest); {
	case err != nil:
		return err
	case stored != nil:
		r.planRecheck(stored.Bytes)
	default:
		r.Destination.KeepAsPrivateAs(source.Dir.Dir)
	}
	c.size = source.size()
	r.progress.Total = c.size
	var err error
	if c.cursors, err = source.cursors(r.ctx); err != nil {
		return err
	}
	var end boundary = asItIs{}
	if r.Until != nil {
		end = until{r.Until, r.warn}
	}
	if err := c.stage(source, end); err != nil {
		return err
	}
	r.note(c)
	r.report.Offsets = c.offsets
	return nil
}

// note adds a log that has been staged to the report.
func (r *run) note(c *copier) {
	r.report.Logs++
	r.report.Bytes += c.bytes
	r.report.Committed += c.committed
	r.report.Aborted += c.aborted
}

// checkApart refuses a destination that is the source, or lies in or around it.
func checkApart(source, dest vfs.Dir) error {
	switch from, to := source.Real(), dest.Real(); {
	case from.Path == to.Path:
		return refuse(dest, "it is the source itself")
	case isWithin(to, from):
		return refuse(dest, fmt.Sprintf("it lies inside the source, %s", source.Path))
	case isWithin(from, to):
		return refuse(dest, fmt.Sprintf("it holds the source, %s", source.Path))
	}
	return nil
}
