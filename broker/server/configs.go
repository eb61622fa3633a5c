package server

import (
	"math"
	"net"
	"strconv"

	"github.com/strake/strake/broker/internal/kafka"
	"github.com/strake/strake/broker/internal/setting"
)

// configs returns the options that the catalog does not know, as DescribeConfigs lists them.
func (o Options) configs(bound string) []kafka.Config {
	defaults, self := Options{}.withDefaults(), o.Catalog.Self
	listener := o.securityProtocol() + "://"
	return []kafka.Config{
		{Name: "listeners", Type: setting.List, Value: listener + bound, Doc: "Where Kafka's protocol is served."},
		{
			Name: "advertised.listeners", Type: setting.List, Value: listener + net.JoinHostPort(self.Host, strconv.Itoa(int(self.Port))),
			Doc: "Where clients are told to connect.",
		},
		{
			Name: "max.connections", Type: setting.Int, Value: o.MaxConnections, Default: defaults.MaxConnections,
			Doc: "The most connections that may be open to each port.",
		},
		{
			Name: "queued.max.request.bytes", Type: setting.Long, Value: o.RequestMemory, Default: defaults.RequestMemory,
			Doc: "The most bytes of requests and responses that all connections hold together.",
		},
		{
			Name: "offsets.retention.minutes", Type: setting.Int, Value: o.offsetsRetentionMinutes(), Default: math.MaxInt32,
			Doc: "How long an offset lasts once no member uses it. The largest value stands for no limit.",
		},
		{
			Name: "log.retention.check.interval.ms", Type: setting.Long, Value: o.CleanInterval.Milliseconds(), Default: defaults.CleanInterval.Milliseconds(),
			Doc: "How often each log is offered retention, compaction and tiering.",
		},
	}
}

// securityProtocol returns Kafka's name for what the port requires.
func (o Options) securityProtocol() string {
	protocol := "PLAINTEXT"
	if o.TLS != nil {
		protocol = "SSL"
	}
	if o.UsersFile != "" {
		return "SASL_" + protocol
	}
	return protocol
}

func (o Options) offsetsRetentionMinutes() int32 {
	if o.OffsetsRetention == 0 {
		return math.MaxInt32
	}
	return int32(math.Ceil(o.OffsetsRetention.Minutes()))
}
