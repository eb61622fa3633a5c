//go:build kafka

package interop

import (
	"context"
	"fmt"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var strakeIsolation = map[isolation]log.Isolation{
	toLogEnd: log.ReadReplica, toHighWatermark: log.ReadUncommitted, toLastStable: log.ReadCommitted,
}

// query is Strake's Queries.java.
func query(ctx context.Context, l *log.Log, op string, a args) (any, error) {
	level := strakeIsolation[a.Isolation]
	switch op {
	case "state":
		return stateOf(ctx, l)
	case "fetch":
		return fetchFrom(ctx, l, log.FetchRequest{Offset: a.Offset, MaxBytes: int64(a.MaxBytes), Isolation: level})
	case "consume":
		return consume(l, level)
	case "listOffset":
		listed, err := l.ListOffset(ctx, a.Timestamp, level)
		return found{listed.Offset, listed.Timestamp, listed.LeaderEpoch}, err
	case "endOffsetForEpoch":
		epoch, end := l.EndOffsetForEpoch(a.Epoch)
		return found{end, record.NoTimestamp, epoch}, nil
	}
	return nil, fmt.Errorf("unknown request %s", op)
}

func stateOf(ctx context.Context, l *log.Log) (s state, err error) {
	m, err := l.Metadata(ctx, log.MetadataFilter{})
	if err != nil {
		return s, err
	}
	s.Offsets = offsets{m.Offsets.LogStart, m.Offsets.LastStable, m.Offsets.HighWatermark, m.Offsets.LogEnd}
	for _, segment := range m.Segments {
		described := segmentState{Base: segment.BaseOffset, Size: segment.Bytes}
		if segment.MaxTimestamp.IsZero() {
			described.Undated = segment.LastModified.UnixMilli()
		}
		s.Segments = append(s.Segments, described)
	}
	known, err := l.Producers(ctx)
	for _, p := range known {
		s.Producers = append(s.Producers, producerState{p.ID, p.Epoch, p.LastSequence, p.LastTimestamp, p.CoordinatorEpoch, p.TxnFirstOffset})
	}
	return s, err
}

func fetchFrom(ctx context.Context, l *log.Log, req log.FetchRequest) (f fetched, err error) {
	got, err := l.Fetch(ctx, req)
	if err != nil {
		return f, err
	}
	defer got.Close()
	for _, a := range got.Aborted {
		f.Aborted = append(f.Aborted, aborted{a.ProducerID, a.FirstOffset})
	}
	f.Batches, err = got.Bytes()
	return f, err
}

// consume writes the lines of Consumer.java.
func consume(l *log.Log, level log.Isolation) ([]string, error) {
	text := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return "'" + string(b) + "'"
	}
	lines := []string{}
	for r, err := range l.Records(log.Earliest, level) {
		if err != nil {
			return nil, err
		}
		line := fmt.Sprintf("%d %d %s %s", r.Offset, r.Timestamp.UnixMilli(), text(r.Key), text(r.Value))
		for _, h := range r.Headers {
			line += " " + h.Key + "=" + text(h.Value)
		}
		lines = append(lines, line)
	}
	return lines, nil
}
