package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker/server"
)

// clusterFlags are those of serve that make it a cluster's node, or a whole cluster.
type clusterFlags struct {
	nodes                int
	authority, cert, key string
}

func (c *clusterFlags) addFlags(cmd *cobra.Command, opts *server.Options) {
	o, flags := &opts.Cluster, cmd.Flags()
	addFlag(cmd, &c.nodes, parseCount, "nodes", "", "run a cluster of `N` nodes in this process, in DIR/node-1 and so on, on consecutive ports")
	addFlag(cmd, &o.Voters, parseVoters, "voters", "", "at a directory's first start, found a cluster with these nodes, as `ID@HOST:PORT,...`")
	flags.StringVar(&o.Join, "join", "", "join a cluster, or join it again after a removal, through the node whose --cluster-listen is `HOST:PORT`")
	flags.StringVar(&o.Listen, "cluster-listen", "", "listen for other nodes on `HOST:PORT` (default: as last time, or its entry in --voters)")
	flags.StringVar(&o.Advertise, "cluster-advertise", "", "tell other nodes to connect to `HOST:PORT` (default: as last time, or its entry in --voters)")
	addFlag(cmd, &c.authority, parsePath, "cluster-ca", "", "trust the nodes that the authority in this PEM `FILE` has certified; it must certify no client")
	addFlag(cmd, &c.cert, parsePath, "cluster-cert", "", "show other nodes the certificate in this PEM `FILE`, which has the DNS name strake-node-ID")
	addFlag(cmd, &c.key, parsePath, "cluster-key", "", "read that certificate's key from this PEM `FILE`")
	flags.StringVar(&opts.Catalog.Self.Rack, "rack", "", "be in the rack with this `NAME`; a partition's replicas go to different racks")
	addFlag(cmd, &o.Lease, parseInterval, "node-timeout", "4s", "give a node's partitions to others once it has been silent for this `DURATION`")
	addFlag(cmd, &o.MaxLag, parseInterval, "replica-lag", "10s", "take a follower out of sync once it is this `DURATION` behind")
	addFlag(cmd, &o.ScrubRate, zeroKeepsNone(parseSize), "scrub-rate", "4MiB", "in a cluster, read this `SIZE` a second in search of damage, or with 0 nothing")
}

func parseVoters(text string) (map[int32]string, error) {
	voters := map[int32]string{}
	for voter := range strings.SplitSeq(text, ",") {
		number, address, found := strings.Cut(strings.TrimSpace(voter), "@")
		id, err := parseNodeID(number)
		if err != nil || !found {
			return nil, errors.New("want ID@HOST:PORT for each voter, with commas between them")
		}
		if _, isRepeated := voters[id]; isRepeated {
			return nil, fmt.Errorf("voter %d is named twice", id)
		}
		voters[id] = address
	}
	return voters, nil
}

func (c *clusterFlags) apply(cmd *cobra.Command, opts *server.Options) error {
	for _, name := range []string{"node-id", "voters", "join", "cluster-listen", "cluster-advertise", "cluster-ca", "cluster-cert", "cluster-key"} {
		if c.nodes > 0 && cmd.Flags().Changed(name) {
			return usagef("--%s is for one node, and --nodes runs them all", name)
		}
	}
	if c.authority+c.cert+c.key == "" {
		return nil
	}
	if c.authority == "" || c.cert == "" || c.key == "" {
		return usagef("--cluster-ca, --cluster-cert and --cluster-key go together")
	}
	roots, err := readAuthorities(c.authority)
	if err != nil {
		return fmt.Errorf("--cluster-ca: %w", err)
	}
	certificate, err := readKeyPair(c.cert, c.key)
	if err != nil {
		return fmt.Errorf("--cluster-cert and --cluster-key: %w", err)
	}
	opts.Cluster.TLS = &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, Certificates: []tls.Certificate{certificate}}
	return nil
}
