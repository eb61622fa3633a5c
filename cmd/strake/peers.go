package main

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/offsets"
	"github.com/strake/strake/broker/server"
)

// offsetService is the part of serve that answers about consumer offsets.
type offsetService struct {
	name     string
	peers    []string
	clusters map[string][]kgo.Opt
	// tls has the peers that --peer-tls names, and texts the values of the other flags
	// for reaching a peer, by the name that they have for other commands.
	tls   []string
	texts map[string]*[]string
}

func (o *offsetService) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.name, "cluster-name", "local", "this node's `NAME` in the offset API")
	cmd.Flags().StringArrayVar(&o.peers, "peer", nil, "another cluster for the offset API, as `NAME=HOST:PORT`; may be repeated")
	cmd.Flags().StringArrayVar(&o.tls, "peer-tls", nil, "for the peer of this `NAME`, use TLS, and trust the system's authorities")
	o.texts = make(map[string]*[]string)
	for _, text := range new(connectFlags).texts() {
		usage := fmt.Sprintf("for one peer, as `NAME=%s`: "+text.usage, text.value, text.value)
		o.texts[text.name] = cmd.Flags().StringArray("peer-"+text.name, nil, usage)
	}
}

func (o *offsetService) parse() (err error) {
	if o.name == "" {
		return usagef("--cluster-name is empty")
	}
	o.clusters = make(map[string][]kgo.Opt)
	for _, peer := range o.peers {
		name, seeds, _ := strings.Cut(peer, "=")
		if _, taken := o.clusters[name]; taken || name == o.name {
			return usagef("--peer %s: another cluster has the name %q", peer, name)
		}
		if o.clusters[name], err = parseCluster(seeds); err != nil || name == "" {
			return usagef("--peer %s: want NAME=HOST:PORT", peer)
		}
	}
	return o.parseConnectFlags()
}

// parseConnectFlags adds to each peer its own TLS and SASL.
func (o *offsetService) parseConnectFlags() error {
	peers := make(map[string]*connectFlags)
	for name := range o.clusters {
		peers[name] = &connectFlags{prefix: "peer-"}
	}
	for _, name := range o.tls {
		if peers[name] == nil {
			return usagef("--peer-tls: no --peer has the name %q", name)
		}
		peers[name].tls = true
	}
	for i, text := range new(connectFlags).texts() {
		for _, given := range *o.texts[text.name] {
			name, value, _ := strings.Cut(given, "=")
			if peers[name] == nil || value == "" {
				return usagef("--peer-%s: want NAME=%s, with the name of a --peer", text.name, text.value)
			}
			*peers[name].texts()[i].target = value
		}
	}
	for name, flags := range peers {
		if !flags.given() {
			continue
		}
		opts, err := flags.options(o.clusters[name])
		if err != nil {
			return usagef("peer %q: %w", name, err)
		}
		o.clusters[name] = opts
	}
	return nil
}

// readingRoutes are those of the offset API that a read-only user may call.
var readingRoutes = []string{"POST /getConsumerOffsetInfo", "POST /listGroup", "POST /groupSubscription"}

func (o *offsetService) mount(running *server.Server) error {
	peersOnly, err := offsets.NewHandler(offsets.Options{Clusters: o.clusters})
	if err != nil {
		return err
	}
	route := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// This node's cluster is reached through the node, with the caller's rights.
		clusters := maps.Clone(o.clusters)
		clusters[o.name] = []kgo.Opt{kgo.SeedBrokers(running.Addr()), kgo.Dialer(running.DialerFor(r))}
		handler, err := offsets.NewHandler(offsets.Options{Clusters: clusters})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		handler.ServeHTTP(w, r)
	})
	for _, pattern := range peersOnly.Patterns() {
		if slices.Contains(readingRoutes, pattern) {
			running.HandleReadOnly(pattern, route)
		} else {
			running.Handle(pattern, route)
		}
	}
	return nil
}
