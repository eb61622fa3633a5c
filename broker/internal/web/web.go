// Package web serves the metadata API, metrics and a health check over HTTP.
package web

import (
	"context"
	"net/http"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/httpjson"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/prom"
)

// TopicMetadata is the pattern of the KAFKA-238 route. A read-only user may post to it,
// and then creates nothing.
const TopicMetadata = "POST /topicMetadata"

// A Broker is what the routes describe.
type Broker interface {
	Catalog() *broker.Catalog
	// Metadata is where every route learns of topics, their replicas and their segments.
	Metadata(context.Context, broker.MetadataRequest) (broker.Metadata, error)
	// OwnLogs returns the open logs that are no partitions, by name.
	OwnLogs() map[string]*log.Log
	// Health returns what keeps the broker from taking writes.
	Health() error
}

type site struct {
	broker  Broker
	catalog *broker.Catalog
}

// NewMux returns the routes for a broker.
func NewMux(b Broker) *http.ServeMux {
	s := site{b, b.Catalog()}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /topics", s.topics)
	mux.HandleFunc("GET /topics/{name}", s.topic)
	mux.HandleFunc(TopicMetadata, s.topicMetadata)
	mux.HandleFunc("GET /healthz", s.health)
	mux.Handle("GET /metrics", prom.NewHandler(s.partitions, prom.Options{Volume: s.catalog.Volume}))
	return mux
}

// metadata answers a request's questions about topics, and decides whether it may
// create those that are unknown. A GET changes nothing, nor does a read-only user.
func (s site) metadata(r *http.Request, ask broker.MetadataRequest) (broker.Metadata, error) {
	readOnly, err := auth.FromContext(r.Context()).ReadOnly()
	if err != nil {
		return broker.Metadata{}, err
	}
	ask.NoAutoCreate = readOnly || r.Method != http.MethodPost
	return s.broker.Metadata(r.Context(), ask)
}

// partitions labels the broker's own logs with a slash, which no topic has.
func (s site) partitions(yield func(prom.Partition) bool) {
	for name, l := range s.broker.OwnLogs() {
		if !yield(prom.Partition{Topic: layout.InternalDir + "/" + name, Log: l}) {
			return
		}
	}
	for tp, l := range s.catalog.Logs() {
		if !yield(prom.Partition{Topic: tp.Topic, Index: tp.Partition, Log: l}) {
			return
		}
	}
}

func (s site) health(w http.ResponseWriter, _ *http.Request) {
	if err := s.broker.Health(); err != nil {
		httpjson.Fail(w, http.StatusServiceUnavailable, err)
		return
	}
	httpjson.Reply(w, http.StatusOK, map[string]string{"status": "ok"})
}
