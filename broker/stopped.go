package broker

import (
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

func init() {
	seam.StoredTopics = func(l any) ([]seam.Topic, error) { return storedTopics(l.(*log.Log)) }
	seam.StoredBroker = func(l any) (int32, bool) { return storedBroker(l.(*log.Log)) }
}

func storedBroker(l *log.Log) (id int32, found bool) {
	rows, err := table.Read(l, rowFormat{})
	if self := rows[identityRow].identity; err == nil && self != nil {
		return self.Broker, true
	}
	return 0, false
}

// storedTopics returns those that [Open] would find, and writes nothing.
func storedTopics(l *log.Log) ([]seam.Topic, error) {
	// The files come first, since a running catalog removes them once its log says the same.
	s := store{dir: vfs.At(l.Dir()).Parent()}
	deleted, err := s.readTombstones()
	if err != nil {
		return nil, err
	}
	rows, err := table.Read(l, rowFormat{})
	if err != nil {
		return nil, err
	}
	var topics []seam.Topic
	for _, r := range rows {
		if t := r.topic; t != nil && !deleted[t.ID] {
			topics = append(topics, seam.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Replicas)), Replicas: t.Replicas, Settings: t.Settings})
		}
	}
	return topics, nil
}
