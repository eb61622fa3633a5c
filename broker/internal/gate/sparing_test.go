package gate

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASparingLoggerCountsWhatItDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var said strings.Builder
		logger := Sparing(slog.New(slog.NewTextHandler(&said, nil)))
		for range sparingRecords + 7 {
			logger.Warn("refused")
		}
		require.Equal(t, sparingRecords, strings.Count(said.String(), "\n"))
		time.Sleep(warningInterval)
		logger.Warn("refused")
		require.Contains(t, said.String(), "msg=refused unlogged=7\n")
	})
}
