package broker

import (
	"context"
	"errors"
	"slices"

	"github.com/strake/strake/log"
)

// A MetadataRequest asks who has the partitions of some topics.
type MetadataRequest struct {
	// Topics is nil for all of them. An empty list asks for the brokers alone.
	Topics []string
	// NoAutoCreate keeps this request from creating topics, whatever the [Options].
	NoAutoCreate bool
	// Detailed adds this broker's logs, with the segments that pass Segments.
	Detailed bool
	Segments log.MetadataFilter
}

// Metadata is the answer to a [MetadataRequest]. It is the caller's to keep.
type Metadata struct {
	// Brokers are those that are alive.
	Brokers []Node
	// Topics has each topic once, in the order of the request, or else by name.
	Topics []TopicMetadata
}

// TopicMetadata describes a topic, or says in Err why it cannot.
type TopicMetadata struct {
	Name       string
	ID         ID
	Partitions []PartitionMetadata
	Err        error
}

// PartitionMetadata describes a partition. Of a broker that is down it has only the id.
type PartitionMetadata struct {
	ID int32
	// Leader is nil if there is none, or if it is down.
	Leader           *Node
	LeaderEpoch      int32
	Replicas, InSync []Node
	// Log describes this broker's replica, if it has one and the request is detailed.
	Log *log.Metadata
	// Err says why this broker's replica is offline, or cannot be described.
	Err error
}

// Metadata describes topics, and creates those that are unknown unless the
// request or the [Options] forbid it. What is wrong with one topic is in its
// own Err. The call fails only if the catalog is closed or ctx is done.
func (c *Catalog) Metadata(ctx context.Context, req MetadataRequest) (Metadata, error) {
	live := c.liveBrokers()
	m := Metadata{Brokers: live.sorted()}
	if req.Topics == nil {
		for _, e := range c.entries() {
			m.Topics = append(m.Topics, c.describe(ctx, e, live, req))
		}
	}
	seen := make(map[string]bool)
	for _, name := range req.Topics {
		if ctx.Err() != nil {
			break
		}
		if seen[name] {
			continue
		}
		seen[name] = true
		e, err := c.findOrCreate(name, !req.NoAutoCreate && !c.opts.NoAutoCreate && !c.opts.Controlled)
		if err != nil {
			m.Topics = append(m.Topics, TopicMetadata{Name: name, Err: err})
		} else {
			m.Topics = append(m.Topics, c.describe(ctx, e, live, req))
		}
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.closed {
		return Metadata{}, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return Metadata{}, err
	}
	return m, nil
}

func (c *Catalog) findOrCreate(name string, create bool) (*entry, error) {
	if err := CheckTopicName(name); err != nil {
		return nil, err
	}
	e, err := c.find(name)
	if !create || !errors.Is(err, ErrUnknownTopic) {
		return e, err
	}
	if _, err := c.Create(NewTopic{Name: name}); err != nil && !errors.Is(err, ErrTopicExists) {
		return nil, err
	}
	return c.find(name)
}

func (c *Catalog) describe(ctx context.Context, e *entry, live roster, req MetadataRequest) TopicMetadata {
	t := TopicMetadata{Name: e.Name, ID: e.ID, Partitions: make([]PartitionMetadata, len(e.Replicas))}
	for i, ids := range e.Replicas {
		p, local := &t.Partitions[i], e.local[i]
		p.ID = int32(i)
		leadership := c.opts.Cluster.Leadership(e.Name, p.ID, ids)
		p.LeaderEpoch = leadership.Epoch
		p.Replicas = live.nodes(ids)
		p.InSync = live.nodes(leadership.InSync)
		if node, alive := live[leadership.Leader]; alive {
			p.Leader = new(node)
		}
		if errors.Is(local.err, ErrOffline) {
			p.Err = local.err
			p.withdraw(c.opts.Self.ID)
		}
		if req.Detailed && local.log != nil {
			described, err := local.log.Metadata(ctx, req.Segments)
			if err != nil {
				p.Err = err
			} else {
				p.Log = &described
			}
		}
	}
	return t
}

// withdraw makes a broker neither the leader nor in sync.
func (p *PartitionMetadata) withdraw(id int32) {
	if p.Leader != nil && p.Leader.ID == id {
		p.Leader = nil
	}
	p.InSync = slices.DeleteFunc(p.InSync, func(n Node) bool { return n.ID == id })
}
