package backup

import (
	"context"
	"errors"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/repair"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
)

// FromStore copies the log in the folder of remote. It reads that through a log which is
// restored in the area, and never opened for writing, so the store stays as it is.
func FromStore(ctx context.Context, job *Job, remote *tier.Remote) (seam.CopyReport, error) {
	r := newRun(ctx, job)
	if _, _, err := repair.FindFolder(ctx, remote); err != nil { // before anything is made
		return r.report, err
	}
	scratch := r.area.Scratch()
	stage := func() error {
		lock, warnings, err := repair.Restore(ctx, &load.Dir{Dir: scratch, Remote: remote})
		if err != nil {
			return err
		}
		if err := lock.Release(); err != nil {
			return err
		}
		for _, warning := range warnings {
			r.warn(warning)
		}
		source, err := job.Open(scratch.Path)
		if err != nil {
			return err
		}
		return errors.Join(r.stageAlone(source), source.Close())
	}
	err := r.withLog(func() error { return steps.InOrder(stage, r.area.RemoveScratch) })
	return r.report, err
}
