package broker

import (
	"errors"

	"github.com/strake/strake/broker/internal/table"
)

// The catalog's errors. Where Kafka has a code for one, that is given.
var (
	// ErrClosed means that the catalog has been closed.
	ErrClosed = errors.New("catalog is closed")
	// ErrUnknownTopic is UNKNOWN_TOPIC_OR_PARTITION, or UNKNOWN_TOPIC_ID.
	ErrUnknownTopic = errors.New("unknown topic")
	// ErrUnknownPartition is UNKNOWN_TOPIC_OR_PARTITION.
	ErrUnknownPartition = errors.New("unknown partition")
	// ErrNotHosted is NOT_LEADER_OR_FOLLOWER: other brokers have the replicas.
	ErrNotHosted = errors.New("no replica on this broker")
	// ErrOffline is KAFKA_STORAGE_ERROR: the replica, or the catalog's own log, did
	// not open. It comes with the reason.
	ErrOffline = table.ErrOffline
	// ErrTopicExists is TOPIC_ALREADY_EXISTS.
	ErrTopicExists = errors.New("topic already exists")
	// ErrDirectoryTaken is KAFKA_STORAGE_ERROR: a new partition's directory is
	// already there, and the catalog did not make it. From [Open] it means that the
	// data directory is Kafka's, or a partition's.
	ErrDirectoryTaken = errors.New("directory is taken")
	// ErrControlled means that the topics are decided elsewhere. See [Options.Controlled].
	ErrControlled = errors.New("the data directory belongs to a cluster")
	// ErrInvalidTopicName is INVALID_TOPIC_EXCEPTION.
	ErrInvalidTopicName = errors.New("invalid topic name")
	// ErrInvalidPartitions is INVALID_PARTITIONS.
	ErrInvalidPartitions = errors.New("invalid number of partitions")
	// ErrPartitionLimit is POLICY_VIOLATION. See [Options.MaxPartitions].
	ErrPartitionLimit = errors.New("too many partitions")
	// ErrInvalidReplicationFactor is INVALID_REPLICATION_FACTOR. It may come with
	// an error of package placement.
	ErrInvalidReplicationFactor = errors.New("invalid replication factor")
	// ErrInvalidAssignment is INVALID_REPLICA_ASSIGNMENT.
	ErrInvalidAssignment = errors.New("invalid replica assignment")
	// ErrInvalidSetting is INVALID_CONFIG.
	ErrInvalidSetting = errors.New("invalid topic setting")
)
