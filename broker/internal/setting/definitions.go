package setting

import (
	"math"
	"time"

	"github.com/strake/strake/record"
)

// CleanupPolicy names the setting that says whether a topic deletes, compacts or both.
const CleanupPolicy = "cleanup.policy"

// The names that the rules between settings refer to.
const (
	tiered          = "remote.storage.enable"
	copyDisabled    = "remote.log.copy.disable"
	maxDecompressed = "max.decompressed.message.bytes"
)

const (
	never                = "9223372036854775807"
	maxDecompressedLimit = math.MaxInt32 - 8
	// twoIndexEntries is the least that a log's indexes have room for.
	twoIndexEntries = 24
)

// definitions has every topic config of Kafka 4.4, with its range there. Only
// segment.bytes takes more: Kafka's least is 1 MiB.
var definitions = []Definition{
	// Segments.
	{
		"segment.bytes", "log.segment.bytes", "The size at which a segment rolls.",
		intFrom(record.HeaderSize), size(1, func(p *profile) *int64 { return &p.SegmentBytes }),
	},
	{
		"internal.segment.bytes", "", "Overrules segment.bytes. Kafka has it for tests.",
		intFrom(record.HeaderSize), effect{set: func(p *profile, value string) { p.internalSegmentBytes = whole(value) }},
	},
	{
		"segment.ms", "log.roll.ms", "A segment rolls for a batch that is this much newer than its first.",
		longFrom(1), millis(nil, func(p *profile) *time.Duration { return &p.SegmentAge }),
	},
	{
		"segment.index.bytes", "log.index.size.max.bytes", "A segment rolls when one of its indexes is this large.",
		intFrom(4), size(twoIndexEntries, func(p *profile) *int64 { return &p.IndexBytes }),
	},
	{
		"index.interval.bytes", "log.index.interval.bytes", "The bytes between index entries. A change waits until the log is next opened.",
		intFrom(0), size(1, func(p *profile) *int64 { return &p.IndexInterval }),
	},
	{"segment.jitter.ms", "log.roll.jitter.ms", "No effect: a roll only creates a file.", longFrom(0), none("0")},
	{"preallocate", "log.preallocate", "No effect: space is always reserved just ahead of the appends.", boolean, none("false")},
	{"file.delete.delay.ms", "log.segment.delete.delay.ms", "No effect: a read keeps the segment that it uses.", longFrom(0), none("60000")},

	// Appends.
	{
		"max.message.bytes", "message.max.bytes", "The largest batch, as it is stored.",
		intFrom(0), size(1, func(p *profile) *int64 { return &p.MaxBatchBytes }),
	},
	{
		maxDecompressed, maxDecompressed, "The largest record, decompressed. It cannot be less than the limit on a whole batch, which is the default.",
		between(Int, 1, maxDecompressedLimit), effect{get: getMaxDecompressed},
	},
	{
		"compression.type", "compression.type", "The codec that batches are stored with, or producer to keep theirs.",
		oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), effect{getCompression, setCompression},
	},
	{"compression.gzip.level", "compression.gzip.level", "No effect: each codec has one level.", gzipLevel, none("-1")},
	{"compression.lz4.level", "compression.lz4.level", "No effect: each codec has one level.", between(Int, 1, 17), none("9")},
	{"compression.zstd.level", "compression.zstd.level", "No effect: each codec has one level.", between(Int, -1<<17, 22), none("3")},
	{
		"message.timestamp.type", "log.message.timestamp.type", "Whether a record keeps its producer's timestamp, or gets the time of its append.",
		oneOf("CreateTime", "LogAppendTime"), effect{getTimestampType, setTimestampType},
	},
	{
		"message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", "How far in the past a producer's timestamp may lie.",
		longFrom(0), millis(tolerance, func(p *profile) *time.Duration { return &p.MaxTimestampAge }),
	},
	{
		"message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", "How far in the future a producer's timestamp may lie.",
		longFrom(0), millis(tolerance, func(p *profile) *time.Duration { return &p.MaxTimestampLead }),
	},
	{
		"flush.messages", "log.flush.interval.messages", "Any count but the largest has every append synced before it is acknowledged.",
		longFrom(1), effect{getFlushMessages, setFlushMessages},
	},
	{
		"flush.ms", "log.flush.interval.ms", "The longest that an append waits for a sync, unless the broker syncs sooner.",
		longFrom(0), effect{getFlushMillis, setFlushMillis},
	},

	// Retention and compaction.
	{
		CleanupPolicy, "log.cleanup.policy", "delete applies retention, and compact keeps the latest record of each key. An empty list keeps everything.",
		policies, effect{getCleanupPolicy, setCleanupPolicy},
	},
	{
		"retention.ms", "log.retention.ms", "A segment is deleted once its newest record is older than this. -1 is no limit.",
		longFrom(-1), millis(retention, func(p *profile) *time.Duration { return &p.Retention.Age }),
	},
	{
		"retention.bytes", "log.retention.bytes", "A partition's oldest segment is deleted if this much is left without it. -1 is no limit.",
		longFrom(math.MinInt64), number(1, retention, func(p *profile) *int64 { return &p.Retention.Bytes }),
	},
	{
		"delete.retention.ms", "log.cleaner.delete.retention.ms", "How long a tombstone stays after its first compaction.",
		longFrom(0), millis(keepNone, func(p *profile) *time.Duration { return &p.Compaction.TombstoneAge }),
	},
	{
		"min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", "Compaction spares segments with a record newer than this.",
		longFrom(0), millis(nil, func(p *profile) *time.Duration { return &p.Compaction.MinLag }),
	},
	{
		"max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", "The longest that a record waits for compaction.",
		longFrom(1), millis(unlimited, func(p *profile) *time.Duration { return &p.Compaction.MaxLag }),
	},
	{
		"min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", "The share of uncompacted bytes at which a log is compacted.",
		ratio, effect{getDirtyRatio, setDirtyRatio},
	},

	// Tiering.
	{tiered, "", "Whether sealed segments are copied to the broker's object store. It cannot be turned off again.", boolean, effect{getTiered, setTiered}},
	{
		"local.retention.ms", "log.local.retention.ms", "As retention.ms, for the local segments that have been copied. -2 leaves them to retention.ms.",
		longFrom(asRetention), millis(localRetention, func(p *profile) *time.Duration { return &p.Tier.Local.Age }),
	},
	{
		"local.retention.bytes", "log.local.retention.bytes", "As retention.bytes, for the local segments that have been copied. -2 leaves them to retention.bytes.",
		longFrom(asRetention), number(1, localRetention, func(p *profile) *int64 { return &p.Tier.Local.Bytes }),
	},
	{copyDisabled, "", "It cannot be true for a tiered topic, whose logs go on copying.", boolean, none("false")},
	{"remote.log.delete.on.disable", "", "No effect: tiering cannot be turned off.", boolean, none("false")},
	{"remote.copy.lag.ms", "log.remote.copy.lag.ms", "No effect: a segment is copied once it is sealed.", longFrom(-1), none("0")},
	{"remote.copy.lag.bytes", "log.remote.copy.lag.bytes", "No effect: a segment is copied once it is sealed.", longFrom(-1), none("-1")},

	// These are for whoever replicates the logs, and not for a log.
	{
		MinInSync, MinInSync, "How many replicas must be in sync for acks=all. More than a partition has counts as all of them.",
		intFrom(1), none("1"),
	},
	{
		UncleanElection, UncleanElection, "Whether a replica that is not in sync may lead when no other can.",
		boolean, none("false"),
	},
	{"leader.replication.throttled.replicas", "", "No effect: there are no quotas.", replicas, none("")},
	{"follower.replication.throttled.replicas", "", "No effect: there are no quotas.", replicas, none("")},
	{"errors.deadletterqueue.group.enable", "", "No effect: there are no share groups.", boolean, none("false")},
}

// The settings that a cluster goes by, and no log.
const (
	MinInSync       = "min.insync.replicas"
	UncleanElection = "unclean.leader.election.enable"
)
