package s3store_test

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/s3store"
)

// A bucket is an S3 bucket in memory. Like one with Object Lock, it refuses a PUT
// that has no checksum.
type bucket struct {
	// intercept, unless nil, sees each request first, and reports whether it has answered.
	intercept func(w http.ResponseWriter, r *http.Request) bool

	mu      sync.Mutex
	objects map[string][]byte
}

// newClient returns a client of a server of the test's own. That speaks TLS, over
// which the client sends a body as it is.
func newClient(t *testing.T, keys *credentials.Credentials, handler http.Handler) *minio.Client {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	client, err := minio.New(server.Listener.Addr().String(), &minio.Options{
		Creds: keys, Secure: true, Region: "eu-west-3", Transport: server.Client().Transport, MaxRetries: 2,
	})
	require.NoError(t, err)
	return client
}

func fixedKeys() *credentials.Credentials { return credentials.NewStaticV4("id", "secret", "") }

func (b *bucket) serve(t *testing.T) log.Tier {
	b.objects = make(map[string][]byte)
	return log.Tier{URL: "s3://bucket", Open: s3store.OpenWith(newClient(t, fixedKeys(), b))}
}

func (b *bucket) keys() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.objects))
}

func keyOf(r *http.Request) string { return strings.TrimPrefix(r.URL.Path, "/bucket/") }

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>says %[1]s</Message></Error>", code)
}

func (b *bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if b.intercept == nil || !b.intercept(w, r) {
		b.answer(w, r)
	}
}

func (b *bucket) answer(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	sum := md5.Sum(body)
	b.mu.Lock()
	defer b.mu.Unlock()
	key := keyOf(r)
	stored, exists := b.objects[key]
	switch {
	case err != nil:
		refuse(w, http.StatusBadRequest, "IncompleteBody")
	case r.URL.Query().Has("list-type"):
		b.list(w, r.URL.Query().Get("prefix"))
	case r.Method == http.MethodDelete:
		delete(b.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodGet && !exists:
		refuse(w, http.StatusNotFound, "NoSuchKey")
	case r.Method == http.MethodGet:
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(stored))
	case r.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]):
		refuse(w, http.StatusBadRequest, "InvalidRequest")
	case r.Header.Get("If-None-Match") == "*" && exists:
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	default:
		b.objects[key] = body
	}
}

func (b *bucket) list(w io.Writer, prefix string) {
	fmt.Fprint(w, "<ListBucketResult>")
	for key := range b.objects {
		folder, _ := path.Split(key)
		if folder == prefix {
			fmt.Fprintf(w, "<Contents><Key>%s</Key></Contents>", html.EscapeString(key))
		} else if below, ok := strings.CutPrefix(folder, prefix); ok {
			child, _, _ := strings.Cut(below, "/")
			fmt.Fprintf(w, "<CommonPrefixes><Prefix>%s/</Prefix></CommonPrefixes>", prefix+child)
		}
	}
	fmt.Fprint(w, "</ListBucketResult>")
}
