package manifest

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// Roll makes a segment whose file exists the active one, in the place of any with its base.
type Roll struct{ Segment *segment.Segment }

//nolint:unparam // The results are those of every Edit.
func (r Roll) commit(*Manifest, view.Snapshot) (view.Change, fileChange, error) {
	return view.Change{Add: []*segment.Segment{r.Segment}}, fileChange{}, nil
}

// Discard removes the files of a segment that was to join the log and has not. Each
// group is gone for good before the next.
type Discard [][]string

//nolint:unparam // The results are those of every Edit.
func (d Discard) commit(m *Manifest, _ view.Snapshot) (view.Change, fileChange, error) {
	return view.Change{}, fileChange{remove: d}, m.Err()
}

// filesOf returns the names of the segments' local files.
func filesOf(segments []*segment.Segment) (names []string) {
	for _, s := range segments {
		if base := s.Base(); !s.IsRemote() {
			names = append(names, slices.Concat(layout.SideFiles(base), []string{layout.Name(base, layout.Log)}, layout.SnapshotFiles(base))...)
		}
	}
	return names
}

// Trim raises the log start, and replaces local segments by their copies. The
// segments that go must have been synced.
type Trim struct {
	// Since is the last truncation before the trim was planned.
	Since    *view.Truncation
	LogStart int64
	// Copies are to stand for the first local segments.
	Copies []*segment.Segment

	// Done is its result, which stays zero if it has changed nothing.
	Done Trimmed
}

// Trimmed is log.Deleted.
type Trimmed struct {
	LogStart int64
	Segments int
	Bytes    int64
}

func (t *Trim) commit(m *Manifest, now view.Snapshot) (view.Change, fileChange, error) {
	logStart := max(t.LogStart, now.LogStart)
	first := now.At(logStart).Base()
	copies := slices.DeleteFunc(slices.Clone(t.Copies), func(s *segment.Segment) bool { return s.Base() < max(first, now.LocalStart) })
	localStart, reach := max(first, now.LocalStart), t.LogStart
	if n := len(copies); n > 0 {
		last, _ := copies[n-1].Summary()
		localStart, reach = last.Next, last.Next
	}
	gone := now.Between(0, first)
	leaving := slices.Concat(gone, now.Between(max(first, now.LocalStart), localStart))
	if _, err := t.Since.CatchUp(reach); err != nil || logStart == now.LogStart && len(leaving) == 0 {
		return view.Change{}, fileChange{}, err
	}
	if localStart > now.LocalStart {
		if err := m.secureFirst(now, localStart); err != nil {
			return view.Change{}, fileChange{}, err
		}
	}
	raise := func(s *state.Superblock) {
		s.LogStart, s.LocalStart = logStart, localStart
		if len(copies) > 0 {
			s.EndChange()
		}
	}
	err := m.save(raise)
	if vfs.IsFull(err) && len(copies) == 0 && m.Err() == nil {
		err = m.saveStartAsName(logStart, raise)
	}
	if err == nil {
		t.Done = Trimmed{LogStart: logStart, Segments: len(leaving), Bytes: view.Size(leaving)}
	}
	// Recovery ignores the files below the local start.
	return view.Change{Drop: gone, Add: copies}, fileChange{remove: [][]string{filesOf(leaving)}, lazy: true}, err
}

// secureFirst gives the segment that is to be the first local one a durable name,
// and a snapshot. On a full disk that is written once the earlier ones have gone.
func (m *Manifest) secureFirst(now view.Snapshot, base int64) error {
	rolled, err := m.requireSnapshot(now, base)
	if vfs.IsFull(err) {
		m.unsealed = append(m.unsealed, rolled)
	}
	return steps.InOrder(func() error { return m.IfRoom(err) }, m.SyncNames)
}

// requireSnapshot takes a snapshot at an offset that has none, since the batches
// below it are about to go or change, and no replay will then find their producers.
// It does not sync the name.
func (m *Manifest) requireSnapshot(now view.Snapshot, offset int64) (*replay.Rolled, error) {
	rolled := &replay.Rolled{Next: offset}
	if has, err := m.dir.Has(layout.Name(offset, layout.Snapshot)); has || err != nil {
		return rolled, err
	}
	producers, err := now.ProducersAt(context.Background(), offset, offset)
	if errors.Is(err, segment.ErrCorrupt) { // a trim is a way to be rid of damage
		m.warner.Warn("the producers of damaged batches are forgotten", err)
		err = nil
	}
	if producers == nil {
		return rolled, err
	}
	seam.ExpireIdle(producers, m.dir.Now(), m.policy.ProducerExpiry)
	rolled.SetProducers(producers, true)
	return rolled, m.writeSnapshot(rolled)
}

// saveStartAsName is for a disk on which even an overwrite needs room. The name of
// an empty file stands for the log start until the superblock can have it.
func (m *Manifest) saveStartAsName(logStart int64, raise func(*state.Superblock)) error {
	name := layout.Name(logStart, layout.Start)
	m.starts = append(m.starts, name)
	m.behind.Store(true)
	err := steps.InOrder(m.SyncNames, func() error { return m.dir.WriteFile(name, nil) }, m.SyncNames)
	if err == nil {
		m.file.Defer(raise)
	}
	return err
}

// Swap puts a compacted segment in the place of a group, by Kafka's steps, so that
// either program can finish it after a crash. Kafka goes on once every file is named
// .swap, and Strake once the superblock says so. If it happens, it closes Output.
type Swap struct {
	Since   *view.Truncation
	Group   []*segment.Segment
	Output  *segment.Writer
	Summary segment.Summary
}

func (s Swap) commit(m *Manifest, now view.Snapshot) (view.Change, fileChange, error) {
	if now.Truncation != s.Since || !now.Holds(s.Group[0]) {
		return view.Change{}, fileChange{}, ErrOvertaken
	}
	if _, err := m.requireSnapshot(now, s.Summary.Next); err != nil {
		return view.Change{}, fileChange{}, err
	}
	compacted, base := s.Output.Segment(), s.Summary.Base
	err := steps.InOrder(
		// Without the index, the new summary cannot be taken for the old segment's.
		func() error { return m.dir.Remove(layout.Name(base, layout.Index)) },
		m.SyncNames,
		func() error { return m.summaries.Append(state.Entry{Summary: s.Summary}) },
		func() error { return compacted.Rename(layout.Swap) },
		m.SyncNames,
		func() error {
			return m.save(func(b *state.Superblock) {
				b.SwapBase, b.SwapNext, b.GapsBelow = base, s.Summary.Next, max(b.GapsBelow, s.Summary.Next)
				b.BeginChange()
			})
		},
	)
	if err != nil {
		m.resealLocked(s.Group[0])
	}
	incoming := []*segment.Segment{compacted}
	files := fileChange{remove: [][]string{append(filesOf(s.Group[1:]), layout.SideFiles(base)...)}, rename: incoming, output: s.Output}
	return view.Change{Drop: s.Group, Add: incoming}, files, err
}

// DiscardCompacted returns the edit that removes a compacted segment whose swap has
// not happened. Kafka would take indexes named .swap for the old segment's if they
// outlasted their batches, and would finish the swap once nothing is named .cleaned.
func DiscardCompacted(s *segment.Segment) (d Discard) {
	for _, suffix := range [...]string{layout.Swap, layout.Cleaned} {
		if suffix == layout.Swap && !strings.HasSuffix(s.Path(), suffix) {
			continue
		}
		var indexes []string
		for _, name := range layout.SideFiles(s.Base()) {
			indexes = append(indexes, name+suffix, name+suffix+layout.Temp)
		}
		d = append(d, indexes, []string{layout.Name(s.Base(), layout.Log+suffix)})
	}
	return d
}

// Truncate puts a segment that has a temporary name in the place of those from its
// base on, or with Reset of all. The superblock comes first: whichever files a crash
// then leaves, recovery finds a prefix of the old log that reaches as far as the new.
// Readers in other processes wait until [Manifest.EndChange].
type Truncate struct {
	// Planned is the log from which the segment was copied.
	Planned view.Snapshot
	Segment *segment.Segment
	// Tail ends beyond the segment's batches if the cut is inside one, or inside a gap.
	Tail  view.Tail
	Reset bool
	// Cut, unless nil, makes Segment out of the active one's file, which the caller then shortens.
	// It reports false, with nothing changed, if the file is in use.
	Cut func() bool
}

func (t *Truncate) commit(m *Manifest, now view.Snapshot) (view.Change, fileChange, error) {
	kept, _ := t.Segment.Summary()
	from := kept.Base
	if t.Reset {
		from = -1
	} else if now.LogStart != t.Planned.LogStart || now.LocalStart != t.Planned.LocalStart || !now.Holds(t.Planned.At(from)) {
		return view.Change{}, fileChange{}, ErrOvertaken
	}
	before := m.Superblock()
	err := m.save(func(s *state.Superblock) {
		s.Truncated(t.Tail.End)
		s.Durable, s.HighWatermark, s.GapsBelow = kept.End, t.Tail.HighWatermark, min(s.GapsBelow, kept.End)
		s.CleanedEnd, s.TieredEnd = min(s.CleanedEnd, kept.Base), min(s.TieredEnd, kept.Base)
		if t.Reset {
			s.Void(kept.Base)
		}
	})
	if err != nil {
		return view.Change{}, fileChange{}, err
	}
	// Only now do readers in other processes keep off, so only now can the file be claimed.
	if t.Cut != nil && !t.Cut() {
		m.file.Defer(func(s *state.Superblock) {
			*s = before
			s.EndChange()
		})
		m.note(func(*state.Superblock) {}) // so that they do not wait for the copy
		return view.Change{}, fileChange{}, ErrInUse
	}
	m.unsealed = slices.DeleteFunc(m.unsealed, func(r *replay.Rolled) bool { return r.Next > from })

	// The rename replaces the segment at from, and its snapshot holds. The other
	// snapshots go first, lest one outlive its producers' recent batches.
	doomed := now.Between(from+1, math.MaxInt64)
	slices.Reverse(doomed)
	var snapshots []string
	for _, s := range doomed {
		snapshots = append(snapshots, layout.Name(s.Base(), layout.Snapshot))
	}
	// A seal that has failed leaves an index under the temporary name, which the rename would adopt.
	rest := slices.Concat(filesOf(doomed), layout.SideFiles(kept.Base), []string{layout.Name(kept.Base, layout.Index+layout.Temp)})
	if loose := m.looseSnapshot; loose > kept.End || t.Reset && loose >= 0 {
		snapshots = append(snapshots, layout.Name(loose, layout.Snapshot))
		rest = append(rest, layout.Name(loose, layout.Window))
		m.looseSnapshot = -1
	}
	incoming := []*segment.Segment{t.Segment}
	files := fileChange{remove: [][]string{snapshots, rest}, trimEpochs: true}
	if t.Cut == nil {
		files.rename = incoming
	}
	return view.Change{Drop: doomed, Add: incoming, Tail: &t.Tail, Truncated: true, TruncatedTo: t.Tail.End}, files, nil
}
