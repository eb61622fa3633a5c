package peer

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A context is done a moment before its AfterFunc starts, and work may return in between.
func TestWorkThatEndsAtItsLimitIsATimeout(t *testing.T) {
	for range 100 {
		client, err := kgo.NewClient(kgo.SeedBrokers("127.0.0.1:1")) // never dialled
		require.NoError(t, err)
		err = Within(t.Context(), client, 10*time.Millisecond, func(ctx context.Context) error {
			for range 5000 { // siblings widen that moment
				context.AfterFunc(ctx, func() {})
			}
			for done := ctx.Done(); ; {
				select {
				case <-done:
					return ctx.Err()
				default:
				}
			}
		})
		client.Close()
		require.ErrorContains(t, err, "no answer within")
	}
}

func TestALimitThatFallsOnAnAttemptKeepsTheReasonOfTheOneBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		attempts := 0
		err := Retry(ctx, func() error {
			attempts++
			if attempts == 1 {
				return kerr.LeaderNotAvailable
			}
			<-ctx.Done()
			return ctx.Err()
		})
		require.ErrorIs(t, err, kerr.LeaderNotAvailable)
	})
}
