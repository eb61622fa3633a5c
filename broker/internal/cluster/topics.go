package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/broker/internal/topicid"
	"github.com/strake/strake/broker/placement"
)

// defaultFactor is that of a cluster which has as many nodes.
const defaultFactor = 3

// Create is [broker.Catalog.Create] for the cluster.
func (m *Member) Create(ctx context.Context, spec broker.NewTopic) (created broker.Topic, err error) {
	id := broker.ID(topicid.New())
	_, err = m.change(ctx, func(image *control.Image) (*control.Command, error) {
		if t := topic(image, spec.Name); t != nil && t.ID == id {
			return nil, nil
		} else if t != nil {
			return nil, fmt.Errorf("%w: %q", broker.ErrTopicExists, spec.Name)
		}
		if created, err = m.planTopic(image, spec); err != nil || spec.ValidateOnly {
			return nil, err
		}
		if _, isReserved := image.Unforgotten[spec.Name]; isReserved {
			return nil, shortage{fmt.Errorf("the offsets in the deleted topic %q are not yet removed: %w", spec.Name, kerr.KafkaStorageError)}
		}
		created.ID = id
		return &control.Command{PutTopic: new(m.putTopic(created, created.Replicas))}, nil
	})
	if err != nil {
		return broker.Topic{}, err
	}
	return created, nil
}

// HasTopic asks the controller for the latest state, since a node that is cut off still has the
// topics that were deleted meanwhile.
func (m *Member) HasTopic(ctx context.Context, name string) (bool, error) {
	if err := m.CatchUp(ctx); err != nil {
		return false, err
	}
	return topic(m.Image(), name) != nil, nil
}

// topic returns nil for the coordinator too.
func topic(image *control.Image, name string) *control.Topic {
	if name == control.Coordinator {
		return nil
	}
	return image.Topics[name]
}

func findTopic(image *control.Image, name string) (*control.Topic, error) {
	if t := topic(image, name); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%w %.249q", broker.ErrUnknownTopic, name)
}

func (m *Member) planTopic(image *control.Image, spec broker.NewTopic) (broker.Topic, error) {
	count, factor := cmp.Or(spec.Partitions, m.catalog.Options().Partitions), cmp.Or(spec.ReplicationFactor, m.factor(image))
	if len(spec.Replicas) > 0 {
		count, factor = len(spec.Replicas), len(spec.Replicas[0])
	}
	if err := checkUntiered(spec.Settings); err != nil {
		return broker.Topic{}, err
	}
	if err := m.checkLimit(image, count); err != nil {
		return broker.Topic{}, err
	}
	if err := m.checkMirrored(image, spec.Name); err != nil {
		return broker.Topic{}, err
	}
	t, err := m.catalog.Create(broker.NewTopic{Name: spec.Name, Replicas: m.trialReplicas(count), Settings: spec.Settings, ValidateOnly: true})
	if err != nil {
		return broker.Topic{}, err
	}
	t.Replicas, err = m.place(image, nil, count, factor, spec.Replicas)
	return t, err
}

// trialReplicas lets the catalog judge all but the placement, for which it knows too little.
func (m *Member) trialReplicas(count int) placement.Assignment {
	return slices.Repeat(placement.Assignment{{m.self.ID}}, count)
}

// DefaultFactor returns the replication factor that a topic which names none would get now.
func (m *Member) DefaultFactor() int { return m.factor(m.Image()) }

// factor returns the replication factor of a topic that names none.
func (m *Member) factor(image *control.Image) int {
	return cmp.Or(m.defaultFactor, min(defaultFactor, max(len(image.Members()), len(m.Quorum().Voters()))))
}

func checkUntiered(settings map[string]string) error {
	if setting.AsksForTiering(settings) {
		return fmt.Errorf("%w: remote.storage.enable: a cluster does not tier yet", broker.ErrInvalidSetting)
	}
	return nil
}

func (m *Member) putTopic(t broker.Topic, added placement.Assignment) control.PutTopic {
	put := control.PutTopic{Name: t.Name, ID: t.ID, Settings: t.Settings, Added: added}
	for _, s := range m.catalog.Settings(t.Settings) {
		switch s.Name {
		case setting.MinInSync:
			put.Policy.MinInSync, _ = strconv.Atoi(s.Value) // The catalog has checked it.
		case setting.UncleanElection:
			put.Policy.UncleanElection = s.Value == "true"
		}
	}
	return put
}

// mayHost reports whether a node may be given replicas that nobody has asked it to have.
func (m *Member) mayHost(n *control.Node) bool { return !n.Cordoned && !m.shuns(n.Broker()) }

// shuns reports whether the embedder keeps new partitions off a node.
func (m *Member) shuns(n broker.Node) bool {
	mayHost := m.catalog.Options().MayHost
	return mayHost != nil && !mayHost(n)
}

// preferUp returns the nodes that are up, with as many others as a replication factor needs.
func preferUp(nodes []*control.Node, factor int) (chosen []*control.Node) {
	var down []*control.Node
	for _, n := range nodes {
		if n.Up {
			chosen = append(chosen, n)
		} else {
			down = append(down, n)
		}
	}
	lacking := max(factor-len(chosen), 0)
	return append(chosen, down[:min(lacking, len(down))]...)
}

func (m *Member) place(image *control.Image, existing placement.Assignment, count, factor int, explicit placement.Assignment) (placement.Assignment, error) {
	if len(explicit) > 0 {
		return explicit, checkAssignment(image, explicit, count, factor)
	}
	allowed := slices.DeleteFunc(image.Members(), func(n *control.Node) bool { return !m.mayHost(n) })
	allowed = preferUp(allowed, factor)
	req := placement.Request{Partitions: count, ReplicationFactor: factor, StartIndex: placement.RandomStart, Existing: existing}
	for _, n := range image.Members() {
		// The prefix makes one rack of the nodes that name none. A mixture would be refused, and
		// comes about whenever a running cluster is given racks.
		req.Brokers = append(req.Brokers, placement.Broker{ID: n.ID, Rack: "/" + n.Rack})
	}
	req.MayHost = func(b placement.Broker) bool { return slices.Contains(allowed, image.Nodes[b.ID]) }
	added, err := placement.Assign(req)
	if err == nil {
		return added, nil
	}
	err = fmt.Errorf("%w: %w", broker.ErrInvalidReplicationFactor, err)
	absent := slices.DeleteFunc(m.Quorum().Voters(), func(id int32) bool { return image.Nodes[id] != nil })
	if errors.Is(err, placement.ErrTooFewBrokers) && len(allowed)+len(absent) >= factor {
		return nil, shortage{fmt.Errorf("%w, since the voters %v have yet to start", err, absent)}
	}
	return nil, err
}

func checkAssignment(image *control.Image, a placement.Assignment, count, factor int) error {
	if len(a) != count {
		return fmt.Errorf("%w: it places %d partitions, not %d", broker.ErrInvalidAssignment, len(a), count)
	}
	for _, ids := range a {
		if err := image.CheckReplicas(ids, nil); err != nil {
			return err
		}
		if len(ids) != factor {
			return fmt.Errorf("%w: a partition has %d replicas, not %d", broker.ErrInvalidAssignment, len(ids), factor)
		}
	}
	return nil
}

// AddPartitions is [broker.Catalog.AddPartitions] for the cluster.
func (m *Member) AddPartitions(ctx context.Context, spec broker.NewPartitions) error {
	hasProposed := false
	_, err := m.change(ctx, func(image *control.Image) (*control.Command, error) {
		t, err := findTopic(image, spec.Topic)
		if err != nil || hasProposed && len(t.Partitions) == spec.Total {
			return nil, err
		}
		if spec.Total <= len(t.Partitions) {
			return nil, fmt.Errorf("%w: topic %q has %d, and %d is not more", broker.ErrInvalidPartitions, t.Name, len(t.Partitions), spec.Total)
		}
		if err := m.checkLimit(image, spec.Total-len(t.Partitions)); err != nil {
			return nil, err
		}
		old := t.ForCatalog()
		added, err := m.place(image, old.Replicas, spec.Total-len(old.Replicas), len(t.Partitions[0].Target()), spec.Replicas)
		if err != nil || spec.ValidateOnly {
			return nil, err
		}
		hasProposed = true
		return &control.Command{PutTopic: new(m.putTopic(old, added))}, nil
	})
	return err
}

func (m *Member) checkLimit(image *control.Image, more int) error {
	have := -1 // for the coordinator
	for _, other := range image.Topics {
		have += len(other.Partitions)
	}
	if limit := m.catalog.Options().MaxPartitions; more > limit-have {
		return fmt.Errorf("%w: the cluster has %d, and %d more would pass its limit of %d (MaxPartitions)", broker.ErrPartitionLimit, have, more, limit)
	}
	return nil
}

// Reconfigure is [broker.Catalog.Reconfigure] for the cluster. It asks for the change on the
// latest state, since that may depend on the settings that the topic has.
func (m *Member) Reconfigure(ctx context.Context, name string, change func() (broker.Reconfiguration, error)) error {
	_, err := m.change(ctx, func(image *control.Image) (*control.Command, error) {
		if _, err := findTopic(image, name); err != nil {
			return nil, err
		}
		if err := m.checkMirrored(image, name); err != nil {
			return nil, err
		}
		wanted, err := change()
		if err == nil {
			err = checkUntiered(wanted.Set)
		}
		if err != nil {
			return nil, err
		}
		trial := wanted
		trial.ValidateOnly = true
		t, err := m.catalog.Reconfigure(trial)
		if err != nil || wanted.ValidateOnly {
			return nil, err
		}
		return &control.Command{PutTopic: new(m.putTopic(t, nil))}, nil
	})
	return err
}

// checkMirrored makes sure that the catalog has a topic, or lacks it, as an image does. One whose disk
// has refused a change would otherwise be wrong about which topics exist, or plan on old settings and
// undo that change everywhere.
func (m *Member) checkMirrored(image *control.Image, name string) error {
	decided := topic(image, name)
	local, err := m.catalog.Topic(name)
	isStored := err == nil
	switch {
	case m.Image().Layout != image.Layout:
		return control.ErrOutdated
	case decided == nil && !isStored:
		return nil
	case decided != nil && isStored && local.ID == decided.ID && maps.Equal(local.Settings, decided.Settings):
		return nil
	}
	return fmt.Errorf("this node has yet to store the last change to %q: %w", name, kerr.KafkaStorageError)
}

// Delete deletes the topic with an id, or if that is zero with a name, and returns which it was.
func (m *Member) Delete(ctx context.Context, name string, id broker.ID) (deleted control.DeleteTopic, err error) {
	_, err = m.change(ctx, func(image *control.Image) (*control.Command, error) {
		if deleted.Name == "" {
			t, err := findByNameOrID(image, name, id)
			if err != nil {
				return nil, err
			}
			deleted = control.DeleteTopic{Name: t.Name, ID: t.ID}
		}
		return &control.Command{DeleteTopic: new(deleted)}, nil
	})
	return deleted, err
}

func findByNameOrID(image *control.Image, name string, id broker.ID) (*control.Topic, error) {
	if id == (broker.ID{}) {
		return findTopic(image, name)
	}
	for _, t := range image.Topics {
		if t.ID == id {
			return t, nil
		}
	}
	return nil, kerr.UnknownTopicID
}

// Partition returns a topic's partition, or why there is none.
func Partition(image *control.Image, name string, index int32) (control.PartitionID, *control.Partition, error) {
	t, err := findTopic(image, name)
	if err != nil {
		return control.PartitionID{}, nil, err
	}
	id := t.PartitionID(index)
	p := image.Partition(id)
	if p == nil {
		return id, nil, fmt.Errorf("%w %d: topic %q has %d", broker.ErrUnknownPartition, index, name, len(t.Partitions))
	}
	return id, p, nil
}
