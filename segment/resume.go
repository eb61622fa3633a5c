package segment

import (
	"math"
	"slices"

	"github.com/strake/strake/record"
)

// A run is a stretch of batches with matching CRCs, each starting at the byte
// and after the offset at which the last one ended.
type run struct {
	start, end             int64
	firstOffset, endOffset int64
	batches                int
}

// passDamage moves to the next intact batch and describes what lay between. It
// returns nil if there is none.
func (s *scanner) passDamage() (*CorruptionError, error) {
	resume, err := s.afterDeclaredLength()
	if resume == nil && err == nil {
		resume, err = s.nextRun()
	}
	if resume == nil {
		return nil, err
	}
	damage := &CorruptionError{
		Path: s.path, Position: s.position, Length: resume.start - s.position,
		Offset: s.next, EndOffset: resume.firstOffset, Reason: s.reason,
	}
	s.position, s.next = resume.start, resume.firstOffset
	return damage, nil
}

// afterDeclaredLength handles the usual case, in which the damaged batch still
// knows its length and how many offsets it has.
func (s *scanner) afterDeclaredLength() (*run, error) {
	header, _, err := s.headerAt(s.position)
	if header == nil {
		return nil, err
	}
	start, last := s.position+header.Size(), header.LastOffset()
	lastIfContiguous := s.next + last - header.BaseOffset()
	b, _, err := s.intactAt(start)
	if b == nil || start == s.doubted || !s.mayResumeAt(b) || b.BaseOffset() != last+1 && b.BaseOffset() != lastIfContiguous+1 {
		return nil, err
	}
	return &run{start: start, firstOffset: b.BaseOffset()}, nil
}

func (s *scanner) mayResumeAt(header record.Batch) bool {
	base := header.BaseOffset()
	return base >= s.next && base-s.next <= math.MaxUint32 && header.LastOffset() >= base && header.LastOffset() < s.rules.Next
}

func (s *scanner) nextRun() (*run, error) {
	if !s.searched {
		s.searched = true
		if err := s.searchRuns(); err != nil {
			return nil, err
		}
	}
	for ; len(s.runs) > 0; s.runs = s.runs[1:] {
		if r := &s.runs[0]; r.start > s.position && r.firstOffset >= s.next {
			return r, nil
		}
	}
	return nil, nil
}

// searchRuns tries every byte after position. Some of the runs it finds may lie
// inside the value of a damaged batch, so it goes through them from the last and
// keeps those that lead on to what it has kept.
func (s *scanner) searchRuns() error {
	dataEnd, err := s.dataEnd()
	if err != nil {
		return err
	}
	var found []run
	for position := s.position + 1; position < dataEnd; {
		r, err := s.runAt(position)
		if err != nil {
			return err
		}
		if r.batches > 0 {
			found = append(found, r)
		}
		position = max(r.end, position+1)
	}

	declaredEnd := int64(-1)
	if header, _, err := s.headerAt(s.position); err != nil {
		return err
	} else if header != nil {
		declaredEnd = s.position + header.Size()
	}
	following := run{start: s.size, firstOffset: math.MaxInt64}
	for _, r := range slices.Backward(found) {
		// A record's last byte follows its value, and is usually zero.
		inside := r.end+1 == declaredEnd || r.end < declaredEnd && declaredEnd == following.start
		if inside || r.endOffset > following.firstOffset {
			continue
		}
		chains, err := s.leadsTo(r, following)
		if err != nil {
			return err
		}
		if chains || r.end >= dataEnd && r.end+1 != s.size {
			s.runs = append(s.runs, r)
			following = r
		}
	}
	slices.Reverse(s.runs)
	return nil
}

// leadsTo reports whether what follows r is a damaged batch of the same log,
// rather than the rest of a record that holds r.
func (s *scanner) leadsTo(r, following run) (bool, error) {
	if between := following.start - r.end; between > 0 && between < record.PrefixSize {
		// No batch fits there, but the file may have been cut inside one.
		return r.batches > 1 && between > 1 && following.batches == 0, nil
	} else if s.size == r.end {
		return r.batches > 1, nil
	}
	if b, _, err := s.intactAt(r.end); err != nil || b != nil && b.BaseOffset() == r.endOffset && b.LastOffset() >= s.rules.Next {
		return false, err // the run goes on beyond the segment, so it is another log's
	}
	prefix, err := s.at(r.end, record.PrefixSize)
	if err != nil {
		return false, err
	}
	b := record.Batch(prefix)
	return r.batches > 1 || b.BaseOffset() == r.endOffset || r.end+b.Size() == following.start, nil
}

func (s *scanner) runAt(start int64) (run, error) {
	r := run{start: start, end: start}
	for start != s.doubted && s.size-r.end >= record.PrefixSize {
		// Nearly every byte fails here, so this test comes first and is cheap.
		prefix, err := s.at(r.end, record.PrefixSize)
		if err != nil {
			return r, err
		}
		b := record.Batch(prefix)
		if b.BaseOffset() < max(s.next, r.endOffset) || uint8(b.Magic()) > 2 || b.Size() <= record.PrefixSize || b.Size() > s.size-r.end {
			break
		}
		b, _, err = s.headerAt(r.end)
		if b == nil || !s.mayResumeAt(b) {
			return r, err
		}
		if r.batches > 0 && b.BaseOffset() > max(r.endOffset, s.rules.GapsBelow) {
			break
		}
		b, _, err = s.intactAt(r.end)
		if b == nil {
			return r, err
		}
		if r.batches == 0 {
			r.firstOffset = b.BaseOffset()
		}
		r.end, r.endOffset = r.end+b.Size(), b.LastOffset()+1
		r.batches++
	}
	return r, nil
}
