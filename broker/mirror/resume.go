package mirror

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/pairs"
	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/log"
)

const startAfresh = "delete the destination's topic to copy afresh"

// resume finds where the last session got to, and that both sides still agree with it.
func (s *session) resume(ctx context.Context) error {
	recorded, err := s.route.Load(ctx, s.destination, s.Timeout)
	if err != nil {
		return s.blame(s.destination, err)
	}
	low, high, err := s.bounds(ctx, s.source, s.route.From, log.ReadCommitted)
	if err != nil {
		return err
	}
	_, s.copiesEnd, err = s.bounds(ctx, s.destination, s.route.To, log.ReadUncommitted)
	if err != nil {
		return err
	}
	s.last = make(map[int32]pairs.Pair)
	for p, spans := range recorded {
		end := spans.End()
		if end.Source > max(low[p], high[p]) {
			return s.blame(s.source, s.truncated(p, high[p], end.Source))
		}
		if end.Destination > s.copiesEnd[p] {
			return s.blame(s.destination, s.truncated(p, s.copiesEnd[p], end.Destination))
		}
		if last, found := spans.Last(); found {
			s.last[int32(p)] = last
		}
		s.next = append(s.next, max(end.Source, low[p]))
	}
	if err := s.verify(ctx); err != nil {
		return err
	}
	s.reportTrimmed(recorded, low)
	if s.Follow {
		high = slices.Repeat([]int64{peer.NoEnd}, len(high))
	}
	s.reader = peer.NewReader(s.source, s.route.From, slices.Clone(s.next), high)
	s.spans, s.recorded = make([]pairs.Spans, len(recorded)), make([]pairs.Span, len(recorded))
	return nil
}

func (s *session) bounds(ctx context.Context, client *kgo.Client, t peer.Topic, isolation log.Isolation) (low, high []int64, err error) {
	err = s.at(ctx, client, func(ctx context.Context) (err error) {
		low, high, err = peer.Bounds(ctx, client, t, isolation)
		return err
	})
	return low, high, err
}

func (s *session) truncated(partition int, end, recorded int64) error {
	return fmt.Errorf("%s-%d ends at offset %d, but once reached %d: it has lost records; %s", s.Topic, partition, end, recorded, startAfresh)
}

// reportTrimmed warns, once, of offsets that have left the source since a mirror
// could have copied them.
func (s *session) reportTrimmed(recorded []pairs.Spans, low []int64) {
	firstSight := s.state.Starts == nil
	starts := make([]int64, len(low)) // a partition that has been added began at 0
	copy(starts, s.state.Starts)
	for p, spans := range recorded {
		if firstSight && len(spans) == 0 {
			starts[p] = low[p]
		}
		if from := max(spans.End().Source, starts[p]); from < low[p] {
			s.Logger.Warn("offsets left the source before they were copied", "topic", s.Topic, "partition", p, "from", from, "to", low[p]-1)
			starts[p] = low[p]
		}
	}
	s.state.Starts = starts
}

// verify compares the last record copied of each partition with its copy. That shows
// a side which has lost its end, even when other records have since taken the offsets.
func (s *session) verify(ctx context.Context) error {
	if len(s.last) == 0 {
		return nil
	}
	originals, err := s.fingerprints(ctx, s.source, s.route.From, func(p pairs.Pair) int64 { return p.Source })
	if err != nil {
		return err
	}
	copies, err := s.fingerprints(ctx, s.destination, s.route.To, func(p pairs.Pair) int64 { return p.Destination })
	if err != nil {
		return err
	}
	for p := range int32(len(s.next)) {
		original, haveOriginal := originals[p]
		copied, haveCopy := copies[p]
		if haveOriginal && haveCopy && !original.matches(copied) {
			return fmt.Errorf("offset %d of %s-%d was copied to offset %d, but the two records now differ: one side has lost records; %s",
				s.last[p].Source, s.Topic, p, s.last[p].Destination, startAfresh)
		}
	}
	return nil
}

// fingerprints leaves out the records that have been cleaned away, or cannot be read.
func (s *session) fingerprints(ctx context.Context, client *kgo.Client, t peer.Topic, side func(pairs.Pair) int64) (map[int32]fingerprint, error) {
	offsets := make(map[int32]int64, len(s.last))
	for p, last := range s.last {
		offsets[p] = side(last)
	}
	found := make(map[int32]fingerprint)
	err := peer.Pick(ctx, client, t, offsets, s.Timeout, func(r *kgo.Record) { found[r.Partition] = fingerprintOf(r) })
	err = s.blame(client, err)
	if err == nil || resumable(err) || changed(err) || errors.Is(err, context.Canceled) {
		return found, err
	}
	// A mirror may be allowed to write to the copy, and not to read it.
	s.warnOnce("the last record copied cannot be compared with its copy", "error", err)
	return found, nil
}

type fingerprint struct {
	key, value uint64
	timestamp  int64
	// stamped says that the timestamp is a broker's.
	stamped bool
}

var fingerprintSeed = maphash.MakeSeed()

func fingerprintOf(r *kgo.Record) fingerprint {
	const logAppendTime = 1
	return fingerprint{
		key: maphash.Bytes(fingerprintSeed, r.Key), value: maphash.Bytes(fingerprintSeed, r.Value),
		timestamp: r.Timestamp.UnixMilli(), stamped: r.Attrs.TimestampType() == logAppendTime,
	}
}

// matches ignores a timestamp that a copy need not have kept: one that is missing,
// or too late for the nanoseconds in which earlier releases carried it.
func (original fingerprint) matches(copied fingerprint) bool {
	kept := !copied.stamped && original.timestamp >= 0 && original.timestamp <= peer.LastExactMillis
	return original.key == copied.key && original.value == copied.value && (!kept || original.timestamp == copied.timestamp)
}
