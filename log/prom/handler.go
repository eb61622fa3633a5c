package prom

import (
	"iter"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// NewHandler returns a page for Prometheus to scrape, with the metrics of
// [NewCollector], the Go runtime and the process. It has a registry of its own,
// and is safe for concurrent use.
func NewHandler(partitions iter.Seq[Partition], opts Options) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		NewCollector(partitions, opts),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
