package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/pairs"
	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/log"
)

// recordInterval keeps a trickle of records from writing a pair for each.
const recordInterval = time.Second

var errTopicChanged = errors.New("the topic has changed")

// A session copies until something goes wrong. All that the next one needs is in
// the sync topic, so that a restart and a crash are one case.
type session struct {
	Options
	source, destination *kgo.Client
	route               pairs.Route
	reader              *peer.Reader

	// next is, by partition, the source offset after the last record copied, and
	// copiesEnd the least that its copy can get.
	next, copiesEnd []int64
	// spans has those that are not yet in the sync topic, and the last that is,
	// which may still grow. recorded is that one as it was stored.
	spans    []pairs.Spans
	recorded []pairs.Span

	started bool
	copied  int64
}

func (s *session) run(ctx context.Context) (err error) {
	if s.source, err = peer.Dial(s.From); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	defer s.source.Close()
	batchBytes, err := s.prepare(ctx)
	if err != nil {
		return err
	}
	s.destination, err = peer.Dial(s.To,
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytesFn(batchBytes), kgo.ProducerLinger(0),
		kgo.StopProducerOnDataLossDetected())
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	defer s.destination.Close()
	if err := s.resume(ctx); err != nil {
		return err
	}
	s.started = true
	err = s.copyAll(ctx)
	if recordErr := s.record(ctx); recordErr != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return recordErr
	}
	return err
}

// at runs one exchange with a cluster, and names that in an error.
func (s *session) at(ctx context.Context, client *kgo.Client, exchange func(context.Context) error) error {
	switch err := peer.Within(ctx, client, s.Timeout, exchange); {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case client == s.source:
		return fmt.Errorf("source: %w", err)
	default:
		return fmt.Errorf("destination: %w", err)
	}
}

func (s *session) resume(ctx context.Context) error {
	recorded, err := s.route.Load(ctx, s.destination, s.Timeout)
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	low, high, err := s.bounds(ctx, s.source, s.route.From, log.ReadCommitted)
	if err != nil {
		return err
	}
	_, s.copiesEnd, err = s.bounds(ctx, s.destination, s.route.To, log.ReadUncommitted)
	if err != nil {
		return err
	}
	for p, spans := range recorded {
		end := spans.End()
		next := end.Source
		if next > max(low[p], high[p]) {
			return fmt.Errorf("source: %w", s.truncated(p, high[p], next))
		}
		if end.Destination > s.copiesEnd[p] {
			return fmt.Errorf("destination: %w", s.truncated(p, s.copiesEnd[p], end.Destination))
		}
		if len(spans) > 0 && next < low[p] {
			s.Logger.Warn("offsets left the source before they were copied", "topic", s.Topic, "partition", p, "from", next, "to", low[p]-1)
		}
		s.next = append(s.next, max(next, low[p]))
	}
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
	return fmt.Errorf("%s-%d ends at offset %d, but once reached %d: it has lost records; delete the destination's topic to copy afresh",
		s.Topic, partition, end, recorded)
}

func (s *session) copyAll(ctx context.Context) error {
	var recordedAt time.Time
	for !s.reader.Done() {
		var records []*kgo.Record
		err := s.at(ctx, s.source, func(ctx context.Context) (err error) {
			records, err = s.reader.Poll(ctx)
			return err
		})
		if err == nil {
			err = s.copy(ctx, records)
		}
		if err == nil && time.Since(recordedAt) >= recordInterval {
			if recordedAt, err = time.Now(), s.record(ctx); err == nil && s.Follow {
				err = s.checkTopic(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copy notes the pairs of those records that come before any failure.
func (s *session) copy(ctx context.Context, records []*kgo.Record) error {
	copies := make([]*kgo.Record, len(records))
	for i, r := range records {
		copies[i] = &kgo.Record{Topic: s.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp}
	}
	return s.produce(ctx, copies, func(i int, err error) error {
		p, offset := records[i].Partition, records[i].Offset
		if errors.Is(err, kerr.MessageTooLarge) {
			err = fmt.Errorf("%w; raise the topic's max.message.bytes", err)
		}
		if err != nil {
			return fmt.Errorf("copy offset %d of %s-%d: %w", offset, s.Topic, p, err)
		}
		if copies[i].Offset < s.copiesEnd[p] {
			return s.truncated(int(p), copies[i].Offset, s.copiesEnd[p])
		}
		s.spans[p] = s.spans[p].Add(s.next[p], pairs.Pair{Source: offset, Destination: copies[i].Offset})
		s.next[p], s.copiesEnd[p] = offset+1, copies[i].Offset+1
		s.copied++
		return nil
	})
}

// record stores the pairs of the copies that the destination has acknowledged.
func (s *session) record(ctx context.Context) error {
	var records []*kgo.Record
	for p, spans := range s.spans {
		for _, span := range spans {
			if span != s.recorded[p] {
				records = append(records, s.route.Record(int32(p), span))
			}
		}
		if n := len(spans); n > 0 {
			s.spans[p], s.recorded[p] = pairs.Spans{spans[n-1]}, spans[n-1]
		}
	}
	return s.produce(ctx, records, func(_ int, err error) error {
		if err != nil {
			return fmt.Errorf("write to %s: %w", SyncTopic, err)
		}
		return nil
	})
}

// produce passes each record's outcome to done, in order, until that fails. It
// outlasts ctx, so that an interrupted mirror knows what it has copied.
func (s *session) produce(ctx context.Context, records []*kgo.Record, done func(i int, err error) error) error {
	if len(records) == 0 {
		return nil
	}
	return s.at(context.WithoutCancel(ctx), s.destination, func(ctx context.Context) error {
		outcomes := make([]error, len(records))
		var pending sync.WaitGroup
		pending.Add(len(records))
		for i, r := range records {
			s.destination.Produce(ctx, r, func(_ *kgo.Record, err error) {
				outcomes[i] = err
				pending.Done()
			})
		}
		pending.Wait()
		for i, err := range outcomes {
			if err == nil && records[i].Offset < 0 {
				err = errors.New("the acknowledgement has no offset")
			}
			if err := done(i, err); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkTopic notices added partitions, and a topic that has been replaced.
func (s *session) checkTopic(ctx context.Context) error {
	for client, was := range map[*kgo.Client]peer.Topic{s.source: s.route.From, s.destination: s.route.To} {
		err := s.at(ctx, client, func(ctx context.Context) error {
			now, err := peer.Describe(ctx, client, s.Topic)
			if err == nil && !now.Same(was) {
				err = errTopicChanged
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
