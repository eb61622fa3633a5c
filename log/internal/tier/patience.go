package tier

import (
	"context"
	"time"
)

// renewKey is the key under which a context carries the function that renews it.
type renewKey struct{}

// WithPatience returns a context that ends once limit has passed with no call of
// [Progressed]. Its cause is then [context.DeadlineExceeded].
func WithPatience(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(limit, func() { cancel(context.DeadlineExceeded) })
	renew := func() { timer.Reset(limit) }
	return context.WithValue(ctx, renewKey{}, renew), func() {
		timer.Stop()
		cancel(nil)
	}
}

// Progressed gives a request its whole time again. A store calls it for each page
// of a listing, whose length the log cannot know beforehand.
func Progressed(ctx context.Context) {
	if renew, ok := ctx.Value(renewKey{}).(func()); ok {
		renew()
	}
}
