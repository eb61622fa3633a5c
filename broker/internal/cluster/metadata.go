package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/reserved"
	"github.com/strake/strake/log"
)

const (
	// autoCreateTimeout is for all the topics of a request. Its client asks again for the rest.
	autoCreateTimeout = 3 * time.Second
	segmentsTimeout   = 5 * time.Second
)

// Metadata is [broker.Catalog.Metadata] for the cluster. The logs in a detailed one are the leaders'.
func (m *Member) Metadata(ctx context.Context, req broker.MetadataRequest) (broker.Metadata, error) {
	if !m.isReady() {
		return broker.Metadata{}, errors.New("the node has yet to register with its cluster")
	}
	refusals := m.autoCreate(ctx, req)
	image := m.Image()
	names := req.Topics
	if names == nil {
		names = slices.DeleteFunc(slices.Sorted(maps.Keys(image.Topics)), func(name string) bool { return name == control.Coordinator })
	}
	found := broker.Metadata{Brokers: liveBrokers(image)}
	seen := map[string]bool{}
	for _, name := range names {
		if !seen[name] {
			seen[name] = true
			found.Topics = append(found.Topics, describeTopic(image, name, refusals[name]))
		}
	}
	if req.Detailed {
		m.addLogs(ctx, found.Topics, req.Segments)
	}
	return found, ctx.Err()
}

// autoCreate returns why topics could not be created.
func (m *Member) autoCreate(ctx context.Context, req broker.MetadataRequest) (refusals map[string]error) {
	if req.NoAutoCreate || m.catalog.Options().NoAutoCreate {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, autoCreateTimeout)
	defer cancel()
	refusals = map[string]error{}
	for _, name := range req.Topics {
		if topic(m.Image(), name) != nil || refusals[name] != nil || broker.CheckTopicName(name) != nil || reserved.Topic(name) {
			continue
		}
		_, err := m.Create(ctx, broker.NewTopic{Name: name})
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("the topic is not yet created: %w", kerr.LeaderNotAvailable)
		}
		refusals[name] = err
	}
	return refusals
}

func liveBrokers(image *control.Image) (brokers []broker.Node) {
	for _, n := range image.Members() {
		if n.Up {
			brokers = append(brokers, n.Broker())
		}
	}
	return brokers
}

func describeTopic(image *control.Image, name string, refusal error) broker.TopicMetadata {
	t, err := findTopic(image, name)
	if err != nil {
		for _, better := range []error{refusal, broker.CheckTopicName(name)} {
			if better != nil {
				err = better
			}
		}
		return broker.TopicMetadata{Name: name, Err: err}
	}
	described := broker.TopicMetadata{Name: name, ID: t.ID, Partitions: make([]broker.PartitionMetadata, len(t.Partitions))}
	for i, p := range t.Partitions {
		d := &described.Partitions[i]
		*d = broker.PartitionMetadata{ID: int32(i), LeaderEpoch: p.Epoch, Replicas: nodes(image, &p, p.Replicas), InSync: nodes(image, &p, p.InSync)}
		if image.IsUp(p.Leader) {
			d.Leader = new(image.Nodes[p.Leader].Broker())
		}
	}
	return described
}

// nodes gives only its id to one that is down, as a catalog does, or that cannot open its replica.
func nodes(image *control.Image, p *control.Partition, ids []int32) []broker.Node {
	found := make([]broker.Node, len(ids))
	for i, id := range ids {
		found[i].ID = id
		if image.CanServe(p, id) {
			found[i] = image.Nodes[id].Broker()
		}
	}
	return found
}

const segmentsCall = link.Method[segmentsRequest, []describedLog]("segments")

type segmentsRequest struct {
	Partitions []broker.TopicPartition
	Filter     log.MetadataFilter
}

type describedLog struct {
	Log   *log.Metadata `json:",omitempty"`
	Error string        `json:",omitempty"`
}

// addLogs asks each leader once.
func (m *Member) addLogs(ctx context.Context, topics []broker.TopicMetadata, filter log.MetadataFilter) {
	asked := map[int32][]broker.TopicPartition{}
	places := map[int32][]*broker.PartitionMetadata{}
	for _, t := range topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if p.Leader == nil {
				p.Err = fmt.Errorf("%w: the partition has no leader", broker.ErrOffline)
				continue
			}
			asked[p.Leader.ID] = append(asked[p.Leader.ID], broker.TopicPartition{Topic: t.Name, Partition: p.ID})
			places[p.Leader.ID] = append(places[p.Leader.ID], p)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, segmentsTimeout)
	defer cancel()
	var leaders sync.WaitGroup
	for leader, partitions := range asked {
		leaders.Go(func() {
			logs, err := segmentsCall.Call(ctx, m.link, leader, segmentsRequest{partitions, filter})
			for i, p := range places[leader] {
				switch {
				case err != nil:
					p.Err = fmt.Errorf("%w: its leader has not described it: %v", broker.ErrOffline, err) //nolint:errorlint // The call's own code is not the partition's.
				case len(logs) != len(partitions):
					p.Err = fmt.Errorf("%w: its leader has described other partitions", broker.ErrOffline)
				case logs[i].Log == nil:
					p.Err = fmt.Errorf("%w: its leader says: %s", broker.ErrOffline, logs[i].Error)
				default:
					p.Log = logs[i].Log
				}
			}
		})
	}
	leaders.Wait()
}

func (m *Member) describeLogs(ctx context.Context, _ link.Identity, req segmentsRequest) ([]describedLog, error) {
	logs := make([]describedLog, len(req.Partitions))
	for i, tp := range req.Partitions {
		var described log.Metadata
		l, err := m.catalog.Log(tp.Topic, tp.Partition)
		if err == nil {
			described, err = l.Metadata(ctx, req.Filter)
		}
		if err != nil {
			logs[i].Error = err.Error()
		} else {
			logs[i].Log = &described
		}
	}
	return logs, nil
}

// A catalogView is the cluster as a catalog asks about it.
type catalogView struct{ member *Member }

// Brokers has this node even while it is down, so that it can validate a request.
func (v catalogView) Brokers() []broker.Node {
	image, self := v.member.Image(), v.member.self
	if image.IsUp(self.ID) {
		return liveBrokers(image)
	}
	return append(liveBrokers(image), self)
}

func (v catalogView) Leadership(name string, index int32, _ []int32) broker.Leadership {
	_, p, err := Partition(v.member.Image(), name, index)
	if err != nil {
		return broker.Leadership{Leader: broker.NoLeader}
	}
	return broker.Leadership{Leader: p.Leader, InSync: p.InSync, Epoch: p.Epoch}
}
