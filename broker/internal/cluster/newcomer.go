package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

const tiered = "topic %q is tiered, and a cluster does not tier yet"

func (c Config) isFounder() bool { return len(c.Voters) == 1 }

// checkNewcomer returns the id of a directory that is no member's yet. It refuses one that the
// cluster could not take over, and only reads.
func (c Config) checkNewcomer(dir string, opts broker.Options) (self int32, err error) {
	self, topics, found := readCatalog(dir)
	switch {
	case !found:
		return opts.Self.ID, nil
	case !opts.UseStoredID && self != opts.Self.ID:
		return self, invalid("%s belongs to broker %d, not %d", dir, self, opts.Self.ID)
	}
	for _, t := range topics {
		if err := c.checkTopic(dir, self, t); err != nil {
			return self, err
		}
	}
	return self, nil
}

// readCatalog finds none if it fails, since opening the catalog then says why.
func readCatalog(dir string) (self int32, topics []seam.Topic, found bool) {
	l, err := log.Open(internalDir(dir).Join("catalog"), log.Options{ReadOnly: true})
	if err != nil {
		return 0, nil, false
	}
	defer l.Close()
	self, found = seam.StoredBroker(l)
	topics, err = seam.StoredTopics(l)
	return self, topics, found && err == nil
}

func (c Config) checkTopic(dir string, self int32, t seam.Topic) error {
	switch {
	case !c.isFounder():
		return invalid("%s has topics, and so can found a cluster only as its sole voter: give --voters %d@HOST:PORT, and have the others --join", dir, self)
	case slices.ContainsFunc(t.Replicas, func(ids []int32) bool { return !slices.Equal(ids, []int32{self}) }):
		return invalid("topic %q has replicas on other nodes, so %s cannot found a cluster", t.Name, dir)
	case setting.AsksForTiering(t.Settings):
		return invalid(tiered, t.Name)
	}
	return nil
}

// checkOpened repeats that under the directory's lock, and finds the logs that have a store though
// their topics ask for none.
func (m *Member) checkOpened() error {
	for _, t := range m.catalog.Topics() {
		stored := seam.Topic{Name: t.Name, Replicas: t.Replicas, Settings: t.Settings}
		if err := m.config.checkTopic(m.catalog.Dir(), m.catalog.Options().Self.ID, stored); err != nil {
			return err
		}
	}
	for tp, l := range m.catalog.Logs() {
		described, err := l.Metadata(m.ctx, log.MetadataFilter{Count: log.KeepNone})
		if err == nil && described.StoreURL != "" {
			return invalid(tiered, tp.Topic)
		}
	}
	return nil
}

// planUndo returns a function that removes the catalog which a start makes in a directory that has
// none. That would otherwise bind the directory to an id that was refused.
func planUndo(path string) func() error {
	dir := vfs.At(path)
	isMade := func(name string) bool { return name == layout.InternalDir || layout.IsVolumeFile(name) }
	before, err := dir.List()
	isNew := errors.Is(err, fs.ErrNotExist)
	if err != nil && !isNew || slices.ContainsFunc(before, isMade) {
		return func() error { return nil }
	}
	return func() error {
		names, err := dir.List()
		journal := slices.DeleteFunc(names, func(name string) bool { return !layout.IsVolumeFile(name) })
		err = errors.Join(err, internalDir(path).RemoveAll(), dir.Remove(journal...))
		if isNew {
			_ = dir.FS.Remove(path) // It stays if someone has put anything there.
		}
		if err != nil {
			return fmt.Errorf("remove the new catalog: %w", err)
		}
		return nil
	}
}
