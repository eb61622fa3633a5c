// Package backup copies a log, or a directory of logs, beside its writers.
//
// A run locks the destination, decides which logs are copied and where each ends, and has package
// logcopy stage them. Package staging then switches them all into place.
package backup

import (
	"context"
	"errors"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/logcopy"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
)

// A Job is a backup, or a restore that copies records out.
type Job struct {
	seam.CopyOptions
	Destination vfs.Dir
	// Open opens a log for reading.
	Open func(path string) (*logcopy.Source, error)
	// Progress may be nil.
	Progress func(done, total int64)
}

// A run is a job under way. It is safe for concurrent use.
type run struct {
	*Job
	ctx  context.Context
	area staging.Area
	// recheckShare is the chance that a segment of the old copy is read back.
	recheckShare float64

	mu       sync.Mutex // guards all below, and is held over the calls of Progress and Warn
	progress steps.Progress
	report   seam.CopyReport
	warned   map[string]bool
}

func newRun(ctx context.Context, job *Job) *run {
	return &run{Job: job, ctx: ctx, area: staging.AreaOf(job.Destination), progress: steps.Progress{Report: job.Progress}, warned: make(map[string]bool)}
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

// placeOf returns the directory of a log's copy.
func (r *run) placeOf(name string) vfs.Dir { return vfs.At(r.Destination.Join(name)) }

// optionsFor returns what the copiers of all logs are told. It comes after planRecheck.
func (r *run) optionsFor(name string) logcopy.Options {
	return logcopy.Options{Destination: r.Destination, Name: name, Restore: r.Restore, RecheckShare: r.recheckShare, Warn: r.warn, Advance: r.advance}
}

// Log copies one log.
func Log(ctx context.Context, job *Job, source *logcopy.Source) (seam.CopyReport, error) {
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
	if err := staging.Settle(r.Destination, true); err != nil {
		return err
	}
	return r.area.Update(r.ctx, true, stage)
}

// removeIfOnly takes back the making of a destination that has nothing but its lock, if it can.
func removeIfOnly(dir vfs.Dir, lock string) {
	if names, _ := dir.List(); len(names) == 1 && names[0] == lock && dir.Remove(lock) == nil {
		_ = dir.FS.Remove(dir.Path)
	}
}

func (r *run) stageAlone(source *logcopy.Source) error {
	switch stored, err := staging.ReadRecord(r.placeOf(".")); {
	case err != nil:
		return err
	case stored != nil:
		r.planRecheck(stored.Bytes)
	default:
		r.Destination.KeepAsPrivateAs(source.Dir.Dir)
	}
	opts := r.optionsFor(".")
	opts.Size = source.Size()
	r.progress.Total = opts.Size
	cursors, err := source.Cursors(r.ctx)
	if err != nil {
		return err
	}
	var end logcopy.Boundary = logcopy.AsItIs{}
	if r.Until != nil {
		end = logcopy.Until{Point: r.Until, Warn: r.warn}
	}
	c := logcopy.New(r.ctx, opts)
	if err := c.Stage(source, cursors, end, pinBudget()); err != nil {
		return err
	}
	r.note(c.Outcome())
	r.report.Offsets = c.Outcome().Offsets
	return nil
}

// note adds a log that has been staged to the report.
func (r *run) note(o logcopy.Outcome) {
	r.report.Logs++
	r.report.Bytes += o.Bytes
	r.report.Committed += o.Committed
	r.report.Aborted += o.Aborted
}

// pinBudget returns how many of the source's segments a run may hold open.
func pinBudget() int {
	const most = 4096
	descriptors, _ := vfs.ProcessLimits()
	return int(max(min(descriptors/4, most), 1))
}
