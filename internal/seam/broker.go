package seam

// A Topic is one that a broker's catalog has.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
	Replicas   [][]int32
	Settings   map[string]string
}

// StoredBroker returns the broker's id in a catalog's *log.Log, if that can be read. Package broker
// sets it.
var StoredBroker func(log any) (id int32, found bool)

// StoredTopics returns the topics in a catalog's *log.Log, which may be read-only. Package broker
// sets it.
var StoredTopics func(log any) ([]Topic, error)

// A Position is an offset that a group has committed.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64
}

// A Group is what a coordinator has stored about one.
type Group struct {
	Positions  []Position
	Subscribed []string
}

// StoredGroups returns the groups in a coordinator's *log.Log, which may be read-only, by name.
// Package broker/offsets sets it.
var StoredGroups func(log any) (map[string]Group, error)
