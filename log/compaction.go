package log

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/compact"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A compaction is one pass over the sealed segments: it maps the keys from dirty
// up to end, or as many as fit, and rewrites the log up to there.
type compaction struct {
	*cleaning
	now        snapshot
	dirty, end int64
	pass       compact.Pass
	// oldBefore is the modification time up to which legacy tombstones go.
	oldBefore int64

	started time.Time
	read    int64
}

// newKeyMap is replaced by tests that need hashes to collide.
var newKeyMap = compact.NewKeyMap

func (p *cleaning) compact() error {
	if !p.options.Compaction.Enabled {
		return nil
	}
	if p.background {
		if due, err := p.compactionDue(); !due {
			return err
		}
	}
	done := &p.done.Compacted
	defer func() {
		if !p.dry && done.Passes > 0 {
			p.log.core.meters.compactedBytes.Add(max(done.Bytes, 0))
			p.log.core.emit(*done)
		}
	}()
	for target := int64(math.MaxInt64); ; {
		now, err := p.settledSnapshot()
		if err != nil {
			return err
		}
		c, err := p.newCompaction(now)
		if err != nil {
			return err
		}
		// Later passes finish what the first began, however fast the log grows.
		target = min(target, c.end)
		if c.end = target; c.end <= now.at(now.LogStart).Base() {
			return nil
		}
		if err := inOrder(c.mapKeys, c.rewrite); err != nil {
			return err
		}
		if done.Passes++; p.dry || c.pass.End >= c.end {
			return nil
		}
	}
}

func (p *cleaning) facts() state.Facts {
	if o := p.log.observer; o != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		return o.status.Facts
	}
	return p.log.writer.facts.Facts()
}

func (p *cleaning) newCompaction(now snapshot) (*compaction, error) {
	o, at := &p.options.Compaction, p.options.now()
	c := &compaction{cleaning: p, now: now, end: now.at(now.LastStable).Base(), oldBefore: math.MinInt64, started: time.Now()}
	c.dirty = max(p.facts().CleanedEnd, now.LogStart)
	if clean := now.between(0, c.dirty); len(clean) > 0 {
		last, _ := clean[len(clean)-1].Summary()
		c.oldBefore = last.ModTime - milliseconds(o.TombstoneAge)
	}
	if o.MinLag > 0 {
		for _, s := range c.segmentsFrom(c.dirty) {
			summary, err := s.Summarize(p.ctx)
			if err != nil {
				return nil, err
			}
			newest := summary.MaxTimestamp
			if newest == record.NoTimestamp {
				newest = summary.ModTime
			}
			if newest > at-o.MinLag.Milliseconds() {
				c.end = s.Base()
				break
			}
		}
	}
	c.pass = compact.Pass{HighWatermark: now.HighWatermark, Now: at, TombstoneAge: milliseconds(o.TombstoneAge)}
	c.pass.Decoder.MaxDecompressedBytes = p.options.readLimit()
	return c, nil
}

func (c *compaction) segmentsFrom(offset int64) []*segment.Segment {
	return c.now.between(c.now.at(offset).Base(), c.end)
}

// compactionDue also rolls a quiet log whose records have waited too long.
func (p *cleaning) compactionDue() (bool, error) {
	o, now, at := &p.options.Compaction, p.snapshot(), p.options.now()
	overdue := func(s *segment.Segment) bool {
		summary, _ := s.Summary()
		return o.MaxLag > 0 && summary.FirstTimestamp != record.NoTimestamp && at-summary.FirstTimestamp > o.MaxLag.Milliseconds()
	}
	if err := p.rollIf(overdue(now.active), now); err != nil {
		return false, err
	}
	c, err := p.newCompaction(p.snapshot())
	if err != nil {
		return false, err
	}
	dirty, horizon := c.segmentsFrom(c.dirty), p.facts().NextHorizon
	return horizon != 0 && at >= horizon || slices.ContainsFunc(dirty, overdue) ||
		float64(totalSize(dirty)) > o.MinDirtyRatio*float64(totalSize(c.segmentsFrom(0))), nil
}

// eachBatch shows visit a segment's batches from an offset on, and whether each
// was aborted, until it returns false.
func (c *compaction) eachBatch(s *segment.Segment, from int64, visit func(b record.Batch, aborted []index.Aborted, isAborted bool) (bool, error)) error {
	var aborted []index.Aborted
	var filter *txn.Filter
	return s.Read(c.ctx, func(cursor *segment.Cursor) error {
		if err := cursor.SeekOffset(from); err != nil {
			return err
		}
		for {
			b, err := cursor.Next()
			if b == nil {
				return err
			}
			if filter == nil && b.IsTransactional() {
				if aborted, err = c.now.aborted(c.ctx, s.Base(), c.now.after(s).Base()); err != nil {
					return err
				}
				filter = txn.NewFilter(aborted)
			}
			more, err := visit(b, aborted, filter.Aborted(b))
			if errors.Is(err, record.ErrInvalid) {
				return c.log.undecodable(c.ctx, b.BaseOffset(), err)
			}
			if err == nil {
				err = c.throttle(int64(len(b)))
			}
			if !more || err != nil {
				return err
			}
		}
	})
}

func (c *compaction) throttle(bytes int64) error {
	c.progress.add(bytes)
	const step = 64 << 10
	rate, before := c.options.Compaction.BytesPerSecond, c.read
	if c.read += bytes; rate == 0 || c.read/step == before/step {
		return nil
	}
	return pause.For(c.ctx, time.Duration(float64(c.read)/float64(rate)*float64(time.Second))-time.Since(c.started))
}

func (c *compaction) mapKeys() (err error) {
	c.pass.Keys, c.pass.End = newKeyMap(c.options.Compaction.KeyMapBytes), c.end
	c.pass.Producers = c.log.producers()
	dirty := c.segmentsFrom(c.dirty)
	c.progress.total = c.progress.done + totalSize(dirty) + totalSize(c.segmentsFrom(c.now.LogStart))
	for _, s := range dirty {
		err = c.eachBatch(s, c.dirty, func(b record.Batch, _ []index.Aborted, aborted bool) (bool, error) {
			if aborted {
				return true, nil
			}
			return c.pass.Map(b, c.dirty)
		})
		if err != nil || c.pass.End < c.end {
			break
		}
	}
	return err
}

func (c *compaction) rewrite() error {
	segments := c.now.between(c.now.at(c.now.LogStart).Base(), c.pass.End)
	for len(segments) > 0 {
		n := c.groupSize(segments)
		if err := c.rewriteGroup(segments[:n]); err != nil {
			return err
		}
		segments = segments[n:]
	}
	if c.dry {
		return nil
	}
	return c.log.writer.keeper.compactedTo(c.now.cut, c.pass.End, c.pass.NextHorizon)
}

// groupSize returns how many of the segments can become one, by their sizes now.
func (c *compaction) groupSize(segments []*segment.Segment) int {
	var size, offsetIndex, timeIndex int64
	for n, s := range segments {
		summary, _ := s.Summary()
		offsets, times := summary.IndexSizes()
		size, offsetIndex, timeIndex = size+summary.Size, offsetIndex+offsets, timeIndex+times
		tooFar := summary.Size > 0 && c.now.after(s).Base()-1-segments[0].Base() > math.MaxInt32
		if n > 0 && (tooFar || size > c.options.SegmentBytes || max(offsetIndex, timeIndex) > c.options.IndexBytes) {
			return n
		}
	}
	return len(segments)
}

func (c *compaction) rewriteGroup(group []*segment.Segment) (err error) {
	var output *segment.Writer
	taken := false
	if !c.dry {
		name := layout.Name(group[0].Base(), layout.Log+layout.Cleaned)
		if output, err = c.log.core.dir.Create(name, segment.MaxSize); err != nil {
			return errors.Join(err, c.log.core.files.Remove(name))
		}
		output.Buffered = true
		defer func() {
			if !taken {
				err = errors.Join(err, c.log.writer.keeper.discardOutput(output))
			}
		}()
	}
	changed, dropped, size := len(group) > 1, c.pass.Dropped, int64(0)
	var last segment.Summary
	for _, s := range group {
		last, _ = s.Summary()
		err := c.eachBatch(s, s.Base(), func(b record.Batch, aborted []index.Aborted, isAborted bool) (bool, error) {
			verdict, err := c.pass.Filter(b, isAborted, last.ModTime <= c.oldBefore)
			changed, size = changed || verdict.Changed, size+int64(len(verdict.Batch))
			if err != nil || verdict.Batch == nil || output == nil {
				return true, err
			}
			return true, keep(output, verdict, aborted)
		})
		if err != nil {
			return err
		}
	}
	if changed && !c.dry {
		if taken, err = c.install(output, group, &last); err != nil {
			return err
		}
	}
	done := &c.done.Compacted
	done.Records, done.Bytes = done.Records+c.pass.Dropped-dropped, done.Bytes+totalSize(group)-size
	return nil
}

func keep(output *segment.Writer, verdict compact.Verdict, aborted []index.Aborted) error {
	if err := output.Stage(verdict.Batch, nil); err != nil || !verdict.Aborts {
		return err
	}
	marker := verdict.Batch.BaseOffset()
	i, found := slices.BinarySearchFunc(aborted, marker, func(a index.Aborted, offset int64) int { return cmp.Compare(a.LastOffset, offset) })
	if !found {
		return fmt.Errorf("%w: the abort marker at offset %d is not in the index", ErrCorrupt, marker)
	}
	output.StageAbort(aborted[i])
	return nil
}

func (c *compaction) install(output *segment.Writer, group []*segment.Segment, last *segment.Summary) (taken bool, err error) {
	if err := output.Flush(); err != nil {
		return false, err
	}
	output.Publish(last.ModTime)
	if err := output.Trim(); err != nil {
		return false, err
	}
	summary, err := output.Segment().Seal(c.ctx, c.now.after(group[len(group)-1]).Base(), last.Stable)
	if err == nil {
		err = output.Segment().Commit(summary)
	}
	if err != nil {
		return false, err
	}
	return c.log.writer.keeper.swap(c.now.cut, group, output, summary)
}
