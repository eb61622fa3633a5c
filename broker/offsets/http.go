package offsets

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/strake/strake/broker/internal/httpjson"
)

const maxRequestBytes = 1 << 20

// A Handler serves POST /getConsumerOffsetInfo, /listGroup, /groupSubscription
// and /offsetSync. A request is protobuf, as JSON or binary, of at most 1 MiB. An
// answer is JSON, and a failure {"error": reason}.
//
// It refuses requests from web pages of another origin, and has no authentication.
// It is safe for concurrent use, and holds no connection between requests.
type Handler struct {
	mux      *http.ServeMux
	patterns []string
}

// NewHandler copies the options, and contacts no cluster yet. It fails only with
// [log.ErrInvalidOptions].
func NewHandler(opts Options) (*Handler, error) {
	timeout, err := resolveTimeout(opts.Timeout)
	if err != nil {
		return nil, err
	}
	s := &service{Clusters: make(map[string][]kgo.Opt), Timeout: timeout}
	for name, cluster := range opts.Clusters {
		s.Clusters[name] = slices.Clone(cluster)
	}
	h := &Handler{mux: http.NewServeMux()}
	for pattern, route := range s.routes() {
		h.mux.Handle(pattern, route)
		h.patterns = append(h.patterns, pattern)
	}
	return h, nil
}

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { httpjson.Route(h.mux, w, r) }

// Patterns returns those under which to add the handler to an [http.ServeMux]
// that has other routes too. The slice is the caller's to keep.
func (h *Handler) Patterns() []string { return slices.Sorted(slices.Values(h.patterns)) }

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
		body, err := serve(w, r)
		if err != nil {
			httpjson.Fail(w, statusOf(err), err)
		} else {
			httpjson.Reply(w, http.StatusOK, body)
		}
	}
}

// decode tells JSON from binary by the bytes and not by the content type, since curl
// labels any body as a form.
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
