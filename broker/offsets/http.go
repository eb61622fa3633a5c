package offsets

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/strake/strake/broker/internal/peer"
)

const maxRequestBytes = 1 << 20

// NewHandler serves POST /getConsumerOffsetInfo, /listGroup, /groupSubscription
// and /offsetSync. A request is protobuf, as JSON or binary, of at most 1 MiB. An
// answer is JSON, and a failure {"error": reason}.
//
// It refuses requests from web pages of another origin, and has no authentication.
func NewHandler(cfg Config) http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range newService(cfg).routes() {
		mux.Handle(pattern, handler)
	}
	return mux
}

// Patterns returns those under which to add the handler to an [http.ServeMux]
// that has other routes too.
func Patterns() []string { return slices.Sorted(maps.Keys(new(service).routes())) }

func (s *service) routes() map[string]http.Handler {
	return map[string]http.Handler{
		"POST /getConsumerOffsetInfo": route(s.consumerOffsetInfo),
		"POST /listGroup":             route(s.listGroup),
		"POST /groupSubscription":     route(s.groupSubscription),
		"POST /offsetSync":            route(s.offsetSync),
	}
}

type message[T any] interface {
	*T
	proto.Message
}

func route[T any, Request message[T], Response proto.Message](answer func(context.Context, Request) (Response, error)) http.HandlerFunc {
	serve := func(w http.ResponseWriter, r *http.Request) (json.RawMessage, error) {
		if err := checkOrigin(r); err != nil {
			return nil, err
		}
		req := Request(new(T))
		if err := decode(w, r, req); err != nil {
			return nil, err
		}
		resp, err := answer(r.Context(), req)
		if err != nil {
			return nil, err
		}
		return protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(resp)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if body, err := serve(w, r); err != nil {
			reply(w, statusOf(err), map[string]string{"error": err.Error()})
		} else {
			reply(w, http.StatusOK, body)
		}
	}
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

// A refusal is the request's fault.
type refusal struct {
	error
	status int
}

func refusef(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func statusOf(err error) int {
	if r, refused := errors.AsType[refusal](err); refused {
		return r.status
	}
	switch {
	case errors.Is(err, ErrUnknownGroup), errors.Is(err, peer.ErrUnknownTopic):
		return http.StatusNotFound
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	}
	return http.StatusBadGateway
}

var sameOrigin = http.NewCrossOriginProtection()

func checkOrigin(r *http.Request) error {
	// A page whose owner has pointed its name at this address would pass for this
	// server's own, so a browser must have come by a name that cannot be moved.
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notAddress := netip.ParseAddr(host)
	movable := notAddress != nil && host != "localhost"
	if origin := r.Header.Get("Origin"); sameOrigin.Check(r) != nil || origin != "" && movable {
		return refusef(http.StatusForbidden, "a request from a web page of another origin is refused: %q", origin)
	}
	return nil
}

// decode goes by the bytes, since curl calls anything a form.
func decode(w http.ResponseWriter, r *http.Request, req proto.Message) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refusef(http.StatusRequestEntityTooLarge, "the request has more than %d bytes", maxRequestBytes)
	} else if err != nil {
		return refusef(http.StatusBadRequest, "read the request: %w", err)
	}
	name := req.ProtoReflect().Descriptor().Name()
	// A binary request may begin with "\n{", but not with "{", and is never whole JSON.
	if json.Valid(body) || bytes.HasPrefix(body, []byte("{")) {
		if err := protojson.Unmarshal(body, req); err != nil {
			return refusef(http.StatusBadRequest, "the JSON is no %s: %s", name, trimPrefix(err))
		}
	} else if err := proto.Unmarshal(body, req); err != nil {
		return refusef(http.StatusBadRequest, "the request is neither JSON nor a binary %s", name)
	}
	return nil
}

// trimPrefix drops "proto:", and the space after it that varies from build to build.
func trimPrefix(err error) string {
	return strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:"))
}
