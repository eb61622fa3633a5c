package kafka

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAClientMayFallBehindTheSlowestRateOnlyByTheStall(t *testing.T) {
	const stall, steps = 30 * time.Second, 1000
	for name, c := range map[string]struct {
		bytesPerSecond int64
		// cutAfter is the number of whole seconds that the transfer lasts.
		cutAfter int
	}{
		"a trickle":     {1, 30},
		"half the rate": {slowestRate / 2, 60},
		"the rate":      {slowestRate, steps},
	} {
		now := time.Unix(0, 0)
		p := startPace(now, stall)
		seconds := 0
		for ; seconds < steps; seconds++ {
			due := p.deadline(now, c.bytesPerSecond)
			if now = now.Add(time.Second); now.After(due) {
				break
			}
		}
		require.Equal(t, c.cutAfter, seconds, name)
	}
}

func TestAQuickStartBuysNoLongerPause(t *testing.T) {
	now := time.Unix(0, 0)
	p := startPace(now, time.Second)
	p.earn(100 << 20)
	require.Equal(t, now.Add(time.Second), p.deadline(now, 0))
	require.Equal(t, now.Add(5*time.Second), p.deadline(now, 1<<20), "a large part has its own time")
}
