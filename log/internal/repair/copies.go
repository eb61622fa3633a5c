package repair

import (
	"errors"
	"fmt"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// substituteCopies has intact copies in the store stand for the local segments
// that are damaged.
func (r *repair) substituteCopies() error {
	for _, s := range slices.Clone(r.found.Segments) {
		damage := slices.DeleteFunc(slices.Clone(r.damage), func(d *segment.CorruptionError) bool { return d.Path != s.Path() })
		if len(damage) == 0 || s.IsRemote() || r.nextBase(s) > r.found.TieredEnd {
			continue
		}
		copies, err := r.intactCopies(s.Base(), r.nextBase(s))
		if err != nil {
			return fmt.Errorf("%s is damaged, and its copy may be intact: %w", s.Path(), err)
		}
		if len(copies) > 0 {
			i := slices.Index(r.found.Segments, s)
			r.found.Segments = slices.Replace(r.found.Segments, i, i+1, copies...)
			r.Rebuilt = append(r.Rebuilt, damage...)
			s.Retire()
		}
	}
	return nil
}

// intactCopies returns those from one base up to another, or none if any is bad.
// There are several where neighbouring segments are missing.
func (r *repair) intactCopies(from, to int64) (copies []*segment.Segment, err error) {
	for _, summary := range r.found.Inventory.Live(&r.found.Superblock) {
		if summary.Base < from || summary.Base >= to {
			continue
		}
		s := r.dir.Remote.Open(r.dir.Segments, &r.found.Superblock, &summary)
		copies = append(copies, s)
		damage, err := s.Check(r.ctx, nil)
		if len(damage) == 0 && err == nil {
			continue
		}
		view.Retire(copies...)
		if errors.Is(err, tier.ErrStore) { // the store may be down, or have lost the copy
			_, err = r.dir.Remote.Download(r.ctx, &r.found.Superblock, &summary, layout.Summary)
		}
		return nil, err
	}
	return copies, nil
}

// isSubstitute reports whether a segment stands for a local one.
func (r *repair) isSubstitute(s *segment.Segment) bool {
	return s.IsRemote() && s.Base() >= r.found.LocalStart
}

// fetchSubstitutes brings back the bytes that were lost, so the summaries and
// indexes of their segments stay true.
func (r *repair) fetchSubstitutes() error {
	for _, s := range r.found.Segments {
		if !r.isSubstitute(s) {
			continue
		}
		name := layout.Name(s.Base(), layout.Log)
		err := steps.InOrder(
			func() error { return r.writeSurvivors(s, name+layout.Temp) },
			func() error { return r.beginChange(func(*state.Superblock) {}) },
			func() error { return r.dir.Rename(name+layout.Temp, name) },
			r.dir.Sync,
		)
		if err != nil {
			return err
		}
	}
	return nil
}
