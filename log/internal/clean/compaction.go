package clean

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log/internal/compact"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Compaction is log.Compaction.
type Compaction struct {
	Enabled                      bool
	TombstoneAge, MinLag, MaxLag time.Duration
	MinDirtyRatio                float64
	KeyMapBytes, BytesPerSecond  int64
}

// A compaction is one round over the sealed segments: it maps the keys from dirty
// up to end, or as many as fit, and rewrites the log up to there.
type compaction struct {
	*pass
	now        view.Snapshot
	dirty, end int64
	filter     compact.Pass
	// oldBefore is the modification time up to which legacy tombstones go.
	oldBefore int64

	started time.Time
	read    int64
}

// NewKeyMap is replaced by tests that need hashes to collide.
var NewKeyMap = compact.NewKeyMap

func (p *pass) compact() error {
	if !p.Compaction.Enabled {
		return nil
	}
	if p.Background {
		if due, err := p.compactionDue(); !due {
			return err
		}
	}
	defer p.appender.KeepAwake()()
	defer func() {
		if !p.Dry && p.done.Compacted.Passes > 0 {
			p.events.Compacted(p.done.Compacted)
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
		c.end = target
		if c.end <= now.At(now.LogStart).Base() {
			return nil
		}
		if err := steps.InOrder(c.mapKeys, c.rewrite); err != nil {
			return err
		}
		p.done.Compacted.Passes++
		if p.Dry || c.filter.End >= c.end {
			return nil
		}
	}
}

func (p *pass) newCompaction(now view.Snapshot) (*compaction, error) {
	o, at := &p.Compaction, p.Now()
	c := &compaction{pass: p, now: now, end: now.At(now.LastStable).Base(), oldBefore: math.MinInt64, started: time.Now()}
	c.dirty = max(p.source.Superblock().CleanedEnd, now.LogStart)
	if clean := now.Between(0, c.dirty); len(clean) > 0 {
		last, _ := clean[len(clean)-1].Summary()
		c.oldBefore = last.ModTime - max(o.TombstoneAge, 0).Milliseconds()
	}
	if o.MinLag > 0 {
		witnesses := now.Between(now.At(c.dirty).Base(), math.MaxInt64)
		for _, s := range c.segmentsFrom(c.dirty) {
			summary, err := s.Summarize(p.ctx)
			if err != nil {
				return nil, err
			}
			newest := summary.MaxTimestamp
			if newest == record.NoTimestamp {
				newest = summary.ModTime
			} else if p.Retention.LogAppendTime {
				newest = p.Retention.newestIn(&summary, &witnesses, at)
			}
			if newest > at-o.MinLag.Milliseconds() {
				p.dueAt(min(newest, at) + o.MinLag.Milliseconds())
				c.end = s.Base()
				break
			}
		}
	}
	c.filter = compact.Pass{HighWatermark: now.HighWatermark, Now: at, TombstoneAge: max(o.TombstoneAge, 0).Milliseconds()}
	c.filter.Decoder.MaxDecompressedBytes = p.ReadLimit
	return c, nil
}

func (c *compaction) segmentsFrom(offset int64) []*segment.Segment {
	return c.now.Between(c.now.At(offset).Base(), c.end)
}

// compactionDue also rolls a quiet log whose records have waited too long.
func (p *pass) compactionDue() (bool, error) {
	o, now, at := &p.Compaction, p.snapshot(), p.Now()
	overdue := func(s *segment.Segment) bool {
		summary, _ := s.Summary()
		if o.MaxLag == 0 || summary.FirstTimestamp == record.NoTimestamp {
			return false
		}
		p.dueAt(min(summary.FirstTimestamp, at) + o.MaxLag.Milliseconds())
		return at-summary.FirstTimestamp > o.MaxLag.Milliseconds()
	}
	if err := p.rollIf(overdue(now.Active), now); err != nil {
		return false, err
	}
	c, err := p.newCompaction(p.snapshot())
	if err != nil {
		return false, err
	}
	dirty, horizon := c.segmentsFrom(c.dirty), p.source.Superblock().NextHorizon
	if horizon != 0 {
		p.dueAt(horizon)
	}
	return horizon != 0 && at >= horizon || slices.ContainsFunc(dirty, overdue) ||
		float64(view.Size(dirty)) > o.MinDirtyRatio*float64(view.Size(c.segmentsFrom(0))), nil
}

// A batchVisitor is shown a batch, the aborted transactions of its segment, and whether
// the batch belongs to one.
type batchVisitor func(b record.Batch, aborted []index.Aborted, isAborted bool) (more bool, err error)

// eachBatch shows visit a segment's batches from an offset on, at the throttle's pace.
func (c *compaction) eachBatch(s *segment.Segment, from int64, visit batchVisitor) error {
	var aborted []index.Aborted
	var filter *txn.Filter
	return view.Each(c.ctx, s, from, func(b record.Batch) (more bool, err error) {
		if filter == nil && b.IsTransactional() {
			if aborted, err = c.now.Aborted(c.ctx, s.Base(), c.now.After(s).Base()); err != nil {
				return false, err
			}
			filter = txn.NewFilter(aborted)
		}
		more, err = visit(b, aborted, filter.Aborted(b))
		if errors.Is(err, record.ErrInvalid) {
			return false, c.now.Undecodable(c.ctx, b.BaseOffset(), err)
		}
		return more, cmp.Or(err, c.throttle(int64(len(b))))
	})
}

func (c *compaction) throttle(bytes int64) error {
	c.progress.Add(bytes)
	const step = 64 << 10
	rate, before := c.Compaction.BytesPerSecond, c.read
	c.read += bytes
	if rate == 0 || c.read/step == before/step {
		return nil
	}
	return pause.For(c.ctx, time.Duration(float64(c.read)/float64(rate)*float64(time.Second))-time.Since(c.started))
}

func (c *compaction) mapKeys() (err error) {
	c.filter.Keys, c.filter.End = NewKeyMap(c.Compaction.KeyMapBytes), c.end
	c.filter.Producers = c.source.Producers()
	dirty := c.segmentsFrom(c.dirty)
	c.progress.Total = c.progress.Done + view.Size(dirty) + view.Size(c.segmentsFrom(c.now.LogStart))
	for _, s := range dirty {
		err = c.eachBatch(s, c.dirty, func(b record.Batch, _ []index.Aborted, aborted bool) (bool, error) {
			if aborted {
				return true, nil
			}
			return c.filter.Map(b, c.dirty)
		})
		if err != nil || c.filter.End < c.end {
			break
		}
	}
	return err
}

func (c *compaction) rewrite() error {
	segments := c.now.Between(c.now.At(c.now.LogStart).Base(), c.filter.End)
	for len(segments) > 0 {
		n := c.groupSize(segments)
		if err := c.rewriteGroup(segments[:n]); err != nil {
			return err
		}
		segments = segments[n:]
	}
	if c.Dry {
		return nil
	}
	return c.manifest.SaveCompacted(c.now.Truncation, c.filter.End, c.filter.NextHorizon)
}

// groupSize returns how many of the segments can become one, by their sizes now.
func (c *compaction) groupSize(segments []*segment.Segment) int {
	var size, offsetIndex, timeIndex int64
	for n, s := range segments {
		summary, _ := s.Summary()
		offsets, times := summary.IndexSizes()
		size, offsetIndex, timeIndex = size+summary.Size, offsetIndex+offsets, timeIndex+times
		tooFar := summary.Size > 0 && c.now.After(s).Base()-1-segments[0].Base() > math.MaxInt32
		if n > 0 && (tooFar || size > c.SegmentBytes || max(offsetIndex, timeIndex) > c.IndexBytes) {
			return n
		}
	}
	return len(segments)
}

func (c *compaction) rewriteGroup(group []*segment.Segment) (err error) {
	var output *segment.Writer
	swapped := false
	if !c.Dry {
		name := layout.Name(group[0].Base(), layout.Log+layout.Cleaned)
		if output, err = c.dir.Segments.Create(name, segment.MaxSize); err != nil {
			return errors.Join(err, c.dir.Remove(name))
		}
		output.Buffered = true
		defer func() {
			if !swapped {
				err = errors.Join(err, c.discard(output))
			}
		}()
	}
	changed, dropped, size := len(group) > 1, c.filter.Dropped, int64(0)
	var last segment.Summary
	for _, s := range group {
		last, _ = s.Summary()
		err := c.eachBatch(s, s.Base(), func(b record.Batch, aborted []index.Aborted, isAborted bool) (bool, error) {
			verdict, err := c.filter.Filter(b, isAborted, last.ModTime <= c.oldBefore)
			changed = changed || verdict.Changed
			size += int64(len(verdict.Batch))
			if err != nil || verdict.Batch == nil || output == nil {
				return true, err
			}
			return true, keep(output, verdict, aborted)
		})
		if err != nil {
			return err
		}
	}
	if changed && !c.Dry {
		if swapped, err = c.install(output, group, &last); err != nil {
			return err
		}
	}
	c.done.Compacted.Records += c.filter.Dropped - dropped
	c.done.Compacted.Bytes += view.Size(group) - size
	return nil
}

func keep(output *segment.Writer, verdict compact.Verdict, aborted []index.Aborted) error {
	if err := output.Stage(verdict.Batch, nil); err != nil || !verdict.Aborts {
		return err
	}
	marker := verdict.Batch.BaseOffset()
	i, found := slices.BinarySearchFunc(aborted, marker, func(a index.Aborted, offset int64) int { return cmp.Compare(a.LastOffset, offset) })
	if !found {
		return fmt.Errorf("%w: the abort marker at offset %d is not in the index", segment.ErrCorrupt, marker)
	}
	output.StageAbort(aborted[i])
	return nil
}

func (c *compaction) install(output *segment.Writer, group []*segment.Segment, last *segment.Summary) (swapped bool, err error) {
	if err := output.Flush(); err != nil {
		return false, err
	}
	output.Publish(last.ModTime)
	if err := output.Trim(); err != nil {
		return false, err
	}
	summary, err := output.Segment().Seal(c.ctx, c.now.After(group[len(group)-1]).Base(), last.Stable)
	if err == nil {
		err = output.Segment().Commit(summary)
	}
	if err != nil {
		return false, err
	}
	return c.manifest.Apply(manifest.Swap{Since: c.now.Truncation, Group: group, Output: output, Summary: summary})
}

func (c *compaction) discard(output *segment.Writer) error {
	output.Segment().Retire()
	_ = output.Close() // it is not wanted
	_, err := c.manifest.Apply(manifest.DiscardCompacted(output.Segment()))
	return err
}
