// Package lead describes a partition that this broker leads, as the requests that
// read or write one see it.
package lead

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

// NoEpoch stands where a client names no leader epoch, or a log knows none.
const NoEpoch = -1

// A Topic is how a request names one: by its id in newer versions, and else by its name.
type Topic struct {
	Name string
	ID   broker.ID
	ByID bool
}

// Named returns the topic of a request that has no topic ids.
func Named(name string) Topic { return Topic{Name: name} }

// A Leader is a partition that clients may read and write here. It is a look at one
// moment, so find it again for each use.
type Leader struct {
	broker.TopicPartition
	Log   *log.Log
	Epoch int32
	// Replica is how a cluster's node changes the log. It is the zero value on a node that is alone.
	Replica replica.Leader
	// Host is nil on a node that is alone.
	Host interface{ Trouble(*log.Log, error) }
}

// Report tells a cluster's node of an error, if any, that the log has returned. It may mean that
// another replica should lead.
func (l Leader) Report(err error) {
	if err != nil && l.Host != nil {
		l.Host.Trouble(l.Log, err)
	}
}

// IsReplicated reports whether the log is changed through Replica.
func (l Leader) IsReplicated() bool { return l.Replica != replica.Leader{} }

// A Finder returns a partition's leader, or why a client that believes in that leader epoch
// may not use it here. It must stop returning a log before the log is closed.
type Finder func(topic Topic, partition, believedEpoch int32) (Leader, error)

// CheckEpoch refuses a client that knows of a later leader, or has yet to learn of this one.
func (l Leader) CheckEpoch(believed int32) error {
	switch {
	case believed == NoEpoch || believed == l.Epoch:
		return nil
	case believed < l.Epoch:
		return kerr.FencedLeaderEpoch
	}
	return kerr.UnknownLeaderEpoch
}

// EndOfEpoch is [log.Log.EndOffsetForEpoch], which also knows the leader's own epoch while
// that has no records.
func (l Leader) EndOfEpoch(epoch int32) (found int32, end int64) {
	switch {
	case epoch == l.Epoch:
		return epoch, l.Log.Offsets().LogEnd
	case epoch > l.Epoch:
		return NoEpoch, -1
	}
	return l.Log.EndOffsetForEpoch(epoch)
}
