package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/log"
)

const (
	maxPartitionsAlone    = 4000
	maxPartitionsInVolume = 100_000
)

// Options configure a catalog. The zero value is a cluster of one node that
// creates topics on demand, syncs every append and keeps every record.
type Options struct {
	// Self is this broker. Its id is stored, and must not change.
	Self Node
	// UseStoredID has a directory that has an id keep it, so that Self.ID counts only for
	// a new one. [Catalog.Options] then gives the id.
	UseStoredID bool
	// Cluster knows the other brokers. Without one, Self leads what it hosts.
	Cluster Cluster
	// Controlled says that topics are decided elsewhere, and come by [Catalog.Apply]. Other
	// changes can then only be validated. The directory remembers it, and opens no other way.
	Controlled bool
	// MayHost, unless nil, says whether a live broker may be given new partitions. It is
	// not asked about existing ones, or about explicit assignments. It is called during a
	// change, and so must neither change nor close the catalog. A cluster's node also asks
	// about itself as it starts, for the sake of the logs of groups and transactions.
	MayHost func(Node) bool

	// NoAutoCreate is auto.create.topics=false.
	NoAutoCreate bool
	// Partitions is num.partitions, and ReplicationFactor is
	// default.replication.factor. Both are 1 by default.
	Partitions, ReplicationFactor int
	// MaxPartitions limits the partitions of all topics together: by default 4000,
	// or 100,000 with a Volume. A catalog that already has more still opens.
	MaxPartitions int

	// Volume, unless nil, makes the data directory a [log.Volume], in which the partitions
	// and the catalog's own log share their syncs, and idle ones hold no descriptors. Its
	// Logger defaults to that of Log. It may be set or not at each [Open], also after a crash.
	//
	// The logs are alone all the same, with a warning, if the disk has no room to make the
	// journal, or if the directory is Kafka's or a partition's.
	Volume *log.VolumeOptions

	// Log is what a topic's settings are laid over. MaxBatchBytes defaults to
	// Kafka's 1,048,588. Its Upkeep, which the caller closes, also compacts the
	// catalog's own log, and its Logger gets the catalog's warnings.
	Log log.Options
	// TierURL, unless empty, names the object store of the topics that set
	// remote.storage.enable. Log.Tier has the other options for it, but no URL: one there
	// tiers every topic by default. A log that already has a store keeps that one.
	TierURL string
	// Tune, unless nil, may change one partition's options after the topic's settings have
	// been applied, whenever they are validated, or its log is opened, reconfigured or
	// removed. It is called during a change, and so must neither change nor close the
	// catalog. It must not keep opts.
	Tune func(topic string, partition int32, opts *log.Options)
}

func (o Options) resolve() (Options, error) {
	o.Partitions = cmp.Or(o.Partitions, 1)
	o.ReplicationFactor = cmp.Or(o.ReplicationFactor, 1)
	if o.Volume != nil {
		o.Volume = new(*o.Volume)
		o.MaxPartitions = cmp.Or(o.MaxPartitions, maxPartitionsInVolume)
	}
	o.MaxPartitions = cmp.Or(o.MaxPartitions, maxPartitionsAlone)
	o.Log.MaxBatchBytes = cmp.Or(o.Log.MaxBatchBytes, setting.MaxMessageBytes)
	o.Log = o.Log.WithDefaults()
	if o.Cluster == nil {
		o.Cluster = oneNode(o.Self)
	}
	problems := []error{o.Log.Validate(), log.Options{Tier: log.Tier{URL: o.TierURL}}.Validate()}
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf("%w: %s", log.ErrInvalidOptions, fmt.Sprintf(format, args...)))
		}
	}
	require(o.Self.ID >= 0, "the broker's id %d is negative", o.Self.ID)
	require(o.Partitions > 0 && o.Partitions <= o.MaxPartitions,
		"Partitions %d is not between 1 and MaxPartitions, %d", o.Partitions, o.MaxPartitions)
	require(o.ReplicationFactor > 0, "ReplicationFactor is negative")
	require(!o.Log.ReadOnly, "a catalog cannot be ReadOnly")
	require(o.Log.Tier.Name == "", "partitions cannot share a Tier.Name")
	require(o.TierURL == "" || o.Log.Tier.URL == "", "TierURL and Log.Tier.URL cannot both be set")
	return o, errors.Join(problems...)
}

// setID changes that of Self, also in a cluster that consists of it.
func (o *Options) setID(id int32) {
	o.Self.ID = id
	if _, alone := o.Cluster.(oneNode); alone {
		o.Cluster = oneNode(o.Self)
	}
}

func (o *Options) logger() *slog.Logger {
	return cmp.Or(o.Log.Logger, slog.New(slog.DiscardHandler))
}
