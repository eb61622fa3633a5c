package backup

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
	record     copyRecord
}

// conclude stages the files that make a log of the parts, unless nothing has changed.
func (a *attempt) conclude() (err error) {
	c := &conclusion{attempt: a, epochs: slices.Clone(a.Epochs.Below(a.cut).From(a.LogStart)), positions: a.cursors.upTo(a.moment, a.cut)}
	a.outcome = outcome{overtaken: a.isOvertaken}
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
		return a.discard()
	}
	return steps.InOrder(a.makeStage, func() error { return a.pruneStage(staged) }, c.writeFiles, func() error { return c.writeRecord(kept) }, a.staged.Sync)
}

// close adds a last segment with what the backup has to add, or one that is empty if the
// batches stop short of the cut.
func (c *conclusion) close() error {
	data, end, err := c.closingBatches()
	if n := len(c.all); err != nil || len(data) == 0 && n > 0 && c.all[n-1].End == c.cut {
		return err
	}
	if old := c.old.sealed[c.cut]; old != nil && old.Size == 0 && old.Next == end && len(data) == 0 && c.old.has(layout.Name(end, layout.Snapshot)) && !c.isSnapshotStaged(end) {
		c.all = append(c.all, &piece{Summary: old.Summary})
		return nil
	}
	delete(c.pieces, c.cut)
	p := &piece{Summary: segment.Summary{Base: c.cut, Next: end, ModTime: c.source.Dir.Now()}, isStaged: true}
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
	end = c.cut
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
			c.committed++
		} else {
			c.aborted++
		}
	}
	for _, row := range c.rows {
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
	if c.HighWatermark < c.cut {
		s.HighWatermark = c.HighWatermark
	}
	if !c.source.Dir.Standalone && (c.stored.Mode == state.Replicated || s.HighWatermark < last.End) {
		s.Mode = c.stored.Mode
	}
	if !c.isKafkas() {
		s.Epoch = max(s.Epoch, c.stored.Epoch)
		s.GapsBelow = min(c.stored.GapsBelow, last.End) // no summary tells of those inside a batch
	}
	for _, p := range c.all {
		c.bytes += p.Size
		s.Epoch = max(s.Epoch, int64(p.MaxEpoch))
		if p.End < p.Next || p.Rules().GapsBelow > p.Base {
			s.GapsBelow = max(s.GapsBelow, p.Next)
		}
	}
	c.succeed()

	c.record = copyRecord{
		Source: c.origin, SourceTruncations: c.stored.Truncations, Safe: min(c.Durable, c.cut), ID: s.ID, Truncations: s.Truncations,
		Cut: c.cut, End: last.End, LastCRC: c.lastCRC, Bytes: c.bytes, Cursors: hashCursors(c.positions), Alone: c.name == ".",
	}
	if c.isKafkas() {
		c.record.Safe = min(c.HighWatermark, c.cut)
	}
	if n := len(c.parts); n > 0 {
		c.record.Tail = prefix{c.all[n-1].Base, c.all[n-1].Size}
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
	intact := min(r.Cut, c.cut)
	if c.stored.Truncations != r.SourceTruncations {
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
	c.offsets = seam.Offsets{LogStart: s.LogStart, LastStable: max(stable, s.LogStart), HighWatermark: s.HighWatermark, LogEnd: s.Durable, Durable: s.Durable}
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
			c.record.Switch.Extend = prefix{p.Base, p.kept}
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
		err = steps.InOrder(c.makeStage, func() error { return c.writeSnapshot(&rolled) })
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
	record.Switch = switchPlan{}
	stored := c.old.stored.Superblock
	if stored != c.superblock || !bytes.Equal(record.encode(), c.record.encode()) {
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
func (c *copier) pruneStage(wanted map[string]bool) error {
	if !c.hasStage {
		return nil
	}
	maps.DeleteFunc(c.pieces, func(_ int64, p *piece) bool {
		return slices.ContainsFunc(p.files(), func(name string) bool { return !wanted[name] })
	})
	names, err := listSorted(c.staged)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return wanted[name] || !isStagedFile(name) })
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
	staged, err := listSorted(c.staged)
	if err != nil {
		return err
	}
	c.record.Switch.Restore = c.Restore
	for _, name := range c.old.names {
		_, replaced := slices.BinarySearch(staged, name)
		spared := name == layout.LockFile || name == layout.BackupFile || strings.HasSuffix(name, layout.Torn) || strings.HasSuffix(name, layout.Damaged)
		if layout.IsLogFile(name) && !replaced && !spared && !kept[name] {
			c.record.Switch.Drop = append(c.record.Switch.Drop, name)
		}
	}
	return c.staged.WriteFile(layout.BackupFile, c.record.encode())
}
