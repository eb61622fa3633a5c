package wire

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// versions ends each range before a feature that the broker lacks, so that a
// client knows not to count on it.
var versions = map[kmsg.Key]struct{ oldest, newest int16 }{
	// Produce below 3 is only answered with an error, but librdkafka does not
	// compress unless it is listed.
	kmsg.Produce:              {0, 13},
	kmsg.Fetch:                {4, 18},
	kmsg.ListOffsets:          {1, 11},
	kmsg.OffsetForLeaderEpoch: {0, 4},
	kmsg.DeleteRecords:        {0, 2},
	kmsg.DescribeProducers:    {0, 0},
	kmsg.DescribeLogDirs:      {0, 3},

	kmsg.SASLHandshake:    {0, 1},
	kmsg.SASLAuthenticate: {0, 2},

	kmsg.ApiVersions:             {0, 4},
	kmsg.Metadata:                {0, 13},
	kmsg.DescribeCluster:         {0, 2},
	kmsg.FindCoordinator:         {0, 6},
	kmsg.CreateTopics:            {0, 7},
	kmsg.DeleteTopics:            {0, 6},
	kmsg.CreatePartitions:        {0, 3},
	kmsg.DescribeConfigs:         {0, 4},
	kmsg.AlterConfigs:            {0, 2},
	kmsg.IncrementalAlterConfigs: {0, 1},

	kmsg.ElectLeaders:               {0, 2},
	kmsg.AlterPartitionAssignments:  {0, 1},
	kmsg.ListPartitionReassignments: {0, 0},
	kmsg.AlterReplicaLogDirs:        {1, 2},
	kmsg.UnregisterBroker:           {0, 0},

	// InitProducerId 6 brings two-phase commit (KIP-939), and TxnOffsetCommit 6 topic ids.
	kmsg.InitProducerID:       {0, 5},
	kmsg.AddPartitionsToTxn:   {0, 5},
	kmsg.AddOffsetsToTxn:      {0, 4},
	kmsg.EndTxn:               {0, 5},
	kmsg.TxnOffsetCommit:      {0, 5},
	kmsg.ListTransactions:     {0, 2},
	kmsg.DescribeTransactions: {0, 0},

	kmsg.JoinGroup:      {0, 9},
	kmsg.SyncGroup:      {0, 5},
	kmsg.Heartbeat:      {0, 4},
	kmsg.LeaveGroup:     {0, 5},
	kmsg.ListGroups:     {0, 5},
	kmsg.DescribeGroups: {0, 6},
	kmsg.DeleteGroups:   {0, 3},
	kmsg.OffsetDelete:   {0, 0},
	// Later versions name topics by id, for the newer group protocol (KIP-848).
	kmsg.OffsetCommit: {2, 9},
	kmsg.OffsetFetch:  {1, 9},
}

// Supports reports whether the broker understands a version of a request.
func Supports(key kmsg.Key, version int16) bool {
	v, ok := versions[key]
	return ok && v.oldest <= version && version <= v.newest
}

// Versions lists what the broker understands, as ApiVersions does.
func Versions() (listed []kmsg.ApiVersionsResponseApiKey) {
	for _, key := range slices.Sorted(maps.Keys(versions)) {
		v := versions[key]
		listed = append(listed, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: v.oldest, MaxVersion: v.newest})
	}
	return listed
}
