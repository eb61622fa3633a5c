package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/pairs"
	"github.com/strake/strake/broker/internal/peer"
)

// recordInterval keeps a trickle of records from writing a pair for each.
const recordInterval = time.Second

var errGrown = errors.New("the topic has gained partitions")

// A session copies until something goes wrong. The next one learns where to begin only
// from the sync topic, so a restart and a crash are handled alike.
type session struct {
	Options
	*memory
	source, destination *kgo.Client
	route               pairs.Route
	reader              *peer.Reader
	// Each writer has a client of its own, so that the pairs can still be stored
	// after a time limit has closed any other.
	copies, syncs *writer

	// next is, by partition, the source offset after the last record copied, and
	// copiesEnd the least that its copy can get.
	next, copiesEnd []int64
	// last has the pair of that record, for the partitions that have one.
	last map[int32]pairs.Pair
	// spans has those that are not yet in the sync topic, and the last that is,
	// which may still grow. recorded is that one as it was stored.
	spans    []pairs.Spans
	recorded []pairs.Span

	started bool
	// altered says that the session has changed the copy's settings.
	altered bool
	copied  int64
}

func (s *session) run(ctx context.Context) (err error) {
	s.source, err = peer.Dial(s.From)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	defer s.source.Close()
	s.destination, err = peer.Dial(s.To)
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	defer s.destination.Close()
	for _, step := range []func(context.Context) error{s.prepare, s.loadState, s.align, s.resume, s.saveState} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	defer s.copies.close()
	defer s.syncs.close()
	s.started = true
	err = s.copyAll(ctx)
	recordErr := s.record(ctx)
	if recordErr != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return recordErr
	}
	if refused(err) {
		// The source may have taken that record under a limit that it has only just raised.
		if err := s.align(ctx); err != nil {
			return err
		}
	}
	return err
}

// at runs one exchange with a cluster, and names that in an error.
func (s *session) at(ctx context.Context, client *kgo.Client, exchange func(context.Context) error) error {
	return s.blame(client, peer.Within(ctx, client, s.Timeout, exchange))
}

func (s *session) blame(client *kgo.Client, err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case client == s.source:
		return fmt.Errorf("source: %w", err)
	default:
		return fmt.Errorf("destination: %w", err)
	}
}

func (s *session) copyAll(ctx context.Context) error {
	var recordedAt time.Time
	for !s.reader.Done() {
		if err := s.copyNext(ctx); err != nil {
			return err
		}
		if time.Since(recordedAt) < recordInterval {
			continue
		}
		recordedAt = time.Now()
		for _, step := range []func(context.Context) error{s.record, s.checkTopics, s.align} {
			if err := step(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *session) copyNext(ctx context.Context) error {
	var batches []peer.Batch
	err := s.at(ctx, s.source, func(ctx context.Context) (err error) {
		batches, err = s.reader.PollBatches(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if s.reader.Interrupted() {
		if err := s.verify(ctx); err != nil {
			return err
		}
	}
	if len(batches) == 0 {
		return nil
	}
	// Some brokers know a topic by its name alone, and serve its successor in its place.
	if err := s.checkTopics(ctx); err != nil {
		return err
	}
	err = s.copies.write(ctx, batches, s.note)
	if failed, ok := errors.AsType[*writeError](err); ok {
		err = fmt.Errorf("copy offset %d of %s-%d: %w%s", failed.record.Offset, s.Topic, failed.record.Partition, err, remedy(err))
	}
	return s.blame(s.destination, err)
}

// remedy names the settings behind a refusal.
func remedy(err error) string {
	switch {
	case errors.Is(err, kerr.MessageTooLarge):
		return "; raise the topic's " + maxMessageBytes
	case errors.Is(err, kerr.RecordListTooLarge):
		return "; raise the topic's " + segmentBytes
	case errors.Is(err, kerr.InvalidTimestamp):
		return "; raise the topic's " + timestampAfter + " or " + timestampBefore
	case refused(err):
		return "; if the record has no key, take compact out of the topic's " + cleanupPolicy
	}
	return ""
}

// note adds the pair of a record that the destination has acknowledged.
func (s *session) note(r *kgo.Record, offset int64) error {
	p := r.Partition
	if offset < s.copiesEnd[p] {
		return s.truncated(int(p), offset, s.copiesEnd[p])
	}
	pair := pairs.Pair{Source: r.Offset, Destination: offset}
	s.spans[p] = s.spans[p].Add(s.next[p], pair)
	s.last[p] = pair
	s.next[p] = r.Offset + 1
	s.copiesEnd[p] = offset + 1
	s.copied++
	return nil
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
	}
	if err := s.syncs.append(ctx, records...); err != nil {
		return s.blame(s.destination, err)
	}
	for p, spans := range s.spans {
		if n := len(spans); n > 0 {
			s.spans[p] = pairs.Spans{spans[n-1]}
			s.recorded[p] = spans[n-1]
		}
	}
	return nil
}

// checkTopics notices a topic that has been replaced and, for a follower, added partitions.
func (s *session) checkTopics(ctx context.Context) error {
	check := func(client *kgo.Client, was peer.Topic) error {
		return s.at(ctx, client, func(ctx context.Context) error {
			now, err := was.Redescribe(ctx, client)
			if err == nil && s.Follow && len(now.Leaders) != len(was.Leaders) {
				return errGrown
			}
			return err
		})
	}
	if err := check(s.source, s.route.From); err != nil {
		return err
	}
	return check(s.destination, s.route.To)
}
