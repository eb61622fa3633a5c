package s3store_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/s3store"
)

// serve points the whole environment at a server of the test's own.
func serve(t *testing.T, handle http.HandlerFunc) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Last-Modified", "Wed, 01 Jan 2025 00:00:00 GMT")
		handle(w, r)
	}))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_ENDPOINT_URL_S3": "", "AWS_REGION": "", "AWS_DEFAULT_REGION": "eu-west-3",
		"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hunter2", "AWS_SESSION_TOKEN": "",
	} {
		t.Setenv(name, value)
	}
}

func serveNothing(t *testing.T) {
	serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("unexpected %s %s", r.Method, r.URL) })
}

func openMock(t *testing.T, url string) subject {
	store, err := s3store.Open(url)
	require.NoError(t, err)
	return subject{Store: store}
}

func TestOpenNamesWhatTheEnvironmentLacks(t *testing.T) {
	for _, c := range []struct{ name, value string }{
		{"AWS_ACCESS_KEY_ID", ""},
		{"AWS_SECRET_ACCESS_KEY", ""},
		{"AWS_ENDPOINT_URL", "127.0.0.1:1"},
		{"AWS_ENDPOINT_URL", "http://127.0.0.1:1/bucket"},
		{"AWS_ENDPOINT_URL_S3", "http://id:hunter2@127.0.0.1:1"},
	} {
		serveNothing(t)
		t.Setenv(c.name, c.value)
		_, err := s3store.Open("s3://bucket/prefix")
		require.ErrorContains(t, err, c.name)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOpenRefusesOtherURLsWithoutShowingSecrets(t *testing.T) {
	serveNothing(t)
	for _, url := range []string{
		"", "bucket/prefix", "file:///archive", "s3://", "s3:///prefix", "s3://Bad_Bucket", "s3://bucket:9000/prefix",
		"s3://id:hunter2@bucket", "s3://bucket?secret=hunter2", "s3://id:hunter2@bucket/%zz",
		"id:hunter2@bucket/prefix", "s3:id:hunter2@bucket", "s3:/id:hunter2@bucket", "s3://id:/hunter2@bucket",
	} {
		_, err := s3store.Open(url)
		require.ErrorContains(t, err, "s3://bucket/prefix", url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestRequestsCarryThePrefixKeyRegionAndToken(t *testing.T) {
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.URL.Path+" "+r.Header.Get("X-Amz-Security-Token")+" "+r.Header.Get("Authorization"))
	})
	t.Setenv("AWS_SESSION_TOKEN", "token")
	for url, path := range map[string]string{
		"s3://bucket": "/bucket/f/a", "s3://bucket/": "/bucket/f/a", "s3://bucket/p/q/": "/bucket/p/q/f/a",
	} {
		require.Regexp(t, "^"+path+` token AWS4-HMAC-SHA256 Credential=id/\d+/eu-west-3/s3/`, openMock(t, url).get(t, "f/a", 0, -1))
	}
	t.Setenv("AWS_REGION", "eu-north-1")
	require.Contains(t, openMock(t, "s3://bucket").get(t, "f/a", 0, -1), "/eu-north-1/")
}

func TestAServerThatIgnoresARangeGivesNoWrongBytes(t *testing.T) {
	serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "0123456789") })
	s := openMock(t, "s3://bucket")
	require.Equal(t, "012", s.get(t, "f/a", 0, 3))
	_, err := s.Get(t.Context(), "f/a", 4, 3)
	require.ErrorContains(t, err, "ignored")
}

func TestALengthBeyondEveryObjectReadsToTheEnd(t *testing.T) {
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
	})
	require.Equal(t, "456789", openMock(t, "s3://bucket").get(t, "f/a", 4, math.MaxInt64))
}

// A log takes a missing label for an empty folder, and would claim it.
func TestAMissingBucketOrARefusalIsNotAMissingObject(t *testing.T) {
	for code, status := range map[string]int{"NoSuchBucket": http.StatusNotFound, "AccessDenied": http.StatusForbidden} {
		serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(status)
			_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code><Message>says "+code+"</Message></Error>")
		})
		for method, err := range openMock(t, "s3://bucket").callEach(t.Context(), "f") {
			require.ErrorContains(t, err, code, method)
			require.NotErrorIs(t, err, fs.ErrNotExist, method)
		}
	}
}

func TestAListingThatIsCancelledHalfWayIsAnError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("continuation-token") {
			cancel()
		}
		_, _ = io.WriteString(w, `<ListBucketResult><IsTruncated>true</IsTruncated>
			<NextContinuationToken>more</NextContinuationToken><Contents><Key>f/a</Key></Contents></ListBucketResult>`)
	})
	names, err := openMock(t, "s3://bucket").List(ctx, "f")
	require.ErrorIs(t, err, context.Canceled)
	require.Empty(t, names)
}

func TestASegmentIsSentAgainToABusyServer(t *testing.T) {
	var requests atomic.Int32
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.Contains(t, string(body), "a segment")
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	require.NoError(t, openMock(t, "s3://bucket").Put(t.Context(), "f/a", io.NewSectionReader(strings.NewReader("a segment"), 0, 9), 9))
	require.EqualValues(t, 2, requests.Load())
}

// expiringKeys are temporary keys that last for one request.
type expiringKeys struct{ issued int }

func (*expiringKeys) IsExpired() bool { return true }

func (k *expiringKeys) Retrieve() (credentials.Value, error) { return k.RetrieveWithCredContext(nil) }

func (k *expiringKeys) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	k.issued++
	return credentials.Value{AccessKeyID: "role", SecretAccessKey: "secret", SessionToken: fmt.Sprint("token ", k.issued)}, nil
}

func TestTheCallersClientRenewsItsKeysAndTheEnvironmentIsIgnored(t *testing.T) {
	serveNothing(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	client := newClient(t, credentials.New(new(expiringKeys)), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Unix(1, 0), strings.NewReader(r.URL.Path+" "+r.Header.Get("X-Amz-Security-Token")))
	}))
	s := openSubject(t, log.Tier{URL: "s3://bucket/p", Open: s3store.OpenWith(client)})
	require.Equal(t, "/bucket/p/f/a token 1", s.get(t, "f/a", 0, -1))
	require.Equal(t, "/bucket/p/f/a token 2", s.get(t, "f/a", 0, -1))

	_, err := s3store.OpenWith(client)("file:///archive")
	require.ErrorContains(t, err, "s3://bucket/prefix")
	_, err = s3store.OpenWith(nil)("s3://bucket")
	require.ErrorContains(t, err, "the client is nil")
}

func TestAPutCarriesItsChecksumExceptToADirectoryBucket(t *testing.T) {
	checksums := make(chan string, 1)
	serve(t, func(_ http.ResponseWriter, r *http.Request) { checksums <- r.Header.Get("Content-MD5") })
	for url, want := range map[string]string{"s3://bucket": "kAFQmDzST7DWlj99KOF/cg==", "s3://logs--usw2-az1--x-s3": ""} {
		openMock(t, url).put(t, "f/a", "abc")
		require.Equal(t, want, <-checksums, url)
	}
}

// readerAt is a function as an [io.ReaderAt].
type readerAt func(p []byte, position int64) (int, error)

func (read readerAt) ReadAt(p []byte, position int64) (int, error) { return read(p, position) }

func TestAPutThatIsCancelledStopsReadingForItsChecksum(t *testing.T) {
	serveNothing(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	const size = 1 << 20
	reads := 0
	segment := io.NewSectionReader(readerAt(func(p []byte, _ int64) (int, error) {
		reads++
		cancel()
		return len(p), nil
	}), 0, size)
	require.ErrorIs(t, openMock(t, "s3://bucket").Put(ctx, "f/a", segment, size), context.Canceled)
	require.Equal(t, 1, reads)
}
