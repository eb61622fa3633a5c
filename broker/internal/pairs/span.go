// Package pairs is a mirror's record of where it has put a topic's records, and
// the mapping of a consumer's position through that record.
package pairs

// maxLooseRecords bounds what a consumer reads again, as MirrorMaker's
// offset.lag.max does.
const maxLooseRecords = 100

// A Pair is the offset of one record at the source, and of its copy.
type Pair struct {
	Source      int64 `json:"source"`
	Destination int64 `json:"destination"`
}

// A Span says that the source's committed records from Since to Last.Source have
// been copied in order, and that First and Last are the outermost of them.
type Span struct {
	Since   int64 `json:"since"`
	First   Pair  `json:"first"`
	Last    Pair  `json:"last"`
	Records int64 `json:"records"`
}

// dense reports whether neither side has a gap, so that every pair is known.
func (s Span) dense() bool {
	return s.Last.Source-s.First.Source == s.Records-1 && s.Last.Destination-s.First.Destination == s.Records-1
}

// locate maps a position that is not past the span's last record.
func (s Span) locate(position int64) int64 {
	switch {
	case position <= s.First.Source:
		return s.First.Destination
	case position == s.Last.Source:
		return s.Last.Destination
	case s.dense():
		return s.First.Destination + position - s.First.Source
	}
	// The gaps may lie anywhere in the span, so only its first record is sure to come
	// before the position.
	return s.First.Destination + 1
}

// Spans are those of one partition.
type Spans []Span

// Add notes the copy of the first record at or after the source offset since.
func (spans Spans) Add(since int64, p Pair) Spans {
	if n := len(spans); n > 0 {
		longer := spans[n-1]
		longer.Last = p
		longer.Records++
		if longer.dense() || longer.Records <= maxLooseRecords {
			spans[n-1] = longer
			return spans
		}
	}
	return append(spans, Span{Since: since, First: p, Last: p, Records: 1})
}

// put appends a span, or replaces the last one if it has grown from that.
func (spans Spans) put(s Span) Spans {
	if n := len(spans); n > 0 && spans[n-1].First == s.First && spans[n-1].Records <= s.Records {
		spans = spans[:n-1]
	}
	return append(spans, s)
}

// End returns the offsets that follow the last record copied, and the last copy.
func (spans Spans) End() (end Pair) {
	for _, s := range spans {
		end = Pair{max(end.Source, s.Last.Source+1), max(end.Destination, s.Last.Destination+1)}
	}
	return end
}

// Last returns the pair of the last record copied, if there is one.
func (spans Spans) Last() (last Pair, ok bool) {
	for _, s := range spans {
		if !ok || s.Last.Source >= last.Source {
			last = s.Last
			ok = true
		}
	}
	return last, ok
}

// Map returns a position at the destination from which a consumer gets every
// record that it would get from a position at the source, those that are yet to
// be copied included. It fails if the spans do not reach back that far.
//
// Spans may overlap, because a mirror that has been replaced can still store a span
// after its successor has started. So Map takes the least position that any span
// gives. Spans may also leave a hole, when the destination has lost some. A position
// in a hole maps to just after the pair below it, which is safe unless a lost span was
// also one of those late ones.
func (spans Spans) Map(position int64) (mapped int64, ok bool) {
	mapped = spans.End().Destination
	covered, below := false, Pair{Source: -1}
	for _, s := range spans {
		if position <= s.Last.Source {
			covered = covered || s.Since <= position
			mapped = min(mapped, s.locate(position))
		} else if s.Last.Source > below.Source {
			below = s.Last
		}
	}
	if covered || below.Source < 0 {
		return mapped, covered
	}
	return min(mapped, below.Destination+1), true
}
