package prom_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/prom"
)

func TestEachHandlerServesTheLogsAndTheRuntimeByItsOwnOptions(t *testing.T) {
	f := newFixture(t, prom.Options{})
	f.append(f.add("orders", 3, log.Options{}), 1)
	for limit, line := range map[int]string{
		0: `strake_partition_log_end_offset{partition="3",topic="orders"} 2`, -1: "strake_logs_omitted 1",
	} {
		page := httptest.NewRecorder()
		handler := prom.NewHandler(slices.Values(f.partitions), prom.Options{MaxPartitions: limit})
		handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		require.Equal(t, http.StatusOK, page.Code)
		require.Contains(t, page.Body.String(), "\n"+line+"\n")
		require.Contains(t, page.Body.String(), "\ngo_goroutines ")
	}
}
