package kafka

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// The clock in these tests is simulated.

func TestATaskIsRetriedWithGrowingPausesUntilItSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, last := newRetries(slog.New(slog.DiscardHandler)), time.Now()
		var pauses []int64
		attempt := func(context.Context) error {
			pauses = append(pauses, time.Since(last).Milliseconds())
			last = time.Now()
			if len(pauses) < 12 {
				return errors.New("not yet")
			}
			return nil
		}
		for range 50 { // being asked again does not hurry it
			r.start("task", attempt)
			time.Sleep(time.Second)
		}
		r.running.Wait()
		require.Equal(t, []int64{0, 100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000}, pauses)
		r.stop()
	})
}

func TestATaskThatKeepsComingBackIsSlowedUntilItHasBeenCalm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetries(slog.New(slog.DiscardHandler))
		defer r.stop()
		wait := func() int64 {
			asked := time.Now()
			r.start("task", func(context.Context) error { return nil })
			r.running.Wait()
			return time.Since(asked).Milliseconds()
		}
		require.Equal(t, []int64{0, 100, 200}, []int64{wait(), wait(), wait()})
		time.Sleep(calmPeriod + time.Second)
		require.Equal(t, []int64{0, 100}, []int64{wait(), wait()})
	})
}
