// Package operate is what "strake cluster" and a node say to each other where Kafka's protocol has
// no words. It travels on Kafka's port as the configs of a kind of resource that Kafka lacks, so a
// user's rights hold for it as for any config.
package operate

import (
	"encoding/json"
	"fmt"

	"github.com/strake/strake/log"
)

// Resource is the type of that resource in DescribeConfigs and IncrementalAlterConfigs.
const Resource = 100

// A resource with one of these names has one config, whose value [Decode] reads.
const (
	// StatusName has a [Status].
	StatusName = "status"
	// PlanPrefix and a node's id has the [Moves] that draining the node would start.
	PlanPrefix = "drain/"
)

// A resource that is named by a node's id takes these configs. Only Cordoned can be set to false.
const (
	Cordoned = "cordoned"
	Drained  = "drained"
	Voter    = "voter"
)

// Coordinator is the topic name that stands for the logs of the groups and the transactions.
const Coordinator = "(coordinator)"

// None is the id of no node.
const None = -1

// A Status is a cluster as one of its nodes sees it.
type Status struct {
	ClusterID string `json:"cluster_id"`
	// AnsweredBy is that node. Alone says that it is in no cluster.
	AnsweredBy int32 `json:"answered_by"`
	Alone      bool  `json:"alone"`
	// Quorum says that a majority of the voters has confirmed the rest, which may otherwise be old.
	Quorum      bool   `json:"quorum"`
	Controller  int32  `json:"controller"`
	Coordinator int32  `json:"coordinator"`
	Nodes       []Node `json:"nodes"`
	// DefaultFactor is the number of replicas of a topic that names none.
	DefaultFactor int `json:"default_replication_factor"`
	// Partitions counts the coordinator's logs as one. Troubled has those that have no leader,
	// are short of replicas in sync, or are moving.
	Partitions int         `json:"partitions"`
	Troubled   []Partition `json:"troubled"`
}

// A Node is a member, or one that has been removed and still has replicas.
type Node struct {
	ID int32 `json:"id"`
	// Address is for clients, and ClusterAddress for other nodes.
	Address        string `json:"address"`
	ClusterAddress string `json:"cluster_address"`
	Rack           string `json:"rack"`
	State          State  `json:"state"`
	Voter          bool   `json:"voter"`
	Cordoned       bool   `json:"cordoned"`
	Replicas       int    `json:"replicas"`
	Leaders        int    `json:"leaders"`
	// Stored counts the replicas that have a directory on its disk. It is nil unless the node is up.
	Stored *int `json:"stored"`
}

// A State says whether a node serves.
type State string

// The states.
const (
	Up   State = "up"
	Down State = "down"
	// Unreachable counts as up, but has not answered the node that was asked.
	Unreachable State = "unreachable"
	// Absent is one of the first voters that has never started.
	Absent  State = "absent"
	Removed State = "removed"
)

// A Partition has [None] for a leader if it has none.
type Partition struct {
	Topic    string  `json:"topic"`
	Index    int32   `json:"partition"`
	Leader   int32   `json:"leader"`
	Replicas []int32 `json:"replicas"`
	InSync   []int32 `json:"in_sync"`
	// Safe are known to have every committed record.
	Safe      []int32 `json:"safe"`
	MinInSync int     `json:"min_in_sync"`
	MovingTo  []int32 `json:"moving_to,omitempty"`
	// With no leader, Candidate is the replica that an unclean election would choose, if any can
	// serve, and LogEnds has the end offset on each node that could tell.
	Candidate *int32          `json:"candidate,omitempty"`
	LogEnds   map[int32]int64 `json:"log_ends,omitempty"`
}

// Moves are reassignments.
type Moves []Move

// A Move gives a partition other replicas.
type Move struct {
	Topic    string
	Index    int32
	From, To []int32
}

// Name returns what a partition is called in a message.
func Name(topic string, index int32) string {
	if topic == Coordinator {
		return Coordinator
	}
	return fmt.Sprint(topic, "-", index)
}

const version = 1

type versioned[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// Encode returns a config's value.
func Encode[T Status | Moves](value T) (string, error) {
	text, err := json.Marshal(versioned[T]{version, value})
	return string(text), err
}

// Decode is the inverse of [Encode]. What a later release wrote is [log.ErrNewerFormat].
func Decode[T Status | Moves](text string) (value T, err error) {
	var sent versioned[json.RawMessage]
	if err := json.Unmarshal([]byte(text), &sent); err != nil {
		return value, err
	}
	if sent.Version > version {
		return value, fmt.Errorf("%w: the node's answer has version %d", log.ErrNewerFormat, sent.Version)
	}
	err = json.Unmarshal(sent.Value, &value)
	return value, err
}
