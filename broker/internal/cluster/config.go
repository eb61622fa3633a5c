package cluster

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/log"
)

// Config is a node's part of server.ClusterOptions, which describes it, and what the node needs of
// the broker around it.
type Config struct {
	Voters                  map[int32]string
	Join, Listen, Advertise string
	TLS                     *tls.Config

	Lease, MaxLag, PreferredInterval time.Duration
	ScrubRate                        int64

	// Listener, unless nil, stands in for Listen. The Voters' addresses then count at every start.
	Listener net.Listener
	// HasUsers says that clients must authenticate, by a password or a certificate.
	HasUsers bool
	// ClientCAs are the authorities of the clients' certificates, if any.
	ClientCAs *x509.CertPool
	// OwnLogs are the options of the coordinator's logs.
	OwnLogs log.Options
	// Changed and Failed are those of host.Config.
	Changed func(control.PartitionID)
	Failed  func(error)
}

func (c Config) withDefaults() Config {
	c.Lease = cmp.Or(c.Lease, 4*time.Second)
	c.MaxLag = cmp.Or(c.MaxLag, 10*time.Second)
	c.PreferredInterval = cmp.Or(c.PreferredInterval, 5*time.Minute)
	c.ScrubRate = cmp.Or(c.ScrubRate, 4<<20)
	return c
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", log.ErrInvalidOptions, fmt.Errorf(format, args...))
}

// IsWanted reports whether a directory is to be served as a cluster's node.
func (c Config) IsWanted(dir string) (bool, error) {
	stored, err := readMembership(dir)
	switch {
	case err != nil || stored != nil || len(c.Voters) > 0 || c.Join != "":
		return true, err
	case c.Listen != "" || c.Advertise != "" || c.TLS != nil:
		return false, invalid("%s is no cluster's directory, so the options for its nodes need --voters or --join", dir)
	}
	return false, nil
}

func (c Config) check(catalog broker.Options) error {
	switch {
	case len(c.Voters) > 0 && c.Join != "":
		return invalid("a node is one of the first voters or joins later, so --voters and --join exclude each other")
	case c.Lease < time.Second || c.MaxLag < time.Second || c.PreferredInterval < 0:
		return invalid("a cluster's lease and its followers' lag must be at least a second, and no interval can be negative")
	case catalog.TierURL != "" || catalog.Log.Tier.URL != "":
		return invalid("a cluster does not tier yet")
	}
	seen := map[string]bool{}
	for id, address := range c.Voters {
		if err := checkAddress(address); err != nil || id < 0 || seen[address] {
			return invalid("voter %d@%s: want an id from 0, and a HOST:PORT of its own that other nodes can dial", id, address)
		}
		seen[address] = true
	}
	return nil
}

func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, portErr := net.LookupPort("tcp", port); err != nil || portErr != nil || number == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return invalid("%q is not a HOST:PORT that other nodes can dial", address)
	}
	return nil
}

// describeVoters spells them the same whatever their order.
func (c Config) describeVoters() string {
	var voters []string
	for _, id := range slices.Sorted(maps.Keys(c.Voters)) {
		address := c.Voters[id]
		if c.Listener != nil {
			address = "here"
		}
		voters = append(voters, fmt.Sprintf("%d@%s", id, strings.ToLower(address)))
	}
	return strings.Join(voters, ",")
}

// listen binds the port for other nodes, and returns the addresses to store and to tell them.
func (c Config) listen(self int32, stored *membership) (listener net.Listener, listen, advertise string, err error) {
	listen, advertise, err = c.addresses(self, stored)
	if err != nil {
		return nil, "", "", err
	}
	resolved, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return nil, "", "", invalid("cannot listen for other nodes on %q: %w", listen, err)
	}
	if err := c.checkSecured(self, resolved); err != nil {
		return nil, "", "", err
	}
	listener = c.Listener
	if listener == nil {
		listener, err = net.ListenTCP("tcp", resolved)
		if err != nil {
			return nil, "", "", err
		}
	}
	if advertise == "" && resolved.Port == 0 {
		advertise = listener.Addr().String()
	}
	advertise = cmp.Or(advertise, listen)
	if err := checkAddress(advertise); err != nil {
		listener.Close()
		return nil, "", "", fmt.Errorf("%w; name one with --cluster-advertise", err)
	}
	return listener, listen, advertise, nil
}

// addresses returns an empty one to advertise if that is the one listened on.
func (c Config) addresses(self int32, stored *membership) (listen, advertise string, err error) {
	own, isVoter := c.Voters[self]
	switch {
	case c.Listener != nil:
		return own, own, nil
	case stored != nil && (c.Listen == "" || c.Listen == stored.Listen):
		if _, port, _ := net.SplitHostPort(stored.Listen); port == "0" {
			return stored.Listen, c.Advertise, nil
		}
		return stored.Listen, cmp.Or(c.Advertise, stored.Self.Address), nil
	case stored != nil || c.Join != "" && c.Listen != "":
		return c.Listen, c.Advertise, nil
	case c.Join != "" && c.Advertise != "":
		return c.Advertise, c.Advertise, nil
	case c.Join != "":
		return "", "", invalid("a node that joins needs --cluster-listen, where the others will reach it")
	case !isVoter:
		return "", "", invalid("node %d is not among the voters %s; give its --node-id, or have it --join", self, c.describeVoters())
	}
	return cmp.Or(c.Listen, own), cmp.Or(c.Advertise, own), nil
}

func (c Config) checkSecured(self int32, address *net.TCPAddr) error {
	const remedy = "nodes need mutual TLS: give --cluster-ca, --cluster-cert and --cluster-key"
	switch {
	case c.TLS != nil:
		if err := link.CheckTLS(c.TLS, self, c.ClientCAs); err != nil {
			return invalid("%w", err)
		}
	case c.HasUsers:
		return invalid("whoever reaches the port for other nodes would get past the clients' authentication, so %s", remedy)
	case !address.IP.IsLoopback():
		return invalid("beyond loopback, as on %s, %s", address, remedy)
	}
	return nil
}
