package clean

import (
	"errors"
	"time"

	"github.com/strake/strake/log/internal/cursor"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Retention is log.Retention. A limit of zero is none, and a negative one keeps nothing.
type Retention struct {
	Age                    time.Duration
	Bytes                  int64
	IgnoreFutureTimestamps bool
	Acknowledged           bool
	// LogAppendTime says that the log's own clock has made the timestamps.
	LogAppendTime bool
}

// expiredBelow returns the offset below which segments break the limits, from
// the first of them on and without passing limit. The time is in milliseconds.
func (p *pass) expiredBelow(r *Retention, segments []*segment.Segment, logEnd, limit, now int64) (int64, error) {
	below := segments[0].Base()
	if r.Acknowledged && len(segments) > 1 {
		acknowledged, err := p.acknowledgedBelow(limit)
		if err != nil {
			return 0, err
		}
		for len(segments) > 1 && segments[1].Base() <= acknowledged {
			segments = segments[1:]
		}
		below = segments[0].Base()
	}
	if r.Age == 0 && r.Bytes == 0 {
		return below, nil
	}
	// As in Kafka, the size takes what it can before the age is asked.
	remaining, bySize, witnesses := view.Size(segments), r.Bytes != 0, segments
	for i, s := range segments {
		summary, err := s.Summarize(p.ctx)
		if err != nil {
			return 0, err
		}
		end := logEnd
		if i+1 < len(segments) {
			end = segments[i+1].Base()
		}
		remaining -= summary.Size
		bySize = bySize && remaining >= max(r.Bytes, 0)
		newest := r.newestIn(&summary, &witnesses, now)
		byAge := r.Age < 0 || r.Age > 0 && now-newest > r.Age.Milliseconds()
		if !byAge && r.Age > 0 && summary.Size > 0 {
			// A time in the future may be taken for an earlier one once the clock nears it.
			p.dueAt(min(newest, now) + r.Age.Milliseconds())
		}
		if end > limit || !bySize && !byAge {
			break
		}
		below = end
	}
	return below, nil
}

// acknowledgedBelow returns the offset, up to limit, below which the cursors have nothing to read.
func (p *pass) acknowledgedBelow(limit int64) (int64, error) {
	// A consumer in another process does not tell the writer of its progress.
	const lookAgain = 10 * time.Second
	now := p.snapshot()
	positions, err := p.appender.CursorPositions(now)
	if errors.Is(err, segment.ErrCorrupt) { // the cursor that is lost may need any record
		return 0, nil
	}
	p.dueAt(p.Now() + lookAgain.Milliseconds())
	return min(cursor.Acknowledged(p.ctx, &now, positions), limit), err
}

// newestIn returns the time from which a segment's age counts.
//
// A time that the log's clock has yet to reach was read while that was ahead. The
// segment is then no newer than the first append that came once it was right again.
// That is looked for in witnesses, which loses the segments that cannot have it.
func (r *Retention) newestIn(s *segment.Summary, witnesses *[]*segment.Segment, now int64) int64 {
	newest, byOwnClock := s.MaxTimestamp, r.LogAppendTime || r.IgnoreFutureTimestamps
	if newest == record.NoTimestamp || r.IgnoreFutureTimestamps && newest > s.ModTime {
		newest, byOwnClock = s.ModTime, true
	}
	for ; byOwnClock && newest > now+time.Hour.Milliseconds() && len(*witnesses) > 0; *witnesses = (*witnesses)[1:] {
		if witness, _ := (*witnesses)[0].Summary(); witness.Base >= s.Base && witness.ModTime <= now {
			return witness.ModTime
		}
	}
	return newest
}
