package crashtest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A span is the values from lowest to highest, both included.
type span struct{ lowest, highest int64 }

func exactly(n int64) span { return span{n, n} }

func (s span) holds(n int64) bool { return s.lowest <= n && n <= s.highest }

func (s span) within(lowest, highest int64) span {
	return span{min(max(s.lowest, lowest), highest), min(max(s.highest, lowest), highest)}
}

// A promise is one way in which a log may be found. While a call is under way
// there are several, and the log must keep one of them.
type promise struct {
	written history // of which the log is a prefix
	end     int64   // of all that was written
	acked   int64   // the log reaches it, unless the power fails
	durable int64   // the log reaches it, whatever happens

	start         span
	replicated    bool
	highWatermark span // if replicated
	// compactedBelow is where a compaction under way stops.
	compactedBelow int64

	cursors cursorPromises
	// trimmed is where a trim under way may move the cursors that miss nothing by that, and
	// freesOnlyRead says that it is one by acknowledgement.
	trimmed       span
	freesOnlyRead bool

	// decided are the local transactions that a volume has committed, and deciding those
	// that it may have. The log writes their markers by itself.
	decided, deciding []int64
}

func emptyAt(offset int64, replicated bool) promise {
	return promise{end: offset, acked: offset, durable: offset, start: exactly(offset), highWatermark: exactly(offset), replicated: replicated}
}

// with returns the promise while batches are being appended.
func (p promise) with(batches ...batch) promise {
	if len(batches) > 0 {
		p.written, p.end = slices.Concat(p.written, batches), batches[len(batches)-1].last+1
	}
	return p
}

// synced returns the promise once all of it is on the disk.
func (p promise) synced() promise {
	p.acked, p.durable, p.highWatermark.lowest = p.end, p.end, p.highWatermark.highest
	p.cursors = p.cursors.each(cursorPromise.synced)
	return p
}

type promises []promise

func (ps promises) afterPowerLoss() promises {
	ps = slices.Clone(ps)
	for i := range ps {
		ps[i].acked, ps[i].cursors = ps[i].durable, ps[i].cursors.each(cursorPromise.afterPowerLoss)
	}
	return ps
}

// keptBy returns the promise that a log keeps, narrowed to what it holds.
func (ps promises) keptBy(o *observation) (promise, error) {
	var failures []error
	for _, p := range slices.Backward(ps) {
		kept, err := p.keptBy(o)
		if err == nil {
			return kept, nil
		}
		failures = append(failures, err)
	}
	return promise{}, fmt.Errorf("with offsets %+v: %w", o.Offsets, errors.Join(failures...))
}

func (p promise) keptBy(o *observation) (promise, error) {
	found, own := p.splitOwnMarkers(o.batches)
	end := o.LogEnd
	if len(own) > 0 {
		end = own[0].first
	}
	h := p.written.below(end)
	switch {
	case end < p.acked:
		return p, fmt.Errorf("acknowledged records are lost: the log ends at %d, not %d", end, p.acked)
	case end > p.end:
		return p, fmt.Errorf("records have come back: the log ends at %d, not %d", end, p.end)
	case len(h) < len(p.written) && p.written[len(h)].first < end:
		return p, fmt.Errorf("the log ends at %d, inside a batch", end)
	case !p.start.holds(o.LogStart):
		return p, fmt.Errorf("the log start is not in %v", p.start)
	case o.replicated != p.replicated:
		return p, fmt.Errorf("replicated is %t", o.replicated)
	case !p.replicated && o.HighWatermark != o.LogEnd:
		return p, errors.New("the high watermark is not the log's end")
	case p.replicated && !p.highWatermark.within(o.LogStart, o.LogEnd).holds(o.HighWatermark):
		return p, fmt.Errorf("the high watermark is not in %v", p.highWatermark)
	}
	h, err := p.match(h, found, o)
	if err != nil {
		return p, err
	}
	for _, marker := range own {
		if err := p.checkOwnMarker(h, marker); err != nil {
			return p, err
		}
		h = append(h, marker)
	}
	if err := errors.Join(h.checkCommitted(o), h.checkProducers(o), checkEpochs(o)); err != nil {
		return p, err
	}
	if p.cursors, err = p.matchCursors(o, end); err != nil {
		return p, err
	}
	p.written, p.end, p.acked, p.durable = h, o.LogEnd, o.LogEnd, max(p.durable, o.Durable)
	p.start, p.compactedBelow, p.trimmed, p.freesOnlyRead = exactly(o.LogStart), 0, span{}, false
	p.highWatermark = span{min(p.highWatermark.lowest, o.HighWatermark), o.HighWatermark}
	return p, nil
}

// splitOwnMarkers takes off the markers with which the log itself has ended local
// transactions, since no caller wrote them.
func (p promise) splitOwnMarkers(batches history) (rest, own history) {
	n := len(batches)
	for i := n - 1; i >= 0 && batches[i].isMarker() && batches[i].isLocal(); i-- {
		if !slices.ContainsFunc(p.written, func(b batch) bool { return b.header == batches[i].header }) {
			n = i
		}
	}
	return batches[:n], batches[n:]
}

// checkOwnMarker requires the log to commit what has been decided, and to abort the rest.
func (p promise) checkOwnMarker(before history, marker batch) error {
	switch decided := slices.Contains(p.decided, marker.producer); {
	case !slices.Contains(before.openLocal(), marker.producer):
		return fmt.Errorf("the marker at %d ends no open transaction", marker.first)
	case marker.kind == abortMarker && decided:
		return fmt.Errorf("the marker at %d aborts a transaction that was committed", marker.first)
	case marker.kind == commitMarker && !decided && !slices.Contains(p.deciding, marker.producer):
		return fmt.Errorf("the marker at %d commits a transaction that was not", marker.first)
	}
	return nil
}

// match returns h without the records that compaction has rightly dropped.
func (p promise) match(h, found history, o *observation) (history, error) {
	matched := slices.Clone(h)
	for i := len(h.below(o.LogStart)); i < len(h); i++ {
		var entries []entry
		switch want := h[i]; {
		case len(found) > 0 && found[0].header == want.header:
			entries, found = found[0].entries, found[1:]
		case len(found) > 0 && found[0].first <= want.last:
			return nil, fmt.Errorf("found batch %+v in place of %+v", found[0].header, want.header)
		case want.isMarker():
			return nil, fmt.Errorf("the marker at %d is missing", want.first)
		}
		matched[i].entries = entries
		for _, e := range h[i].entries {
			if len(entries) > 0 && entries[0] == e {
				entries = entries[1:]
			} else if !h.mayDrop(i, e, min(p.compactedBelow, o.LastStable)) {
				return nil, fmt.Errorf("record %v is missing, and its batch has %v", e, matched[i].entries)
			}
		}
		if len(entries) > 0 {
			return nil, fmt.Errorf("records %v should not be there", entries)
		}
	}
	if len(found) > 0 {
		return nil, fmt.Errorf("batch %+v should not be there", found[0].header)
	}
	return matched, nil
}

// mayDrop reports whether a compaction up to end may drop a record of batch i.
func (h history) mayDrop(i int, e entry, end int64) bool {
	return e.offset < end &&
		(h.isAborted(i) || slices.ContainsFunc(h.committed(e.offset+1, end), func(later entry) bool { return later.key == e.key }))
}

func (h history) checkCommitted(o *observation) error {
	if want := h.lastStable(o.LogStart, o.HighWatermark); o.LastStable != want {
		return fmt.Errorf("the last stable offset is not %d", want)
	}
	if want := h.committed(o.LogStart, o.LastStable); !slices.Equal(o.committed, want) {
		return fmt.Errorf("the committed records are %v, not %v", o.committed, want)
	}
	return nil
}

func (h history) checkProducers(o *observation) error {
	want := map[int64]producer{}
	for _, id := range producerIDs {
		if p := h.producer(id); p != newProducer {
			want[id] = p
		}
	}
	if !maps.Equal(o.producers, want) {
		return fmt.Errorf("the producers are %+v, not %+v", o.producers, want)
	}
	return nil
}

// checkEpochs requires each epoch to end between its last batch and the next one.
func checkEpochs(o *observation) error {
	for i, b := range o.batches {
		next := o.LogEnd
		if i+1 < len(o.batches) {
			if next = o.batches[i+1].first; o.batches[i+1].leaderEpoch == b.leaderEpoch {
				continue
			}
		}
		if end := o.epochEnds[b.leaderEpoch]; end.epoch != b.leaderEpoch || end.offset <= b.last || end.offset > next {
			return fmt.Errorf("epoch %d ends from %d to %d, not at %+v", b.leaderEpoch, b.last+1, next, end)
		}
	}
	return nil
}
