package kafka

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestABeginningIsRememberedForAWhileInBoundedMemory(t *testing.T) {
	var b beginnings
	start := time.Now()
	require.False(t, b.seeAt(start, 0, false))
	b.seeAt(start.Add(beginningLifetime), 0, true)
	require.True(t, b.seeAt(start.Add(2*beginningLifetime), 0, false))
	now := start.Add(4 * beginningLifetime)
	require.False(t, b.seeAt(now, 0, false))

	for key := range uint64(3 * maxBeginnings) {
		b.seeAt(now, key, true)
	}
	require.LessOrEqual(t, len(b.older)+len(b.newer), 2*maxBeginnings)
	require.True(t, b.seeAt(now, 2*maxBeginnings, false))
}
