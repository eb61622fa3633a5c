package kerneltest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// cutCount returns what counts the beginnings and the ends of a log's truncations.
func (s *stress) cutCount(l *log.Log) *atomic.Int64 {
	count, _ := s.cuts.LoadOrStore(l.Dir(), new(atomic.Int64))
	return count.(*atomic.Int64)
}

// watch returns a function that reports whether the log has kept an offset since now.
func (s *stress) watch(l *log.Log) (kept func(offset int64) bool) {
	count := s.cutCount(l)
	before := count.Load()
	return func(offset int64) bool {
		return l.Offsets().LogStart <= offset && before%2 == 0 && count.Load() == before && s.ctx.Err() == nil && !s.closing.Load()
	}
}

func (s *stress) checkRecord(r record.Record, isolation log.Isolation) {
	s.check(new(int64(-1)), r.Offset, r.Key, r.Value, isolation)
}

// lookUp returns log.Absent as the offset if the key has no record.
func (s *stress) lookUp(l *log.Log, key []byte) (record.Record, error) {
	r, err := l.Lookup(s.ctx, key)
	switch {
	case errors.Is(err, log.ErrNoRecord):
		return record.Record{Offset: log.Absent}, nil
	case errors.Is(err, log.ErrOffsetOutOfRange) || errors.Is(err, log.ErrTruncated):
		s.Errorf("Lookup has no offset to be wrong about: %v", err)
	case err != nil:
	case !bytes.Equal(r.Key, key):
		s.Errorf("Lookup of %q finds %q", key, r.Key)
	default:
		s.checkRecord(r, log.ReadCommitted)
	}
	return r, err
}

// pointReaders compare Get and Lookup with what Backward has just shown.
func (s *stress) pointReaders(l *log.Log) {
	s.worker("backward", s.afterChange(l, func(random *rand.Rand) error {
		above, left, isolation := int64(math.MaxInt64), 1+random.IntN(500), log.Isolation(random.IntN(2))
		for r, err := range l.Backward(log.Latest, isolation) {
			if left--; err != nil || left == 0 {
				return err
			}
			if s.checkRecord(r, isolation); r.Offset >= above {
				s.Errorf("Backward goes from offset %d to %d", above, r.Offset)
			}
			above = r.Offset
		}
		return nil
	}))
	s.worker("get anywhere", s.afterChange(l, func(random *rand.Rand) error {
		for range 20 {
			o := l.Offsets()
			offset := o.LogStart + random.Int64N(o.LogEnd-o.LogStart+1)
			r, err := l.Get(s.ctx, offset, log.ReadCommitted)
			if errors.Is(err, log.ErrNoRecord) {
				continue
			} else if err != nil {
				return err
			}
			if s.checkRecord(r, log.ReadCommitted); r.Offset != offset {
				s.Errorf("Get of offset %d finds %d", offset, r.Offset)
			}
		}
		return nil
	}))
	s.worker("get and look up", s.afterChange(l, func(*rand.Rand) error {
		left, kept := 10, s.watch(l)
		for r, err := range l.Backward(log.Latest, log.ReadCommitted) {
			if left--; err != nil || left == 0 {
				return err
			}
			got, getErr := l.Get(s.ctx, r.Offset, log.ReadCommitted)
			newest, err := s.lookUp(l, r.Key)
			if err != nil {
				return err
			}
			compacted := errors.Is(getErr, log.ErrNoRecord) && newest.Offset > r.Offset
			if (newest.Offset < r.Offset || !compacted && !bytes.Equal(got.Value, r.Value)) && kept(r.Offset) {
				s.Errorf("offset %d has %q, and then Lookup finds offset %d, and Get %q with error %v", r.Offset, r.Key, newest.Offset, got.Value, getErr)
			}
		}
		return nil
	}))
}

const contestedKey = "contested"

// conditionalWriters are two with a key each, which must meet no conflict, and two that share one.
func (s *stress) conditionalWriters(l *log.Log) {
	appendIf := func(random *rand.Rand, key string, contested bool) error {
		kept := s.watch(l)
		last, err := s.lookUp(l, []byte(key))
		if err != nil {
			return err
		}
		info, err := l.AppendIf(s.ctx, []byte(key), last.Offset, sealed(random, key, fmt.Sprint("after ", last.Offset)))
		if errors.Is(err, log.ErrUnexpectedOffset) && (contested || !kept(max(last.Offset, 0))) {
			return nil
		} else if err != nil {
			return err
		}
		found, err := s.lookUp(l, []byte(key))
		if err == nil && (found.Offset < info.LastOffset || found.Offset > info.LastOffset && !contested) && kept(info.LastOffset) {
			s.Errorf("after AppendIf at offset %d, Lookup finds %d", info.LastOffset, found.Offset)
		}
		return err
	}
	for i := range 2 {
		s.worker("append if", s.yielding(l, func(random *rand.Rand) error { return appendIf(random, fmt.Sprint("own ", i), false) }))
		s.worker("contest", s.yielding(l, func(random *rand.Rand) error { return appendIf(random, contestedKey, true) }))
	}
	s.worker("audit the contest", s.afterChange(l, func(*rand.Rand) error { return s.auditContest(l) }))
}

// auditContest fails if a record lies between another and the one that it has expected.
func (s *stress) auditContest(l *log.Log) error {
	previous := int64(log.Absent)
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		if err != nil {
			return err
		}
		if string(r.Key) != contestedKey {
			continue
		}
		var expected int64
		if _, err := fmt.Sscanf(string(r.Value), "after %d", &expected); err != nil {
			return err
		}
		// Retention takes a key's records, and so does a truncation after a compaction.
		excused := expected == log.Absent && (l.Options().Compaction.Enabled || l.Offsets().LogStart > previous)
		if expected < previous && !excused {
			s.Errorf("offset %d has expected %d, and so has won as well as %d", r.Offset, expected, previous)
		}
		previous = r.Offset
	}
	return nil
}
