// Package httpjson gives every HTTP route's answers and failures one form.
package httpjson

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// Reply answers with body as JSON.
func Reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // only the connection can fail
}

// ReplyBinary answers a request that has succeeded with bytes of some type.
func ReplyBinary(w http.ResponseWriter, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(body) // only the connection can fail
}

// Fail answers {"error": reason}.
func Fail(w http.ResponseWriter, status int, err error) {
	Reply(w, status, map[string]string{"error": err.Error()})
}

// Route is mux.ServeHTTP, except that an unknown path or method gets [Fail]'s form.
func Route(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) {
	if _, pattern := mux.Handler(r); pattern == "" {
		w = unrouted{w, r}
	}
	mux.ServeHTTP(w, r)
}

// unrouted keeps the status and headers of a mux's own answer, and replaces its text.
type unrouted struct {
	http.ResponseWriter
	request *http.Request
}

func (u unrouted) WriteHeader(status int) {
	reason := strings.ToLower(http.StatusText(status))
	Fail(u.ResponseWriter, status, fmt.Errorf("%s: %s %s", reason, u.request.Method, u.request.URL.Path))
}

func (unrouted) Write(p []byte) (int, error) { return len(p), nil }
