package server

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/auth"
)

func TestBasicAuthenticationNeedsTLSBeyondLoopback(t *testing.T) {
	logger := slog.New(slog.DiscardHandler)
	users, err := auth.Open("../../internal/users/testdata/version-1", logger)
	require.NoError(t, err)
	g := guard{users, logger, isSafe, &publicHealth{check: func() error { return nil }}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	for _, test := range []struct {
		path, from string
		tls        *tls.ConnectionState
		status     int
	}{
		{"/topics", "127.0.0.1:1", nil, http.StatusOK},
		{"/topics", "192.0.2.1:1", new(tls.ConnectionState), http.StatusOK},
		{"/topics", "192.0.2.1:1", nil, http.StatusForbidden},
		{"/healthz", "192.0.2.1:1", nil, http.StatusOK},
	} {
		req, answer := httptest.NewRequest(http.MethodGet, test.path, nil), httptest.NewRecorder()
		req.RemoteAddr, req.TLS = test.from, test.tls
		req.SetBasicAuth("ann", "ann-secret")
		g.ServeHTTP(answer, req)
		require.Equal(t, test.status, answer.Code, test)
		require.Empty(t, answer.Header().Get("WWW-Authenticate"), "which would invite a password")
	}
}
