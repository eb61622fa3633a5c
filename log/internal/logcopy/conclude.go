package logcopy

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A conclusion is all of a copy but the source's segments.
type conclusion struct {
	*attempt
	all       []*piece
	epochs    epoch.History
	producers *txn.State // at the end
	positions map[string]int64
	// files has the contents of Kafka's small ones, by name.
	files      map[string][]byte
	superblock state.Superblock
	record     staging.Record
}

// conclude stages the files that make a log of the parts, unless nothing has changed.
func (a *attempt) conclude() (err error) {
	c := &conclusion{attempt: a, epochs: slices.Clone(a.Epochs.Below(a.Cut).From(a.LogStart)), positions: a.cursors.upTo(a.Moment, a.Cut)}
	a.outcome = Outcome{Overtaken: a.IsOvertaken}
	for _, p := range a.parts {
		c.all = append(c.all, p.piece)
	}
	if c.producers, err = a.producersBefore(len(a.parts)); err != nil {
		return err
	}
	if err := c.close(); err != nil {
		return err
	}
	c.describe()
	c.noteOffsets()
	kept, staged, err := c.sortFiles()
	if err != nil {
		return err
	}
	if len(staged) == 0 && c.isAsBefore(kept) {
		return a.Discard()
	}
	return steps.InOrder(a.MakeStage, func() error { return a.pruneStage(staged) }, c.writeFiles, func() error { return c.writeRecord(kept) }, a.staged.Sync)
}

// close adds a last segment with what the backup has to add, or one that is empty if the
// batches stop short of the cut.
func (c *conclusion) close() error {
	data, end, err := c.closingBatches()
	if n := len(c.all); err != nil || len(data) == 0 && n > 0 && c.all[n-1].End == c.Cut {
		return err
	}
	if old := c.old.sealed[c.Cut]; old != nil && old.Size == 0 && old.Next == end && len(data) == 0 && c.old.has(layout.Name(end, layout.Snapshot)) && !c.isSnapshotStaged(end) {
		c.all = append(c.all, &piece{Summary: old.Summary})
		return nil
	}
	delete(c.pieces, c.Cut)
	p := &piece{Summary: segment.Summary{Base: c.Cut, Next: end, ModTime: c.source.Dir.Now()}, isStaged: true}
	c.all = append(c.all, p)
	err = c.writeData(p, func(file vfs.File) (int64, error) {
		n, err := file.WriteAt(data, 0)
		return int64(n), err
	})
	if err != nil {
		return err
	}
	return c.seal(p, segment.NoRules(), c.producers, nil)
}

func (c *conclusion) isSnapshotStaged(offset int64) bool {
	return slices.ContainsFunc(c.all, func(p *piece) bool { return p.isStaged && p.Next == offset })
}

func (c *conclusion) closingBatches() (data []byte, end int64, err error) {
	end = c.Cut
	now, leaderEpoch := c.source.Dir.Now(), max(c.epochs.Latest(), 0)
	place := func(b record.Batch) {
		b.SetBaseOffset(end)
		b.SetLeaderEpoch(leaderEpoch)
		c.epochs, end = c.epochs.Add(b), b.LastOffset()+1
	}
	for _, p := range c.producers.Producers() {
		commit, ends := c.decide(&p)
		if !ends {
			continue
		}
		start := len(data)
		marker := record.Marker{ProducerID: p.ID, ProducerEpoch: p.Epoch, CoordinatorEpoch: max(p.CoordinatorEpoch, 0), Commit: commit}
		data = record.AppendMarker(data, marker, now)
		place(data[start:])
		if commit {
			c.outcome.Committed++
		} else {
			c.outcome.Aborted++
		}
	}
	for _, row := range c.Rows {
		start := len(data)
		if data, err = record.AppendBatch(data, record.Encoding{}, row...); err != nil {
			return nil, 0, err
		}
		place(data[start:])
	}
	return data, end, nil
}

// describe fills in the superblock, the record and Kafka's files.
func (c *conclusion) describe() {
	last := c.all[len(c.all)-1]
	c.files = map[string][]byte{layout.EpochsFile: c.epochs.Format()}
	if c.TopicID != [16]byte{} {
		c.files[layout.TopicIDFile] = checkpoint.FormatTopicID(c.TopicID)
	}
	hash := state.HashEpochs(c.files[layout.EpochsFile])
	s := &c.superblock
	*s = state.Superblock{
		ID: rand.Int64(), LogStart: c.LogStart, LocalStart: c.all[0].Base, HighWatermark: last.End, Durable: last.End,
		Epoch: int64(max(c.epochs.Latest(), 0)), EpochHashes: [2]int64{hash, hash},
	}
	if c.HighWatermark < c.Cut {
		s.HighWatermark = c.HighWatermark
	}
	if !c.source.Dir.Standalone && (c.Stored.Mode == state.Replicated || s.HighWatermark < last.End) {
		s.Mode = c.Stored.Mode
	}
	if !c.isKafkas() {
		s.Epoch = max(s.Epoch, c.Stored.Epoch)
		s.GapsBelow = min(c.Stored.GapsBelow, last.End) // no summary tells of those inside a batch
	}
	for _, p := range c.all {
		c.outcome.Bytes += p.Size
		s.Epoch = max(s.Epoch, int64(p.MaxEpoch))
		if p.End < p.Next || p.Rules().GapsBelow > p.Base {
			s.GapsBelow = max(s.GapsBelow, p.Next)
		}
	}
	c.succeed()

	c.record = staging.Record{
		Source: c.origin, SourceTruncations: c.Stored.Truncations, Safe: min(c.Durable, c.Cut), ID: s.ID, Truncations: s.Truncations,
		Cut: c.Cut, End: last.End, LastCRC: c.lastCRC, Bytes: c.outcome.Bytes, Cursors: hashCursors(c.positions), Alone: c.opts.Name == ".",
	}
	if c.isKafkas() {
		c.record.Safe = min(c.HighWatermark, c.Cut)
	}
	if n := len(c.parts); n > 0 {
		c.record.Tail = staging.Prefix{Base: c.all[n-1].Base, Size: c.all[n-1].Size}
	}
}

// succeed makes the superblock the next of the old copy's, so that whoever follows that learns
// what has become of it.
func (c *conclusion) succeed() {
	s, old, r := &c.superblock, &c.old.stored, c.old.record
	if r == nil || old.ID != r.ID || c.replacing {
		return
	}
	s.ID, s.Generation, s.Truncations, s.RecentCuts = old.ID, old.Generation, old.Truncations, old.RecentCuts
	intact := min(r.Cut, c.Cut)
	if c.Stored.Truncations != r.SourceTruncations {
		intact = min(intact, c.Cuts.IntactBelow(state.Stamp{Log: r.Source.ID, Truncations: r.SourceTruncations}))
	}
	if intact < old.Durable {
		s.Truncated(intact)
	}
}

// noteOffsets works out those that the copy has when it is opened for reading.
func (c *conclusion) noteOffsets() {
	s := &c.superblock
	stable := s.HighWatermark
	if first, open := c.producers.FirstOpen(); open {
		stable = min(stable, first)
	}
	if s.HighWatermark < s.Durable { // a marker above it does not count yet
		stable = min(stable, c.LastStable)
	}
	c.outcome.Offsets = seam.Offsets{LogStart: s.LogStart, LastStable: max(stable, s.LogStart), HighWatermark: s.HighWatermark, LogEnd: s.Durable, Durable: s.Durable}
}

// sortFiles returns the names of the pieces' files, in the destination and in the stage.
func (c *conclusion) sortFiles() (kept, staged map[string]bool, err error) {
	kept, staged = make(map[string]bool), make(map[string]bool)
	for _, p := range c.all {
		names := kept
		if p.isStaged {
			names = staged
		}
		for _, name := range p.files() {
			names[name] = true
		}
		if p.kept > 0 {
			kept[layout.Name(p.Base, layout.Log)] = true
			c.record.Switch.Extend = staging.Prefix{Base: p.Base, Size: p.kept}
		}
	}
	producers, isKept, err := c.firstProducers()
	if err != nil || !isKept && producers.Len() == 0 {
		return kept, staged, err
	}
	rolled, names := replay.Rolled{Next: c.all[0].Base}, kept
	if !isKept {
		names = staged
		rolled.SetProducers(producers, true)
		err = steps.InOrder(c.MakeStage, func() error { return c.writeSnapshot(&rolled) })
	}
	for _, name := range layout.SnapshotFiles(rolled.Next) {
		names[name] = true
	}
	return kept, staged, err
}

// isAsBefore reports whether a copy whose pieces are all kept is the old one.
func (c *conclusion) isAsBefore(kept map[string]bool) bool {
	if c.old.record == nil || !c.old.isSound || !c.hasIntactCursors() {
		return false
	}
	record := *c.old.record
	record.Switch = staging.SwitchPlan{}
	stored := c.old.stored.Superblock
	if stored != c.superblock || !bytes.Equal(record.Encode(), c.record.Encode()) {
		return false
	}
	for name, data := range c.files {
		if old, err := c.dest.ReadFile(name); err != nil || !bytes.Equal(old, data) {
			return false
		}
	}
	return !slices.ContainsFunc(c.old.names, func(name string) bool {
		_, suffix, _ := layout.Parse(name)
		return suffix == layout.Log && !kept[name]
	})
}

// pruneStage removes what earlier attempts have left, and is not wanted.
func (c *Copier) pruneStage(wanted map[string]bool) error {
	if !c.hasStage {
		return nil
	}
	maps.DeleteFunc(c.pieces, func(_ int64, p *piece) bool {
		return slices.ContainsFunc(p.files(), func(name string) bool { return !wanted[name] })
	})
	names, err := staging.ListSorted(c.staged)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return wanted[name] || !staging.IsStagedFile(name) })
	if err := c.staged.Remove(names...); err != nil || wanted != nil {
		return err
	}
	return c.staged.Sync()
}

func (c *conclusion) writeFiles() error {
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		if err := c.staged.WriteFile(name, c.files[name]); err != nil {
			return err
		}
	}
	entries := make([]state.Entry, len(c.all))
	for i, p := range c.all {
		entries[i].Summary = p.Summary
	}
	if err := state.NoSummaries(c.staged, layout.SummariesFile).Append(entries...); err != nil {
		return err
	}
	c.superblock.EndChange()
	if _, err := state.Create(c.staged, c.superblock); err != nil {
		return err
	}
	return c.storeCursors()
}

// writeRecord has the switch drop the log's other files, but for bytes that were set aside.
func (c *conclusion) writeRecord(kept map[string]bool) error {
	staged, err := staging.ListSorted(c.staged)
	if err != nil {
		return err
	}
	c.record.Switch.Restore = c.opts.Restore
	for _, name := range c.old.names {
		_, replaced := slices.BinarySearch(staged, name)
		spared := name == layout.LockFile || name == layout.BackupFile || strings.HasSuffix(name, layout.Torn) || strings.HasSuffix(name, layout.Damaged)
		if layout.IsLogFile(name) && !replaced && !spared && !kept[name] {
			c.record.Switch.Drop = append(c.record.Switch.Drop, name)
		}
	}
	return c.staged.WriteFile(layout.BackupFile, c.record.Encode())
}
