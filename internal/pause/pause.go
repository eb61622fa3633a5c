// Package pause waits in a way that can be cancelled.
package pause

import (
	"context"
	"time"
)

// For waits for d, or until ctx is done and then returns its error.
func For(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
