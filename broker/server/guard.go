package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/httpjson"
)

var (
	errNoPassword = errors.New("this server needs a user name and a password")
	errNeedsTLS   = errors.New("basic authentication needs TLS beyond loopback, and this server has none")
)

// A guard lets an HTTP request through to next once it knows the user and the user may
// make it. The request's context then has the login.
type guard struct {
	users  *auth.Users
	logger *slog.Logger
	// reads reports whether a read-only user may make a request.
	reads  func(*http.Request) bool
	health *publicHealth
	next   http.Handler
}

func (g guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	login, err := g.logIn(r)
	if err != nil {
		g.answerStranger(w, r, err)
		return
	}
	readOnly, err := login.ReadOnly()
	if err != nil {
		g.answerStranger(w, r, err)
		return
	}
	if readOnly && !g.reads(r) {
		httpjson.Fail(w, http.StatusForbidden, auth.ErrReadOnly)
		return
	}
	g.next.ServeHTTP(w, r.WithContext(auth.NewContext(r.Context(), login)))
}

func (g guard) logIn(r *http.Request) (*auth.Login, error) {
	client := auth.Client{Address: r.RemoteAddr, TLS: r.TLS != nil}
	if !client.MaySendPassword() {
		return nil, errNeedsTLS
	}
	name, password, given := r.BasicAuth()
	if !given {
		return nil, errNoPassword
	}
	ctx, cancel := context.WithTimeout(r.Context(), auth.Patience)
	defer cancel()
	login, err := g.users.Check(ctx, client, name, password)
	if err != nil {
		g.logger.Warn("refusing an HTTP request", "client", r.RemoteAddr, "error", err)
	}
	return login, err
}

func (g guard) answerStranger(w http.ResponseWriter, r *http.Request, why error) {
	// A stranger keeps no connection, and its body is not waited for.
	w.Header().Set("Connection", "close")
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(lingerTimeout)) // it fails only on a closed connection
	switch {
	case r.URL.Path == "/healthz" && isSafe(r):
		g.health.ServeHTTP(w, r)
	case errors.Is(why, errNeedsTLS):
		httpjson.Fail(w, http.StatusForbidden, why)
	case errors.Is(why, context.DeadlineExceeded), errors.Is(why, context.Canceled):
		httpjson.Fail(w, http.StatusServiceUnavailable, errors.New("too many passwords are waiting to be checked"))
	default:
		if !errors.Is(why, errNoPassword) {
			why = auth.ErrRefused
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="strake", charset="UTF-8"`)
		httpjson.Fail(w, http.StatusUnauthorized, why)
	}
}

// lingerTimeout is how long a stranger has for the rest of a request that is refused.
const lingerTimeout = time.Second

func isSafe(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// publicHealth answers /healthz to strangers. It names nothing, and checks at most once
// a second, since a check visits every log.
type publicHealth struct {
	check func() error

	mu        sync.Mutex
	checkedAt time.Time
	healthy   bool
}

func (p *publicHealth) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if p.isHealthy() {
		httpjson.Reply(w, http.StatusOK, map[string]string{"status": "ok"})
	} else {
		httpjson.Fail(w, http.StatusServiceUnavailable, errors.New("unhealthy"))
	}
}

func (p *publicHealth) isHealthy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.checkedAt) >= time.Second {
		p.healthy = p.check() == nil
		p.checkedAt = time.Now()
	}
	return p.healthy
}
