package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAStoreThatRefusesIsReportedAndLosesNothing(t *testing.T) {
	var asked atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/bucket/") {
			asked.Store(true)
		}
		w.WriteHeader(http.StatusForbidden)
	}))
	defer server.Close()
	t.Setenv("AWS_ENDPOINT_URL_S3", server.URL)
	t.Setenv("AWS_REGION", "us-east-1")
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")

	dir := logWith(t, "kept\n")
	clean := startStrake(t, "clean", dir, "--tier", "s3://bucket/logs", "--local-retention-bytes", "0")
	assert.Equal(t, exitFailure, clean.exitStatus())
	assert.Contains(t, clean.stderr.String(), "AWS_* variables")
	assert.True(t, asked.Load(), "no request reached the server")
	assert.Equal(t, "kept\n", strakeOutput(t, "", "consume", dir))
}
