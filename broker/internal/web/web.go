// Package web serves the metadata API, metrics and a health check over HTTP.
package web

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/httpjson"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/prom"
)

type site struct {
	catalog *broker.Catalog
	own     map[string]*log.Log
}

// NewMux returns the routes for a catalog and the broker's own logs.
func NewMux(catalog *broker.Catalog, own map[string]*log.Log) *http.ServeMux {
	s := site{catalog, own}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /topics", s.topics)
	mux.HandleFunc("GET /topics/{name}", s.topic)
	mux.HandleFunc("GET /healthz", s.health)
	mux.Handle("GET /metrics", prom.NewHandler(s.partitions, prom.Options{}))
	return mux
}

// partitions labels the broker's own logs with a slash, which no topic has.
func (s site) partitions(yield func(prom.Partition) bool) {
	for name, l := range s.own {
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

// health fails while any log cannot take writes.
func (s site) health(w http.ResponseWriter, _ *http.Request) {
	var problems []error
	for name, l := range s.own {
		if err := l.Stats().Err; err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name, err))
		}
	}
	for _, t := range s.catalog.Topics() {
		for p := range t.Replicas {
			l, err := s.catalog.Log(t.Name, int32(p))
			if err == nil {
				err = l.Stats().Err
			}
			if errors.Is(err, broker.ErrOffline) || errors.Is(err, log.ErrFailed) {
				problems = append(problems, fmt.Errorf("%s-%d: %w", t.Name, p, err))
			}
		}
	}
	if len(problems) > 0 {
		httpjson.Fail(w, http.StatusServiceUnavailable, errors.Join(problems...))
		return
	}
	httpjson.Reply(w, http.StatusOK, map[string]string{"status": "ok"})
}
