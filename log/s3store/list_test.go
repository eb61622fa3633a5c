package s3store_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/record"
)

func writePage(w http.ResponseWriter, next int, contents string) {
	fmt.Fprintf(w, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>%d</NextContinuationToken>%s</ListBucketResult>",
		next, contents)
}

func TestAListingMayOutlastTheTimeoutWhilePagesArrive(t *testing.T) {
	const timeout, pageDelay, pages = 500 * time.Millisecond, 20 * time.Millisecond, 30
	for name, contents := range map[string]func(prefix string, page int) string{
		"pages of other objects": func(prefix string, page int) string {
			return fmt.Sprintf("<Contents><Key>%snote-%d</Key></Contents>", prefix, page)
		},
		"empty pages": func(string, int) string { return "" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var slow atomic.Bool
			b := &bucket{intercept: func(w http.ResponseWriter, r *http.Request) bool {
				query := r.URL.Query()
				page, _ := strconv.Atoi(query.Get("continuation-token")) // the first has none
				if !slow.Load() || query.Get("prefix") != "orders-0/" {
					return false
				}
				if page == pages {
					slow.Store(false)
					return false
				}
				time.Sleep(pageDelay)
				writePage(w, page+1, contents(query.Get("prefix"), page))
				return true
			}}
			opts := log.Options{Sync: log.SyncNever, Tier: b.serve(t)}
			opts.Tier.Local.Bytes = log.KeepNone
			l := open(t, filepath.Join(t.TempDir(), "orders-0"), opts)
			_, err := l.Append(record.Record{Value: []byte("tea")})
			require.NoError(t, err)
			_, err = l.Clean(t.Context())
			require.NoError(t, err)
			require.NoError(t, l.Close())

			slow.Store(true)
			opts.Tier.Timeout = timeout
			restored, err := log.Restore(t.Context(), filepath.Join(t.TempDir(), "orders-0"), opts)
			require.NoError(t, err)
			defer restored.Close()
			require.False(t, slow.Load(), "the listing did not reach its last page")
			require.Len(t, readAll(t, restored, log.ReadUncommitted), 1)
		})
	}
}

func TestAListingThatGoesRoundInCirclesRunsOutOfTime(t *testing.T) {
	for _, contents := range []string{"", "<Contents><Key>f/a</Key></Contents>"} {
		b := &bucket{intercept: func(w http.ResponseWriter, _ *http.Request) bool {
			writePage(w, 1, contents)
			return true
		}}
		ctx, cancel := tier.WithPatience(t.Context(), 100*time.Millisecond)
		_, err := openSubject(t, b.serve(t)).List(ctx, "f")
		cancel()
		require.Error(t, err)
	}
}
