// Package mirror copies a topic from one cluster to another, and records there
// where each record went, so that package offsets can move a consumer group
// across. Either cluster may be Strake or Apache Kafka.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/pairs"
	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/log"
)

// SyncTopic is "strake-offset-syncs", the destination's topic in which a mirror
// records pairs of offsets.
const SyncTopic = pairs.Topic

const restartDelay = time.Second

// Options say what to mirror. From, To and Topic are required.
type Options struct {
	// From and To say how to reach the clusters: [kgo.SeedBrokers], and TLS or
	// SASL if need be.
	From, To []kgo.Opt
	Topic    string
	// Follow goes on until the context ends, through outages and added partitions.
	// Without it the mirror stops at what was committed when it began.
	Follow bool
	// Timeout bounds each exchange with a cluster: 30 seconds by default.
	Timeout time.Duration
	// Logger, unless nil, is warned of outages, of records lost at the source, and of
	// settings in which the copy differs from it.
	Logger *slog.Logger
}

// Copied is what a [Run] has done, even one that failed.
type Copied struct {
	// Records counts those that the destination has acknowledged.
	Records int64
}

// Run copies a topic's committed records, partition for partition. It creates the
// topic at the destination if need be, and then keeps its settings in line with the
// source's. It stops at a record that the destination refuses, having copied all
// that come before it in its partition and none that come after.
//
// It resumes after the last pair of offsets that an earlier Run recorded, so a
// crash may copy records twice, but skips none. When ctx ends it records what it
// has copied and returns the error of ctx. Only one Run at a time may copy a
// topic between the same two clusters.
func Run(ctx context.Context, opts Options) (copied Copied, err error) {
	if opts.Topic == SyncTopic || opts.Topic == stateTopic {
		return copied, fmt.Errorf("%w: %s describes the cluster that it is in, and cannot be mirrored", log.ErrInvalidOptions, opts.Topic)
	}
	if opts.Timeout < 0 {
		return copied, fmt.Errorf("%w: Timeout is negative", log.ErrInvalidOptions)
	}
	opts.Timeout = cmp.Or(opts.Timeout, 30*time.Second)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	shared := &memory{warned: make(map[string]bool)}
	for started := false; ; {
		s := session{Options: opts, memory: shared}
		err := s.run(ctx)
		copied.Records += s.copied
		// Failures are retried only once a session has started, since before that a wrong
		// address is more likely than an outage.
		started = started || s.started
		switch {
		case changed(err):
			continue
		case refused(err) && s.altered && ctx.Err() == nil:
			// The new settings may let the record in, once they have reached every broker.
		case !opts.Follow || !started || !resumable(err) || ctx.Err() != nil:
			return copied, err
		}
		opts.Logger.Warn("the mirror will try again", "error", err)
		select {
		case <-ctx.Done():
			return copied, ctx.Err()
		case <-time.After(restartDelay):
		}
	}
}

// changed reports whether a session has ended because a topic is not the one that it began with.
func changed(err error) bool { return errors.Is(err, errGrown) || errors.Is(err, peer.ErrReplaced) }

// resumable reports whether a new session may get further. That includes errors which
// show that a cluster's offsets or producers have changed, since a new session checks
// whether records were lost.
func resumable(err error) bool {
	if refused(err) {
		return false
	}
	return peer.Transient(err) || errors.Is(err, kerr.OffsetOutOfRange) ||
		errors.Is(err, kerr.OutOfOrderSequenceNumber) || errors.Is(err, kerr.DuplicateSequenceNumber) ||
		errors.Is(err, kerr.UnknownProducerID) ||
		errors.Is(err, kerr.InvalidProducerEpoch) || errors.Is(err, kerr.InvalidProducerIDMapping)
}
