// Package peer reaches a cluster over Kafka's protocol, for the mirror and the
// offset service. The cluster may be Strake or Apache Kafka.
package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const backoff = 100 * time.Millisecond

// Dial returns a client that connects on first use.
func Dial(cluster []kgo.Opt, extra ...kgo.Opt) (*kgo.Client, error) {
	if len(cluster) == 0 { // franz-go would fall back on an address of its own
		return nil, errors.New("a cluster needs kgo.SeedBrokers")
	}
	defaults := []kgo.Opt{kgo.ClientID("strake"), kgo.DisableClientMetrics(), kgo.MetadataMinAge(backoff)}
	return kgo.NewClient(slices.Concat(defaults, cluster, extra)...)
}

// Within runs work with a time limit, at which it closes the client. Only closing it
// stops a handshake, or an idempotent produce, that gets no answer.
func Within(ctx context.Context, client *kgo.Client, limit time.Duration, work func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	closed := make(chan struct{})
	spare := context.AfterFunc(limited, func() {
		client.Close()
		close(closed)
	})
	err := work(limited)
	if (err == nil || limited.Err() == nil) && spare() {
		return err
	}
	if <-closed; ctx.Err() != nil {
		return ctx.Err()
	}
	return &timeoutError{limit, err}
}

// A timeoutError means that a cluster did not do as asked within a time limit.
type timeoutError struct {
	limit time.Duration
	last  error
}

func (e *timeoutError) Error() string {
	if e.last == nil || errors.Is(e.last, context.DeadlineExceeded) || errors.Is(e.last, kgo.ErrClientClosed) {
		return fmt.Sprintf("no answer within %v", e.limit)
	}
	return fmt.Sprintf("no answer within %v: %v", e.limit, e.last)
}

func (e *timeoutError) Unwrap() error { return context.DeadlineExceeded }

// Transient reports whether an error may pass by itself, as when a broker
// restarts or a leader moves.
func Transient(err error) bool {
	// An exceeded deadline is a net.Error too.
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err)
}

// Retry repeats attempt while it fails in a transient way and ctx lasts.
func Retry(ctx context.Context, attempt func() error) error {
	var last error
	for {
		err := attempt()
		if last != nil && ctx.Err() != nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, kgo.ErrClientClosed)) {
			return last // This attempt was only cut short, and that one has the reason.
		}
		if err == nil || !Transient(err) {
			return err
		}
		last = err
		select {
		case <-ctx.Done():
			return err
		case <-time.After(backoff):
		}
	}
}
