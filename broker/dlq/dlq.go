// Package dlq wraps a record that a consumer could not process for a retry or
// dead-letter topic, and unwraps it there, so that the next consumer sees the
// original topic, partition, offset, timestamp and key. It keeps no state, and is
// safe for concurrent use.
package dlq

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	"github.com/strake/strake/broker/offsets/offsetspb"
)

// Header is the header in which [InHeader] puts the metadata.
const Header = "dlq-metadata"

// ErrMalformed means that a record's metadata cannot be read or written.
var ErrMalformed = errors.New("malformed dead-letter metadata")

// A Letter is a record as it was first delivered, and its history. At first
// delivery it is Letter{Record: r}.
type Letter struct {
	// Record places the original. To commit an offset, use the record that was
	// consumed instead.
	*kgo.Record
	// Retries counts the attempts that failed, and Timeouts those that ran out of time.
	Retries, Timeouts int64
}

// Failed returns the letter with one more retry counted.
func (l Letter) Failed() Letter {
	l.Retries++
	return l
}

// TimedOut returns the letter with one more timeout counted.
func (l Letter) TimedOut() Letter {
	l.Timeouts++
	return l
}

// A Carrier is where a wrapped record has its [offsetspb.DLQMetadata]. The
// producers and consumers of a topic must agree on it.
type Carrier int

const (
	// InHeader adds a header. The key stays, and with it the partitioning.
	InHeader Carrier = iota
	// InKey replaces the key, which moves into the metadata's data field.
	InKey
)

func (c Carrier) check() error {
	if c != InHeader && c != InKey {
		return fmt.Errorf("unknown dead-letter carrier %d", c)
	}
	return nil
}

var epoch = time.Unix(0, 0)

// Wrap returns the record to produce to topic. It shares the letter's bytes, and
// has no timestamp, so that the topic's retention counts from when it is sent.
func (c Carrier) Wrap(l Letter, topic string) (*kgo.Record, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	if l.Record == nil || l.Topic == "" {
		return nil, fmt.Errorf("%w: the letter has no origin", ErrMalformed)
	}
	m := &offsetspb.DLQMetadata{
		Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, RetryCount: l.Retries, TimeoutCount: l.Timeouts,
		TimestampNs: l.Timestamp.Sub(epoch).Nanoseconds(), // saturates, where UnixNano wraps round
	}
	if c == InKey {
		m.Data = l.Key
	}
	encoded, err := proto.Marshal(m)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	wrapped := &kgo.Record{Topic: topic, Key: encoded, Value: l.Value, Headers: slices.Clone(l.Headers)}
	if c == InHeader {
		wrapped.Key, wrapped.Headers = l.Key, append(wrapped.Headers, kgo.RecordHeader{Key: Header, Value: encoded})
	}
	return wrapped, nil
}

// Unwrap returns the letter in a consumed record, which it leaves as it is and
// shares its bytes with. [InHeader] takes a record without the header for a
// first delivery. [InKey] cannot tell one, so give it only wrapped records.
func (c Carrier) Unwrap(r *kgo.Record) (Letter, error) {
	if err := c.check(); err != nil {
		return Letter{}, err
	}
	original := &kgo.Record{Key: r.Key, Value: r.Value, Headers: r.Headers, Context: r.Context, LeaderEpoch: -1}
	encoded := r.Key
	if c == InHeader {
		i := lastMetadata(r.Headers)
		if i < 0 {
			return Letter{Record: r}, nil
		}
		encoded, original.Headers = r.Headers[i].Value, slices.Concat(r.Headers[:i], r.Headers[i+1:])
	}
	var m offsetspb.DLQMetadata
	if err := proto.Unmarshal(encoded, &m); err != nil || m.Topic == "" {
		return Letter{}, fmt.Errorf("%w at offset %d of %s-%d", ErrMalformed, r.Offset, r.Topic, r.Partition)
	}
	original.Topic, original.Partition, original.Offset = m.Topic, m.Partition, m.Offset
	original.Timestamp = time.Unix(0, m.TimestampNs)
	if c == InKey {
		original.Key = m.Data
	}
	return Letter{original, m.RetryCount, m.TimeoutCount}, nil
}

func lastMetadata(headers []kgo.RecordHeader) int {
	for i, h := range slices.Backward(headers) {
		if h.Key == Header {
			return i
		}
	}
	return -1
}
