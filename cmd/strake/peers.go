package main

import (
	"context"
	"net"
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
}

func (o *offsetService) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.name, "cluster-name", "local", "this node's `NAME` in the offset API")
	cmd.Flags().StringArrayVar(&o.peers, "peer", nil, "another cluster for the offset API, as `NAME=HOST:PORT`; may be repeated")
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
	return nil
}

func (o *offsetService) mount(running *server.Server) error {
	// The advertised address may mean something else, or nothing, on this machine.
	direct := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, running.Addr())
	}
	o.clusters[o.name] = []kgo.Opt{kgo.SeedBrokers(running.Addr()), kgo.Dialer(direct)}
	handler, err := offsets.NewHandler(offsets.Options{Clusters: o.clusters})
	if err != nil {
		return err
	}
	for _, pattern := range handler.Patterns() {
		running.Handle(pattern, handler)
	}
	return nil
}
