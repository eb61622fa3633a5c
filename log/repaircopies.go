package log

import (
	"errors"
	"fmt"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// substituteCopies has intact copies in the store stand for the local segments
// that are damaged.
func (r *repair) substituteCopies() error {
	for _, s := range slices.Clone(r.found.segments) {
		damage := slices.DeleteFunc(slices.Clone(r.damage), func(d *CorruptionError) bool { return d.Path != s.Path() })
		if len(damage) == 0 || s.IsRemote() || r.nextBase(s) > r.found.TieredEnd {
			continue
		}
		copies, err := r.intactCopies(s.Base(), r.nextBase(s))
		if err != nil {
			return fmt.Errorf("%s is damaged, and its copy may be intact: %w", s.Path(), err)
		}
		if len(copies) > 0 {
			i := slices.Index(r.found.segments, s)
			r.found.segments = slices.Replace(r.found.segments, i, i+1, copies...)
			r.Rebuilt = append(r.Rebuilt, damage...)
			s.Retire()
		}
	}
	return nil
}

// intactCopies returns those from one base up to another, or none if any is bad.
// There are several where neighbouring segments are missing.
func (r *repair) intactCopies(from, to int64) (copies []*segment.Segment, err error) {
	for _, summary := range r.found.copies.live(&r.found.Facts) {
		if summary.Base < from || summary.Base >= to {
			continue
		}
		s := r.openCopy(&r.found.Facts, &summary)
		copies = append(copies, s)
		damage, err := s.Check(r.ctx, nil)
		if len(damage) == 0 && err == nil {
			continue
		}
		retire(copies...)
		if errors.Is(err, ErrStore) {
			err = r.reachStore(&summary)
		}
		return nil, err
	}
	return copies, nil
}

// reachStore tells a store that is down from one that has lost a copy.
func (r *repair) reachStore(summary *tier.Copy) error {
	folder, err := r.folder(r.found.StoreURL, r.found.StoreName)
	if err == nil {
		_, err = folder.Download(r.ctx, summary, layout.Summary)
	}
	return err
}

// isSubstitute reports whether a segment stands for a local one.
func (r *repair) isSubstitute(s *segment.Segment) bool {
	return s.IsRemote() && s.Base() >= r.found.LocalStart
}

// fetchSubstitutes brings back the bytes that were lost, so the summaries and
// indexes of their segments stay true.
func (r *repair) fetchSubstitutes() error {
	for _, s := range r.found.segments {
		if !r.isSubstitute(s) {
			continue
		}
		name := layout.Name(s.Base(), layout.Log)
		err := inOrder(
			func() error { return r.writeSurvivors(s, name+vfs.TempSuffix) },
			func() error { return r.facts.Save((*state.Facts).BeginChange) },
			func() error { return r.files.Rename(name+vfs.TempSuffix, name) },
			r.files.Sync,
		)
		if err != nil {
			return err
		}
	}
	return nil
}
