// Package kafka238 reads and writes the topic metadata request and response of
// KAFKA-238, the one layout of Kafka's that has room for a log's segments.
//
// Kafka dropped the layout before release 0.8 and gave its key to another API,
// so it must not be served on a port that Kafka's clients use.
//
// A message here is a whole frame, which begins with the size of the rest. What
// is decoded shares no memory with its frame. The package keeps no state, and is
// safe for concurrent use.
package kafka238

import (
	"context"
	"errors"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
)

var (
	// ErrMalformed means that bytes are not a message.
	ErrMalformed = errors.New("malformed KAFKA-238 message")
	// ErrTooLarge means that a string or a list does not fit its length field.
	ErrTooLarge = errors.New("too large for a KAFKA-238 message")
)

// Answer answers a request from a catalog, which may create the topics in it.
func Answer(ctx context.Context, c *broker.Catalog, req Request) (Response, error) {
	return AnswerFrom(ctx, c.Metadata, req)
}

// AnswerFrom is [Answer] with a function in the place of [broker.Catalog.Metadata],
// which may forbid creation, or add the logs of other brokers.
func AnswerFrom(ctx context.Context, metadata func(context.Context, broker.MetadataRequest) (broker.Metadata, error), req Request) (Response, error) {
	query := broker.MetadataRequest{Detailed: req.Detailed}
	if len(req.Topics) > 0 {
		query.Topics = req.Topics
	}
	switch {
	case req.Count <= 0:
		query.Segments.Count = log.KeepNone
	case req.Timestamp == log.Latest:
		query.Segments.Count = int(req.Count)
	case req.Timestamp == log.Earliest: // no filter asks for the oldest
	default:
		query.Segments = log.MetadataFilter{ModifiedBy: time.UnixMilli(max(req.Timestamp, -1)), Count: int(req.Count)}
	}
	m, err := metadata(ctx, query)
	if req.Timestamp == log.Earliest {
		keepOldestSegments(m.Topics)
	}
	return Response{Topics: m.Topics}, err
}

func keepOldestSegments(topics []broker.TopicMetadata) {
	for _, t := range topics {
		for _, p := range t.Partitions {
			if p.Log != nil && len(p.Log.Segments) > 1 {
				p.Log.Segments = p.Log.Segments[:1]
			}
		}
	}
}
