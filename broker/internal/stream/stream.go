// Package stream carries batches from leaders to their followers.
//
// A follower has one connection to each node that leads any of its replicas. It sends a fetch for
// a replica whenever that has moved, and the leader answers each fetch once, when it has something
// to say. So a replica that is idle costs nothing, and a slow one holds up no other.
package stream

import (
	"context"
	"net"
	"sync"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

// A Key names a log throughout the cluster.
type Key struct {
	TopicID [16]byte
	Index   int32
}

// A Replica is one of this node's, in a role.
type Replica struct {
	Key       Key
	Log       *log.Log
	Partition *replica.Partition
	// Leader is the node that it follows. It is this one or [replica.None] if it follows none.
	Leader int32
}

// Config is what a hub needs.
type Config struct {
	Self int32
	Dial func(ctx context.Context, leader int32) (net.Conn, error)
	// IsUp reports whether the cluster counts a node as up. It must not lag behind the roles.
	IsUp func(node int32) bool
	// Trouble is told of each error of a replica's log. It must not block.
	Trouble func(Key, *log.Log, error)
}

// A Hub is one node's end of all its streams. It is safe for concurrent use.
type Hub struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.RWMutex // never held while a feed or a fetcher is called
	replicas map[Key]Replica
	fetchers map[int32]*fetcher // by leader
	feeds    map[int32]*feed    // by follower
}

// New returns a hub with no replica.
func New(config Config) *Hub {
	h := &Hub{Config: config, replicas: map[Key]Replica{}, fetchers: map[int32]*fetcher{}, feeds: map[int32]*feed{}}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	return h
}

// Close stops the fetching, and ends the connections that [Hub.Feed] serves.
func (h *Hub) Close() {
	h.cancel()
	h.running.Wait()
}

// Put adds a replica, or says that its role or its epoch has changed. Calls of Put and Remove for
// one key must not overlap.
func (h *Hub) Put(r Replica) { h.replace(r.Key, &r) }

// Remove takes a replica away.
func (h *Hub) Remove(key Key) { h.replace(key, nil) }

func (h *Hub) replace(key Key, r *Replica) {
	var interested []interface{ touch(Key) }
	h.mu.Lock()
	if old, had := h.replicas[key]; had && h.fetchers[old.Leader] != nil {
		interested = append(interested, h.fetchers[old.Leader])
	}
	delete(h.replicas, key)
	if r != nil {
		h.replicas[key] = *r
		if r.Leader != h.Self && r.Leader != replica.None {
			interested = append(interested, h.fetcherLocked(r.Leader))
		}
	}
	for _, f := range h.feeds {
		interested = append(interested, f)
	}
	h.mu.Unlock()
	for _, party := range interested {
		party.touch(key)
	}
}

func (h *Hub) fetcherLocked(leader int32) *fetcher {
	f := h.fetchers[leader]
	if f == nil {
		f = &fetcher{hub: h, leader: leader, due: newQueue()}
		h.fetchers[leader] = f
		h.running.Go(f.run)
	}
	return f
}

// ledBy returns a replica if it has that leader.
func (h *Hub) ledBy(key Key, leader int32) (Replica, bool) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	r, found := h.replicas[key]
	return r, found && r.Leader == leader
}

func (h *Hub) allLedBy(leader int32) (keys []Key) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for key, r := range h.replicas {
		if r.Leader == leader {
			keys = append(keys, key)
		}
	}
	return keys
}
