package offsets

import (
	"context"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	"github.com/strake/strake/broker/internal/httpjson"
)

// A Handler serves POST /getConsumerOffsetInfo, /listGroup, /groupSubscription
// and /offsetSync. A request is protobuf, as JSON or binary, of at most 1 MiB. An
// answer is JSON, or binary if the Accept header prefers application/x-protobuf.
// A failure is always JSON: {"error": reason}.
//
// It refuses requests from web pages of another origin, and leaves authentication to
// the server that it is added to.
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
	serve := func(w http.ResponseWriter, r *http.Request) error {
		if err := httpjson.CheckOrigin(r); err != nil {
			return refusal{err, http.StatusForbidden}
		}
		req := Request(new(T))
		if err := decode(w, r, req); err != nil {
			return err
		}
		resp, err := answer(r.Context(), req)
		if err != nil {
			return err
		}
		return reply(w, r, resp)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			httpjson.Fail(w, statusOf(err), err)
		}
	}
}
