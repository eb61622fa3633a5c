package log

import (
	"context"
	"time"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// expiredBelow returns the offset below which segments break the limits, from
// the first of them on and without passing limit. The time is in milliseconds.
func (r *Retention) expiredBelow(ctx context.Context, segments []*segment.Segment, logEnd, limit, now int64) (int64, error) {
	below := segments[0].Base()
	if r.Age == 0 && r.Bytes == 0 {
		return below, nil
	}
	// As in Kafka, the size takes what it can before the age is asked.
	remaining, bySize := totalSize(segments), r.Bytes != 0
	for i, s := range segments {
		summary, err := s.Summarize(ctx)
		if err != nil {
			return 0, err
		}
		end := logEnd
		if i+1 < len(segments) {
			end = segments[i+1].Base()
		}
		remaining -= summary.Size
		bySize = bySize && remaining >= max(r.Bytes, 0)
		if end > limit || !bySize && !r.tooOld(&summary, now) {
			break
		}
		below = end
	}
	return below, nil
}

func (r *Retention) tooOld(s *segment.Summary, now int64) bool {
	newest := s.MaxTimestamp
	if newest == record.NoTimestamp || r.IgnoreFutureTimestamps && newest > s.ModTime {
		newest = s.ModTime
	}
	return r.Age == KeepNone || r.Age > 0 && now-newest > r.Age.Milliseconds()
}

// milliseconds reads KeepNone as zero.
func milliseconds(d time.Duration) int64 { return max(d, 0).Milliseconds() }
