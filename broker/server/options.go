package server

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/gate"
	"github.com/strake/strake/broker/internal/kafka"
	"github.com/strake/strake/log"
)

// Options configure a server. The zero value listens on a free port of
// 127.0.0.1, without HTTP, and has the catalog's defaults.
type Options struct {
	// Listen is the HOST:PORT for Kafka's protocol. Port 0 is any that is free.
	Listen string
	// Advertise is the HOST:PORT that clients are told to connect to. It defaults
	// to the one listened on, with the machine's name for a wildcard.
	Advertise string
	// HTTP, unless empty, is the HOST:PORT for the HTTP routes.
	HTTP string

	// TLS, unless nil, is required on both ports. It needs a certificate, or a function
	// that gets one.
	TLS *tls.Config
	// UsersFile, unless empty, is the path of a file that "strake user" has written.
	// Clients must then authenticate as one of its users: by SASL, or over HTTP by basic
	// authentication. The server follows changes to the file.
	UsersFile string

	// Catalog configures topics and their logs. The server sets the address in
	// Self, and in Log the Upkeep, the Logger, RequireFirstSequence and
	// VerifyTransaction. A ProducerExpiry of zero stands for Kafka's, a day. With its
	// Volume, the logs of the groups and the transactions are in the volume too.
	Catalog broker.Options
	// Cluster makes the server a node of a cluster.
	Cluster ClusterOptions
	// CleanInterval is how often each log is offered retention and compaction:
	// 30 seconds by default.
	CleanInterval time.Duration
	// OffsetsRetention, unless zero, is how long a group's offset lasts once no member
	// uses it. By default offsets never expire.
	OffsetsRetention time.Duration
	// StallTimeout is how long a client may pause, or fall behind 256 KiB a second,
	// in the course of a request or a response: 30 seconds by default. An HTTP
	// request must arrive whole within it.
	StallTimeout time.Duration
	// MaxConnections limits those that are open to each of the two ports: 4096 by
	// default. One more is closed at once.
	MaxConnections int
	// RequestMemory limits the bytes of requests, HTTP bodies and unread responses
	// that all connections hold together: 512 MiB by default. A request waits for
	// room, unless it has at most 32 KiB.
	RequestMemory int64
	// Logger, unless nil, gets the events of the logs, and warnings.
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	o.Listen = cmp.Or(o.Listen, "127.0.0.1:0")
	o.CleanInterval = cmp.Or(o.CleanInterval, 30*time.Second)
	o.StallTimeout = cmp.Or(o.StallTimeout, 30*time.Second)
	o.MaxConnections = cmp.Or(o.MaxConnections, 4096)
	o.RequestMemory = cmp.Or(o.RequestMemory, 512<<20)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Catalog.Log.Logger = o.Logger
	o.Catalog.Log.ProducerExpiry = cmp.Or(o.Catalog.Log.ProducerExpiry, 24*time.Hour)
	return o
}

func (o Options) check() error {
	switch {
	case o.Catalog.Cluster != nil || o.Catalog.Controlled || o.Catalog.Log.Mode == log.Replicated:
		return fmt.Errorf("%w: the server sets the catalog's Cluster, Controlled and Log.Mode itself, from its own Cluster", log.ErrInvalidOptions)
	case o.OffsetsRetention < 0:
		return fmt.Errorf("%w: OffsetsRetention cannot be negative", log.ErrInvalidOptions)
	case o.TLS != nil && len(o.TLS.Certificates) == 0 && o.TLS.GetCertificate == nil && o.TLS.GetConfigForClient == nil:
		return fmt.Errorf("%w: TLS has no certificate", log.ErrInvalidOptions)
	case o.CleanInterval < 0 || o.StallTimeout < 0 || o.MaxConnections < 0 || o.RequestMemory < 0:
		return fmt.Errorf("%w: CleanInterval, StallTimeout, MaxConnections and RequestMemory cannot be negative", log.ErrInvalidOptions)
	}
	return nil
}

func (o Options) security() (security kafka.Security, err error) {
	if o.TLS != nil {
		// The limits on HTTP count connections, which HTTP/2 would share among requests.
		security.TLS = o.TLS.Clone()
		security.TLS.NextProtos = slices.DeleteFunc(slices.Clone(o.TLS.NextProtos), func(name string) bool { return name == "h2" })
	}
	if o.UsersFile != "" {
		security.Users, err = auth.Open(o.UsersFile, o.Logger)
	}
	return security, err
}

func (o Options) newGate() *gate.Gate { return gate.New(o.MaxConnections, o.Logger) }

// advertised returns the address for clients of a server that is bound to another.
func (o Options) advertised(bound *net.TCPAddr) (host string, port int32, err error) {
	if o.Advertise == "" {
		if host = bound.IP.String(); bound.IP.IsUnspecified() {
			host, err = os.Hostname()
		}
		return host, int32(bound.Port), err
	}
	host, portText, splitErr := net.SplitHostPort(o.Advertise)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil || number == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", 0, fmt.Errorf("%w: the advertised address %q is not a HOST:PORT that clients can connect to", log.ErrInvalidOptions, o.Advertise)
	}
	return host, int32(number), nil
}
