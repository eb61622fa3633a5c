package segment

import "github.com/strake/strake/record"

// extend is Stage, Flush and Publish for one batch, which it shows to readers without
// taking their lock if it changes no more than where the segment ends. Nothing may be staged.
//
// It reports false, and has added nothing, unless the batch can simply be copied into space
// that is reserved and mapped. Stage then does what is needed, or says what is wrong.
func (w *Writer) extend(head record.Batch, rest []byte, modTime int64) bool {
	t := &w.staged
	position, size := t.Size, int64(len(head)+len(rest))
	if !w.pager.IsMapped() || w.littered || size >= w.directFrom() || position+size > w.space.End() || position < w.trickleEnd.Load() ||
		size != head.Size() || head.BaseOffset() != t.End || !w.Fits(size, head.LastOffset()) {
		return false
	}
	if w.pager.Store(position, head, rest) != nil {
		w.littered = true
		return false
	}
	largest, newest, hadProducers, hadGaps := t.largest, t.MaxTimestamp, t.HasProducers, t.gaps
	indexed, epochs := len(t.indexes.Offsets), [2]int32{t.MinEpoch, t.MaxEpoch}
	t.add(head)
	if t.ModTime != modTime || t.largest != largest || t.MaxTimestamp != newest || t.HasProducers != hadProducers || t.gaps != hadGaps ||
		len(t.indexes.Offsets) != indexed || epochs != [2]int32{t.MinEpoch, t.MaxEpoch} {
		w.Publish(modTime)
		return true
	}
	w.extended = true
	w.segment.reach.Store(uint64(t.End-t.Base)<<32 | uint64(t.Size))
	return true
}

// publishExtended publishes what extend has left out, which is the hash of the headers.
func (w *Writer) publishExtended() {
	if w.extended {
		w.Publish(w.staged.ModTime)
	}
}

// summaryLocked returns the summary with the batches that extend has added.
func (s *Segment) summaryLocked() *Summary {
	if reach := s.reach.Load(); reach != 0 {
		s.summary.End, s.summary.Size = s.base+int64(reach>>32), int64(uint32(reach))
	}
	return &s.summary
}
