package s3store_test

import (
	"bytes"
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/s3store"
)

// A subject is an empty store, with what a log needs to open it.
type subject struct {
	log.Store
	tier log.Tier
}

func openSubject(t *testing.T, tier log.Tier) subject {
	store, err := tier.Open(tier.URL)
	require.NoError(t, err)
	return subject{store, tier}
}

// onEachStore runs a test against a directory, a bucket in memory, and the S3 server
// that STRAKE_TEST_S3 names. There it leaves its objects under a fresh prefix.
func onEachStore(t *testing.T, test func(*testing.T, subject)) {
	run := func(t *testing.T, tier log.Tier) { test(t, openSubject(t, tier)) }
	t.Run("locked bucket", func(t *testing.T) { run(t, new(bucket).serve(t)) })
	t.Run("directory", func(t *testing.T) {
		run(t, log.Tier{URL: "file://" + t.TempDir() + "/store", Open: log.OpenDirStore})
	})
	t.Run("s3", func(t *testing.T) {
		bucket := os.Getenv("STRAKE_TEST_S3")
		if bucket == "" {
			t.Skip("STRAKE_TEST_S3 names no bucket; run this under .ci/with-s3")
		}
		run(t, log.Tier{URL: bucket + "/runs/" + cryptorand.Text(), Open: s3store.Open})
	})
}

func onEachConditionalStore(t *testing.T, test func(*testing.T, subject)) {
	onEachStore(t, func(t *testing.T, s subject) {
		if _, ok := s.Store.(log.ConditionalStore); !ok {
			t.Skip("the store offers no condition")
		}
		test(t, s)
	})
}

func (s subject) putIfAbsent(ctx context.Context, name, data string) error {
	return s.Store.(log.ConditionalStore).PutIfAbsent(ctx, name, strings.NewReader(data), int64(len(data)))
}

func (s subject) put(t *testing.T, name, data string) {
	t.Helper()
	require.NoError(t, s.Put(t.Context(), name, strings.NewReader(data), int64(len(data))))
}

func (s subject) get(t *testing.T, name string, position, length int64) string {
	t.Helper()
	body, err := s.Get(t.Context(), name, position, length)
	require.NoError(t, err)
	data, err := io.ReadAll(body)
	require.NoError(t, errors.Join(err, body.Close()))
	return string(data)
}

func (s subject) list(t *testing.T, folder string) []string {
	t.Helper()
	names, err := s.List(t.Context(), folder)
	require.NoError(t, err)
	return names
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data) // it cannot fail
	return data
}

func TestObjectsOfAnySizeComeBackWhole(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		for _, size := range []int{0, 1, 64 << 10, 17<<20 + 1} {
			data := noise(size)
			for kind, source := range map[string]io.Reader{
				"section": io.NewSectionReader(bytes.NewReader(data), 0, int64(size)),
				"stream":  bytes.NewBuffer(data),
			} {
				require.NoError(t, s.Put(t.Context(), "f/"+kind, source, int64(size)))
				require.True(t, string(data) == s.get(t, "f/"+kind, 0, -1), "a %s of %d bytes", kind, size)
			}
		}
	})
}

func TestGetReadsARangeAsAFileWould(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		s.put(t, "f/digits", "0123456789")
		for _, c := range []struct {
			position, length int64
			want             string
		}{
			{0, -1, "0123456789"}, {0, 10, "0123456789"}, {0, 1, "0"}, {3, 4, "3456"}, {9, 1, "9"}, {4, -1, "456789"},
			{0, 0, ""}, {5, 0, ""}, {8, 100, "89"}, {10, 1, ""}, {10, -1, ""}, {50, 5, ""},
		} {
			require.Equal(t, c.want, s.get(t, "f/digits", c.position, c.length), "%d bytes from %d", c.length, c.position)
		}
		s.put(t, "f/empty", "")
		require.Empty(t, s.get(t, "f/empty", 0, 5))
	})
}

func TestPutReplacesWithExactlySizeBytes(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		s.put(t, "f/a", "a long first version")
		for _, source := range []io.Reader{
			strings.NewReader("second and more"), io.NewSectionReader(strings.NewReader("second and more"), 0, 15),
		} {
			require.NoError(t, s.Put(t.Context(), "f/a", source, 6))
			require.Equal(t, "second", s.get(t, "f/a", 0, -1))
		}
		require.Equal(t, []string{"a"}, s.list(t, "f"))
	})
}

func TestAFailedPutChangesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		s.put(t, "f/old", "kept")
		for _, name := range []string{"f/old", "f/new"} {
			for kind, source := range map[string]io.Reader{
				"short stream":  strings.NewReader("half"),
				"short section": io.NewSectionReader(strings.NewReader("half"), 0, 8),
				"broken stream": io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("bad disk"))),
			} {
				require.Error(t, s.Put(t.Context(), name, source, 8), kind)
			}
		}
		require.Equal(t, "kept", s.get(t, "f/old", 0, -1))
		require.Equal(t, []string{"old"}, s.list(t, "f"))
	})
}

func TestAMissingObjectIsNotExistAndMayBeDeleted(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		s.put(t, "f/kept", "x")
		s.put(t, "f/deleted", "x")
		require.NoError(t, s.Delete(t.Context(), "f/deleted"))
		for _, name := range []string{"f/deleted", "f/never", "nowhere/never"} {
			for _, length := range []int64{-1, 0, 1} {
				_, err := s.Get(t.Context(), name, 0, length)
				require.ErrorIs(t, err, fs.ErrNotExist, name)
			}
			require.NoError(t, s.Delete(t.Context(), name))
		}
		require.Equal(t, []string{"kept"}, s.list(t, "f"))
	})
}

func TestListShowsOnlyWhatIsDirectlyInTheFolder(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		require.Empty(t, s.list(t, "orders-1"))
		for _, name := range []string{"top", "orders-1/a", "orders-1/b c+d%20é", "orders-1/below/e", "orders-10/f"} {
			s.put(t, name, name)
			require.Equal(t, name, s.get(t, name, 0, -1))
		}
		require.ElementsMatch(t, []string{"a", "b c+d%20é"}, s.list(t, "orders-1"))
		require.Equal(t, []string{"e"}, s.list(t, "orders-1/below"))
		require.Equal(t, []string{"top"}, s.list(t, "."))
		require.Empty(t, s.list(t, "orders"))
	})
}

func TestListGoesPastAThousandObjectsPutConcurrently(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		const writers, each = 15, 70
		var (
			want     [writers * each]string
			failures [writers * each]error
			group    sync.WaitGroup
		)
		for w := range writers {
			group.Go(func() {
				for i := w * each; i < (w+1)*each; i++ {
					want[i] = fmt.Sprintf("%020d.log", i)
					failures[i] = s.Put(t.Context(), "f/"+want[i], strings.NewReader("x"), 1)
				}
			})
		}
		group.Wait()
		require.NoError(t, errors.Join(failures[:]...))
		require.ElementsMatch(t, want[:], s.list(t, "f"))
	})
}

func TestPutIfAbsentCreatesAnObjectAndNeverReplacesOne(t *testing.T) {
	onEachConditionalStore(t, func(t *testing.T, s subject) {
		s.put(t, "f/a", "plain")
		require.NoError(t, s.putIfAbsent(t.Context(), "f/claims/a", "first"))
		require.NoError(t, s.putIfAbsent(t.Context(), "f/claims/empty", ""))
		for name, want := range map[string]string{"f/a": "plain", "f/claims/a": "first", "f/claims/empty": ""} {
			require.ErrorIs(t, s.putIfAbsent(t.Context(), name, "second"), fs.ErrExist, name)
			require.Equal(t, want, s.get(t, name, 0, -1))
		}
		require.Equal(t, []string{"a"}, s.list(t, "f"))
		require.ElementsMatch(t, []string{"a", "empty"}, s.list(t, "f/claims"))

		require.NoError(t, s.Delete(t.Context(), "f/claims/a"))
		require.NoError(t, s.putIfAbsent(t.Context(), "f/claims/a", "third"))
		require.Equal(t, "third", s.get(t, "f/claims/a", 0, -1))
	})
}

func TestPutIfAbsentStoresExactlySizeBytesOrNothing(t *testing.T) {
	onEachConditionalStore(t, func(t *testing.T, s subject) {
		store := s.Store.(log.ConditionalStore)
		require.Error(t, store.PutIfAbsent(t.Context(), "f/a", strings.NewReader("half"), 8))
		require.Empty(t, s.list(t, "f"))
		require.NoError(t, store.PutIfAbsent(t.Context(), "f/a", strings.NewReader("first and more"), 5))
		require.Equal(t, "first", s.get(t, "f/a", 0, -1))
	})
}

func TestOfManyWhoPutOneNameAtOnceExactlyOneWins(t *testing.T) {
	onEachConditionalStore(t, func(t *testing.T, s subject) {
		// All names are contested together, since SeaweedFS keeps each loser waiting for seconds.
		const names, rivals = 20, 3
		var (
			outcomes [names][rivals]error
			group    sync.WaitGroup
		)
		for rival := range rivals {
			store := openSubject(t, s.tier)
			for name := range names {
				group.Go(func() {
					outcomes[name][rival] = store.putIfAbsent(t.Context(), fmt.Sprint("f/claims/", name), fmt.Sprint(rival))
				})
			}
		}
		group.Wait()
		for name := range names {
			var winners []string
			for rival, err := range outcomes[name] {
				if err == nil {
					winners = append(winners, fmt.Sprint(rival))
				} else {
					require.ErrorIs(t, err, fs.ErrExist)
				}
			}
			require.Equal(t, []string{s.get(t, fmt.Sprint("f/claims/", name), 0, -1)}, winners)
		}
	})
}

// callEach returns the error of each method.
func (s subject) callEach(ctx context.Context, folder string) map[string]error {
	_, getErr := s.Get(ctx, folder+"/a", 0, -1)
	_, listErr := s.List(ctx, folder)
	failures := map[string]error{
		"Get": getErr, "List": listErr,
		"Put": s.Put(ctx, folder+"/a", strings.NewReader("new"), 3), "Delete": s.Delete(ctx, folder+"/a"),
	}
	if _, ok := s.Store.(log.ConditionalStore); ok {
		failures["PutIfAbsent"] = s.putIfAbsent(ctx, folder+"/b", "new")
	}
	return failures
}

func TestACancelledCallFailsAndChangesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		s.put(t, "f/a", "old")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for method, err := range s.callEach(ctx, "f") {
			require.ErrorIs(t, err, context.Canceled, method)
		}
		require.Equal(t, "old", s.get(t, "f/a", 0, -1))
	})
}

func TestANameOutsideTheStoreIsRefused(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		for _, folder := range []string{"..", "f/../../beside"} {
			for method, err := range s.callEach(t.Context(), folder) {
				require.ErrorContains(t, err, "not a name inside the store", method)
			}
		}
	})
}
