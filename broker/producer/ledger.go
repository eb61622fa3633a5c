package producer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// A ledger counts the records that were lost, for Flush to report.
type ledger struct {
	mu sync.Mutex
	// lost counts every record that has failed, and reported how many of them have been in
	// a Flush's error.
	lost, reported int64
	latest         error
	// unbuffered has the deliveries that were handed to the client, and have neither
	// reached its buffer nor finished. The client's own Flush does not wait for one
	// that it has refused. A channel is nil until somebody waits for it.
	unbuffered map[*delivery]chan struct{}
}

func newLedger() *ledger { return &ledger{unbuffered: make(map[*delivery]chan struct{})} }

func (l *ledger) lose(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lost++
	l.latest = err
}

func (l *ledger) track(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unbuffered[d] = nil
}

// release may be called more than once for a delivery.
func (l *ledger) release(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released := l.unbuffered[d]; released != nil {
		close(released)
	}
	delete(l.unbuffered, d)
}

// awaitUnbuffered waits for the deliveries that are tracked now, and for no later one.
func (l *ledger) awaitUnbuffered(ctx context.Context) error {
	for _, released := range l.watch() {
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (l *ledger) watch() []chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	for d, released := range l.unbuffered {
		if released == nil {
			l.unbuffered[d] = make(chan struct{})
		}
	}
	return slices.Collect(maps.Values(l.unbuffered))
}

// reportedCount returns how many losses have been reported. A Flush reads it as it
// begins, so that flushes which overlap all report a loss.
func (l *ledger) reportedCount() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reported
}

// report returns an error if more records have been lost than the known number.
func (l *ledger) report(known int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reported = l.lost
	switch count := l.lost - known; count {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("a record failed: %w", l.latest)
	default:
		return fmt.Errorf("%d records failed, the last with: %w", count, l.latest)
	}
}
