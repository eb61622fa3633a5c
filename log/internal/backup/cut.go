package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/logcopy"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A cut is an instant. The copy has the commits that were decided before it, and no other.
//
// All their records were appended before that instant, and the marker of any later commit after
// it. So each log ends before its first such marker. A transaction that is open there gets a
// marker from the backup: a commit if it had been decided, and otherwise an abort.
//
// Nothing stops the writers. The logs' ends are sampled just before the instant, so the markers
// below them are of earlier commits. Of those above, a volume's say which frame of its journal
// decided them, and the broker's are counted against its coordinator's log.

// errCutLost means that it can no longer be told on which side of the cut a commit lies.
var errCutLost = errors.New("its transactions change faster than they can be followed")

// A cutPoint is one log's part of a cut.
type cutPoint struct {
	size int64
	// sampled is the superblock before the cut, and from an offset below which all markers are
	// of earlier commits. Both are zero for a log that did not exist yet.
	sampled state.Superblock
	from    int64
	cursors logcopy.Cursors
	// record is what backupRecord returned before the cut.
	record string
	// failure is why the log could not be sampled, and isGone says that it has been removed.
	failure error
	isGone  bool

	// isShared says that the log may share commits with others. Otherwise it is copied as it is.
	isShared bool
	// frame is the journal's last before the cut, and decisions has the commits up to there whose
	// markers may not have been written. It is nil outside a volume. The markers of all others
	// precede those of the frames after settled.
	frame, settled int64
	decisions      map[int64][]journalfile.Entry

	// topic is nil unless the log is a broker's partition. Then, if isCoordinated, the commits
	// of the coordinator from coordinatedFrom on are later ones, but for the producers in owed.
	topic           *topic
	isCoordinated   bool
	coordinatedFrom int64
	owed            []int64
	// limit is where one of the broker's own logs ends, and rows, unless nil, adds to that.
	limit int64
	rows  func(context.Context) ([][]record.Record, error)
}

func newCutPoint() *cutPoint { return &cutPoint{limit: math.MaxInt64} }

// fixCut returns a point for each log that is to be copied.
func (d *directory) fixCut() (cut map[string]*cutPoint, err error) {
	const attempts = 200
	for range attempts {
		if cut, err = d.tryCut(); !errors.Is(err, errCutLost) {
			break
		}
	}
	return cut, err
}

func (d *directory) tryCut() (map[string]*cutPoint, error) {
	var watch *journal.Watch
	lastFrame := func() (int64, error) { return 0, nil }
	if d.isVolume {
		var err error
		if watch, err = journal.NewWatch(d.source); err != nil {
			return nil, err
		}
		lastFrame = watch.LastFrame
	}
	cut := make(map[string]*cutPoint)
	frame, err := d.sampleAll(cut, lastFrame)
	if err != nil {
		return nil, err
	}
	found, err := d.list() // again, since a new log may have a part of an earlier commit
	if err != nil {
		return nil, err
	}
	if d.broker != nil {
		found.names, err = d.broker.complete(cut, found.names)
	}
	var decisions map[int64][]journalfile.Entry
	if err == nil && watch != nil {
		decisions, err = watch.Decisions(frame)
	}
	if err != nil {
		return nil, err
	}
	settled, err := lastFrame()
	if err != nil {
		return nil, err
	}
	points := make(map[string]*cutPoint, len(found.names))
	for _, name := range found.names {
		p := cut[name]
		if p == nil {
			p = newCutPoint()
		}
		p.size, p.isShared = found.sizes[name], d.isVolume || d.broker != nil
		p.frame, p.settled, p.decisions = frame, settled, decisions
		points[name] = p
	}
	return points, nil
}

// sampleAll ends at the instant of the cut, and returns the last frame then.
func (d *directory) sampleAll(cut map[string]*cutPoint, lastFrame func() (int64, error)) (int64, error) {
	if d.broker != nil && d.broker.coordinator != nil {
		return d.broker.sampleAll(cut, lastFrame)
	}
	found, err := d.list()
	if err != nil {
		return 0, err
	}
	for _, name := range found.names {
		cut[name] = d.sample(name, (*probe).end)
	}
	return lastFrame()
}

// sample takes a log's end from read.
func (d *directory) sample(name string, read func(*probe) (int64, error)) *cutPoint {
	probe, p := &probe{directory: d, dir: vfs.At(d.source.Join(name))}, newCutPoint()
	defer probe.close()
	p.record = backupRecord(probe.dir.Path)
	err := probe.describe(p)
	if err == nil {
		p.from, err = read(probe)
	}
	if errors.Is(err, fs.ErrNotExist) && d.isRemoved(name) || errors.Is(err, load.ErrNotLog) { // or else it is being made
		return newCutPoint()
	}
	p.failure = err
	return p
}

// backupRecord tells the states of a source that is itself a backup apart. A run that updates it
// adds and replaces markers which no journal or coordinator there accounts for. What cannot be
// read is left to whoever opens the log.
func backupRecord(path string) string {
	dir, _ := staging.AsSwitched(vfs.At(path))
	data, _ := dir.ReadFile(layout.BackupFile)
	return string(data)
}

// A probe tells where a log ends. For one with a live writer that takes no reading of segments.
type probe struct {
	*directory
	dir  vfs.Dir
	open *logcopy.Source // nil until it is needed
}

func (p *probe) look() (m *logcopy.Moment, err error) {
	if p.open == nil {
		if p.open, err = p.Open(p.dir.Path); err != nil {
			return nil, err
		}
	}
	return p.open.Look(p.ctx)
}

func (p *probe) describe(into *cutPoint) error {
	_, live, err := state.Listen(p.dir)
	if err != nil {
		return err
	}
	if stored, err := state.Read(p.dir); live && err == nil && !logcopy.HasCursors(p.dir) {
		into.sampled = stored.Superblock
		return nil
	}
	m, err := p.look()
	if err != nil {
		return err
	}
	into.sampled = m.Stored
	into.cursors, err = p.open.Cursors(p.ctx)
	return err
}

func (p *probe) end() (int64, error) {
	if announced, live, err := state.Listen(p.dir); live || err != nil {
		return announced.End, err
	}
	m, err := p.look()
	if err != nil {
		return 0, err
	}
	return m.LogEnd, nil
}

func (p *probe) close() {
	if p.open != nil {
		_ = p.open.Close() // it was only read
	}
}

// Find implements [logcopy.Boundary].
func (p *cutPoint) Find(ctx context.Context, source *logcopy.Source, m *logcopy.Moment) (e logcopy.Ending, err error) {
	if !p.isShared {
		return logcopy.AsItIs{}.Find(ctx, source, m)
	}
	e = logcopy.Ending{Cut: min(m.LogEnd, p.limit), Commits: make(map[int64]int64), AbortsLocal: !m.Replicated, AbortsOthers: p.isCoordinated}
	from := p.from
	switch isNew := p.sampled == (state.Superblock{}); {
	case !isNew && m.Stored.ID != p.sampled.ID, p.topic != nil && m.Stored.Truncations != p.sampled.Truncations,
		backupRecord(source.Dir.Path) != p.record:
		return e, fmt.Errorf("%s: %w", source.Dir.Path, errCutLost)
	case m.Stored.Truncations != p.sampled.Truncations:
		from = min(from, m.Cuts.IntactBelow(p.sampled.Cuts().Stamp))
	}
	for _, id := range p.owed {
		e.Commits[id] = p.coordinatedFrom
	}
	for _, d := range slices.Concat(p.decisions[p.sampled.Membership.Incarnation], p.decisions[m.Stored.Membership.Incarnation]) {
		if d.Truncations == m.Stored.Truncations {
			e.CommitLocal(d.Producer)
		}
	}
	if err := m.Walk(ctx, from, func(b record.Batch) (bool, error) { return p.judge(&e, b) }); errors.Is(err, errCutLost) {
		return e, fmt.Errorf("%s: %w", source.Dir.Path, err)
	} else if err != nil {
		return e, err
	}
	// A compaction goes by no key in the active segment.
	latest := source.Superblock()
	compacted := latest.Generation != p.sampled.Generation && latest.GapsBelow > 0 && m.StoreURL == ""
	e.IsOvertaken = compacted && e.Cut < m.Active.Base() || e.Cut < m.LogStart
	if p.rows != nil {
		e.Rows, err = p.rows(ctx)
	}
	return e, err
}

// judge lowers the cut to the marker of a later commit. Beyond the cut it notes those of earlier ones.
func (p *cutPoint) judge(e *logcopy.Ending, b record.Batch) (more bool, err error) {
	marker, ok, _ := b.Marker() // one that does not parse commits nothing
	offset, isLater := b.BaseOffset(), false
	switch tag := marker.CoordinatorEpoch; {
	case !ok || !marker.Commit:
	case marker.ProducerID < txn.FirstLocalID:
		isLater = p.isCoordinated && offset >= p.coordinatedFrom
	case p.decisions == nil:
	case tag == journal.LateTag:
		return false, errCutLost
	case journal.IsTagged(tag) && journal.IsAfter(tag, p.settled):
		e.Cut = min(e.Cut, offset)
		return false, nil
	case journal.IsTagged(tag):
		isLater = journal.IsAfter(tag, p.frame)
		if !isLater && offset >= e.Cut {
			e.CommitLocal(marker.ProducerID)
		}
	}
	if isLater {
		e.Cut = min(e.Cut, offset)
	}
	return offset < e.Cut || p.decisions != nil, nil
}
