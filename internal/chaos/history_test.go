package chaos

import (
	"fmt"
	"sync"
)

// A place is a partition.
type place struct {
	topic     string
	partition int32
}

func (p place) String() string { return fmt.Sprint(p.topic, "-", p.partition) }

// An entry is a record as a client has sent or seen it. No two sends have the same value.
type entry struct {
	place
	offset int64
	value  string
}

const noOffset = -1

func (e entry) String() string { return fmt.Sprintf("%s at %v@%d", e.value, e.place, e.offset) }

// An outcome is what a client knows of something that it has asked for.
type outcome int

const (
	unknown outcome = iota
	done
	failed
)

// A send has noOffset unless it was acknowledged. In a transaction, the outcome is the transaction's.
type send struct {
	entry
	producer, transaction string
	outcome               outcome
	// source is the value of which this is a copy, if it is one.
	source string
}

// A poll is a record that a consumer was given. Within a session it neither seeks nor changes its
// partitions. Only topics with no transactions are read uncommitted.
type poll struct {
	entry
	session, transaction, group string
}

// A commit is one of a group's offset, by its only client. Just before, that has fetched the
// offset from the same coordinator.
type commit struct {
	fetched, offset int64
	outcome         outcome
}

// A history is what the clients were told. Each client's part is in the order of its calls.
type history struct {
	mu      sync.Mutex // is for while the clients run
	sends   []*send
	polls   []poll
	commits []commit
	// final has what each partition holds in the end, read committed.
	final map[place][]entry
	// copies has, for a topic that is copied once and in order, the one that it is copied to.
	copies map[string]string
	// subscriptions has the topics of which each group must have seen everything.
	subscriptions map[string][]string
	// alarms are what the client library has itself noticed.
	alarms []string
}

func (h *history) change(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}
