package load

import (
	"cmp"
	"math"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// maxResumedBytes is the size up to which a writable open checks a cleanly
// closed last segment and goes on with it. A larger one stays sealed, so that
// opening takes no longer the more the log holds.
const maxResumedBytes = 32 << 20

// loadSegments judges each segment by what follows its batches:
//
//	After a segment's batches     Strake's directory   Kafka's
//	the next segment follows on   intact               intact
//	a gap, up to GapsBelow        intact               intact
//	anything else below Durable   corruption           corruption if batches follow
//	anything else                 a torn write         a torn write
func (l *loader) loadSegments() (err error) {
	l.End = l.LocalStart
	due := l.End // the base that the next segment should have
	for i, base := range l.Names.Bases {
		if base > l.VisibleEnd() {
			break
		}
		if base > due {
			if !l.Owned || due >= l.Durable {
				return l.tearOff(l.Names.Bases[i:])
			}
			l.add(l.dir.Segments.Missing(due, base))
		}
		next := int64(math.MaxInt64)
		if i+1 < len(l.Names.Bases) {
			next = l.Names.Bases[i+1]
		}
		if l.dir.ReadOnly && base < l.lastData {
			due, err = l.openUnread(base, next)
		} else {
			due, err = l.openSealed(base, next)
		}
		if err != nil {
			return err
		}
	}
	if l.Owned && l.End < l.Durable {
		l.add(l.dir.Segments.Missing(l.End, l.Durable))
	}
	return nil
}

// add appends a segment, which makes the one before it complete.
func (l *loader) add(s *segment.Segment) {
	if l.Tail != nil {
		if !l.dir.ReadOnly {
			l.Unsealed = append(l.Unsealed, l.Unsnapshotted.Roll(l.Tail.Segment(), s.Base(), l.replay.Producers))
		}
		l.Tail.Close()
		l.Tail = nil
	} else if n := len(l.Segments); n > 0 {
		l.Unsnapshotted += replay.Unsnapshotted(view.Size(l.Segments[n-1:]))
	}
	if l.Names.files[s.Base()]&hasSnapshot != 0 {
		l.Unsnapshotted = 0
	}
	if n := len(l.Segments); n > 0 && l.Segments[n-1].Base() == s.Base() { // it was emptied, and s is what it lost
		l.Segments[n-1].Retire()
		l.Segments = l.Segments[:n-1]
	}
	if s.Base() > l.End {
		l.GapsBelow = max(l.GapsBelow, s.Base())
	}
	l.Segments = append(l.Segments, s)
	summary, _ := s.Summary()
	l.End = summary.End
}

func (l *loader) rules(next int64) segment.Rules {
	return segment.Rules{Next: next, GapsBelow: l.GapsBelow, Durable: l.Durable, MinEpoch: epoch.None, MaxEpoch: int32(l.Epoch)}
}

// openUnread leaves a segment unread until its first use. Only a reader of
// Kafka's directory can afford that: nothing there tells of a missing one anyway.
func (l *loader) openUnread(base, next int64) (due int64, err error) {
	s, err := l.dir.Segments.Open(l.Names.logName(base), nil, l.rules(next))
	if err == nil {
		l.add(s)
	}
	return next, err
}

// openSealed takes a segment on the word of its summary if it can, and else scans it.
func (l *loader) openSealed(base, next int64) (due int64, err error) {
	summary := l.Sealed[base]
	delete(l.Sealed, base)
	if summary == nil || summary.Next > next || l.Names.files[base]&(hasIndex|hasSwap) != hasIndex {
		return l.scan(base, next)
	}
	s, err := l.dir.Segments.Open(l.Names.logName(base), &summary.Summary, l.rules(next))
	if err != nil {
		return 0, err
	}
	if _, known := s.Summary(); !known {
		return l.scan(base, next)
	}
	// It was synced before it was summarised, whatever the superblock remembers.
	l.Durable, l.Epoch = max(l.Durable, summary.End), max(l.Epoch, int64(summary.MaxEpoch))
	if summary.Rules().GapsBelow > base {
		l.GapsBelow = max(l.GapsBelow, summary.End)
	}
	resumed := next == math.MaxInt64 && summary.Size <= maxResumedBytes
	unfitForKafka := l.Names.files[base]&hasTimeIndex == 0 // which would not notice
	if !l.dir.ReadOnly && len(s.Damage()) == 0 && (resumed || unfitForKafka) {
		l.Sealed[base] = summary
		return l.scan(base, next)
	}
	l.add(s)
	return summary.Next, nil
}

// scan reads every batch of a segment.
func (l *loader) scan(base, next int64) (due int64, err error) {
	tail, err := l.dir.Segments.OpenTail(l.Names.logName(base))
	if err != nil {
		return 0, err
	}
	l.add(tail.Segment())
	l.Tail = tail
	if err := l.replay.Reach(l.ctx, l.Segments, base); err != nil {
		return 0, err
	}
	if n := len(l.Unsealed); n > 0 && l.Unsealed[n-1].Next == base {
		// A snapshot found on the way must not give way to one that knows less.
		l.Unsealed[n-1].SetProducers(l.replay.Producers, l.Unsealed[n-1].Snapshot != nil)
	}
	rules, summary := l.rules(next), l.Sealed[base]
	if summary != nil {
		rules.MinEpoch, rules.MaxEpoch = summary.MinEpoch, summary.MaxEpoch
	}
	seam.SetAppendTime(l.replay.Producers, l.lastAppendTo(tail.Segment(), summary))
	if err := tail.Read(l.ctx, rules, l.VisibleEnd(), l.replay.Producers, l.noteBatch); err != nil {
		return 0, err
	}
	if summary != nil {
		tail.Compare(&summary.Summary)
	}
	due, err = l.judgeRest(next)
	found, _ := tail.Segment().Summary()
	l.End, l.replay.Offset = found.End, found.End
	return due, err
}

// lastAppendTo returns a time no earlier than any append to a segment. Mapped stores
// seldom move a file's time, so a writer that was killed knew better.
func (l *loader) lastAppendTo(s *segment.Segment, sealed *state.Entry) int64 {
	file, _ := s.Summary()
	now := l.dir.Now()
	switch {
	case sealed != nil:
		return sealed.ModTime
	case !l.Owned:
		return min(file.ModTime, now)
	}
	return min(max(cmp.Or(l.Announcement.AppendedAt, now), file.ModTime), now)
}

// judgeRest decides what the bytes and offsets after the tail's batches are.
func (l *loader) judgeRest(next int64) (due int64, err error) {
	found, _ := l.Tail.Segment().Summary()
	if found.End >= l.VisibleEnd() {
		return found.End, nil
	}
	rest, err := l.Tail.Rest()
	if err != nil {
		return 0, err
	}
	last, summary := next == math.MaxInt64, l.Sealed[found.Base]
	promised := found.End < min(l.Durable, next)
	if !l.Owned {
		promised = rest.Length > 0 && found.Base < l.lastData
	}
	switch {
	case summary != nil && found.End == summary.End:
		return summary.Next, nil
	case summary == nil && rest.Length == 0 && !last && next <= l.GapsBelow:
		return next, nil
	case promised && last:
		l.Tail.Lose(rest, l.Durable)
	case promised:
		l.Tail.Lose(rest, next)
		return next, nil
	case rest.Length > 0:
		l.tear(rest)
	}
	return found.End, nil
}

func (l *loader) tear(rest *segment.CorruptionError) {
	l.Torn = append(l.Torn, TornWrite{Path: rest.Path, Position: rest.Position, Length: rest.Length, Offset: rest.Offset})
}

// tearOff drops segments that outlived the unsynced batches before them.
func (l *loader) tearOff(bases []int64) error {
	for _, base := range bases {
		tail, err := l.dir.Segments.OpenTail(l.Names.logName(base))
		if err != nil {
			return err
		}
		var rest *segment.CorruptionError
		err = tail.Read(l.ctx, l.rules(math.MaxInt64), base, nil, nil)
		if err == nil {
			rest, err = tail.Rest()
		}
		tail.Segment().Retire()
		tail.Close()
		if err != nil {
			return err
		}
		if rest.Length > 0 {
			l.tear(rest)
		}
		l.Names.discard(base, everything)
	}
	return nil
}

func (l *loader) noteBatch(p segment.Piece) {
	if p.Batch == nil {
		return
	}
	l.LastBatch = p.Batch.BaseOffset()
	if p.Batch.LeaderEpoch() != l.Epochs.Latest() {
		l.Epochs = l.Epochs.Add(p.Batch)
		l.MaxEpoch = max(l.MaxEpoch, p.Batch.LeaderEpoch())
	}
}
