package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/strake/strake/broker/internal/topicid"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// A Catalog is the topics of a data directory, with the logs of the replicas
// that this broker hosts. It is safe for concurrent use. A change is atomic and
// durable, and lookups do not wait for one.
type Catalog struct {
	dir     string
	opts    Options
	cluster ID
	room    roomProbe
	home    logHome

	// changing is held throughout a change. Its holder reads what mu guards
	// without mu, since nobody else writes it.
	changing sync.Mutex
	store    *store
	// spellings has each topic's name under its metricName, to find names that clash.
	spellings map[string]string

	mu         sync.RWMutex
	closed     bool
	byName     map[string]*entry
	byID       map[ID]*entry
	partitions int
}

// Open opens the catalog in dir, creating it if need be, and finishes or undoes
// the change that a crash interrupted. A second Open gets [log.ErrLocked], and
// options that are out of range [log.ErrInvalidOptions].
//
// A partition's directory, and any in or below Kafka's data directory, gets
// [ErrDirectoryTaken] and is left as it is, unless a catalog has topics there.
//
// A replica that is damaged or missing does not stop the others. It is logged,
// and is [ErrOffline] until [Catalog.Reopen] or another Open succeeds with it.
// Damage to a volume's journal does: it is a [*log.CorruptionError], for
// [log.RepairVolume].
func Open(dir string, opts Options) (*Catalog, error) {
	opts, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	c := &Catalog{opts: opts, spellings: make(map[string]string), byName: make(map[string]*entry), byID: make(map[ID]*entry)}
	c.dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	isOwn, err := c.checkDataDir()
	if err != nil {
		return nil, err
	}
	if err := c.home.start(c.dir, &opts, isOwn && opts.Volume != nil); err != nil {
		return nil, fmt.Errorf("open the volume: %w", err)
	}
	c.room.dir = vfs.At(filepath.Join(c.dir, layout.InternalDir))
	c.store, err = openStore(&c.home, opts.Log)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the catalog: %w", err), c.home.close())
	}
	if err := c.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("open the catalog: %w", err), c.Close())
	}
	return c, nil
}

func (c *Catalog) load() error {
	deleted, err := c.store.readTombstones()
	if err != nil {
		return err
	}
	for name, r := range c.store.Rows() {
		switch {
		case r.topic == nil:
		case deleted[r.topic.ID]:
			c.store.putLater(name, c.deletedRow(*r.topic))
		default:
			c.publish(name, &entry{*r.topic, notHosted(len(r.topic.Replicas))})
		}
	}
	self := c.store.get(identityRow).identity
	if self == nil {
		self = &identity{Cluster: topicid.New(), Broker: c.opts.Self.ID}
		if err := c.store.put(identityRow, row{identity: self}); err != nil {
			return err
		}
	}
	if c.opts.UseStoredID {
		c.opts.setID(self.Broker)
	}
	if self.Broker != c.opts.Self.ID {
		return fmt.Errorf("%w: %s belongs to broker %d, not %d", log.ErrInvalidOptions, c.dir, self.Broker, c.opts.Self.ID)
	}
	if err := c.settleControl(*self); err != nil {
		return err
	}
	c.cluster = self.Cluster
	// The leftovers are removed first, since the logs may need their room.
	for _, name := range c.store.withLeftovers() {
		c.sweepOrWarn(context.Background(), name)
	}
	c.openReplicas(nil)
	c.warnOfStores()
	return nil
}

// Close waits for a change that is under way, and closes every log. A later call
// does nothing. Other methods then fail with [ErrClosed], or find no topics.
func (c *Catalog) Close() error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.closed {
		return nil
	}
	entries := c.entries()
	c.mu.Lock()
	c.closed = true
	c.byName = nil
	c.byID = nil
	c.mu.Unlock()
	if c.home.volume != nil {
		return errors.Join(c.store.Close(), c.home.close())
	}
	var failures []error
	for _, e := range entries {
		failures = append(failures, c.closeReplicas(e.local))
	}
	return errors.Join(append(failures, c.store.Close())...)
}

// Dir returns the absolute path of the data directory.
func (c *Catalog) Dir() string { return c.dir }

// InternalDir returns a place for a log that the broker keeps for itself, where
// no topic can clash with it and no tool takes it for a partition. The caller
// opens and closes that log. The name is one element of a path, and not "catalog".
//
// A log that [log.Open] makes there is alone, whether or not the catalog has a volume.
func (c *Catalog) InternalDir(name string) string {
	return filepath.Join(c.dir, layout.InternalDir, name)
}

// ClusterID returns the id that the catalog drew when it was created.
func (c *Catalog) ClusterID() string { return c.cluster.String() }

// Options returns the options in force, with their defaults filled in.
func (c *Catalog) Options() Options { return c.opts }

// Topic returns the topic of that name.
func (c *Catalog) Topic(name string) (Topic, error) {
	e, err := c.find(name)
	if err != nil {
		return Topic{}, err
	}
	return e.clone(), nil
}

// TopicName returns the name of the topic with that id.
func (c *Catalog) TopicName(id ID) (string, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.closed {
		return "", ErrClosed
	}
	if e := c.byID[id]; e != nil {
		return e.Name, nil
	}
	return "", fmt.Errorf("%w with id %s", ErrUnknownTopic, id)
}

// Topics returns every topic, in the order of their names.
func (c *Catalog) Topics() []Topic {
	entries := c.entries()
	topics := make([]Topic, len(entries))
	for i, e := range entries {
		topics[i] = e.clone()
	}
	return topics
}

// Log returns this broker's replica of a partition. The caller must not close it:
// the catalog does, at [Catalog.Close], at [Catalog.Delete], or at [Catalog.Reopen]
// once it has failed, and its methods then return [log.ErrClosed].
func (c *Catalog) Log(topic string, partition int32) (*log.Log, error) {
	e, err := c.findPartition(topic, partition)
	if err != nil {
		return nil, err
	}
	r := e.local[partition]
	if r.err != nil {
		return nil, fmt.Errorf("%s: %w", TopicPartition{topic, partition}, r.err)
	}
	return r.log, nil
}

// A TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns the name of the partition's directory.
func (tp TopicPartition) String() string { return fmt.Sprintf("%s-%d", tp.Topic, tp.Partition) }

// Logs yields the logs that were open when the loop began, by topic and
// partition. The loop's body may change the catalog.
func (c *Catalog) Logs() iter.Seq2[TopicPartition, *log.Log] {
	return func(yield func(TopicPartition, *log.Log) bool) {
		for _, e := range c.entries() {
			for p, r := range e.local {
				if r.log != nil && !yield(TopicPartition{e.Name, int32(p)}, r.log) {
					return
				}
			}
		}
	}
}

func (c *Catalog) find(name string) (*entry, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.closed {
		return nil, ErrClosed
	}
	if e := c.byName[name]; e != nil {
		return e, nil
	}
	return nil, fmt.Errorf("%w %.*q", ErrUnknownTopic, maxNameLength, name)
}

// findPartition returns a topic's entry if it has the partition.
func (c *Catalog) findPartition(topic string, partition int32) (*entry, error) {
	e, err := c.find(topic)
	if err != nil {
		return nil, err
	}
	if partition < 0 || int(partition) >= len(e.local) {
		return nil, fmt.Errorf("%w %d: topic %q has %d", ErrUnknownPartition, partition, topic, len(e.local))
	}
	return e, nil
}

func (c *Catalog) entries() []*entry {
	c.mu.RLock()
	entries := slices.Collect(maps.Values(c.byName))
	c.mu.RUnlock()
	slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}

// publish shows readers a topic's new entry, or with nil that it is gone.
func (c *Catalog) publish(name string, e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.byName[name]; old != nil {
		delete(c.byName, name)
		delete(c.byID, old.ID)
		delete(c.spellings, metricName(name))
		c.partitions -= len(old.Replicas)
	}
	if e != nil {
		c.byName[name] = e
		c.byID[e.ID] = e
		c.spellings[metricName(name)] = name
		c.partitions += len(e.Replicas)
	}
}
