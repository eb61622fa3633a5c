package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/kafkastate"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

// A storedCluster is what some data directories know of their cluster.
type storedCluster struct {
	// copies has the directories of each partition that is there, by topic and number.
	copies map[string]map[int32][]string
	// topics is nil if the directories do not say which there are.
	topics map[string]kafkastate.TopicInfo
	groups map[string]kafkastate.Group
	// incomplete says that some groups, or some of their commits, could not be read. That
	// has been reported.
	incomplete bool
}

// readStoredCluster reads one data directory of Strake's, or any number of Kafka's.
func readStoredCluster(cmd *cobra.Command, dirs []string) (*storedCluster, error) {
	c := &storedCluster{copies: map[string]map[int32][]string{}, groups: map[string]kafkastate.Group{}}
	for _, dir := range dirs {
		if err := c.list(dir); err != nil {
			return nil, err
		}
	}
	own := slices.IndexFunc(dirs, isStrakeDir)
	switch {
	case own >= 0 && len(dirs) > 1:
		return nil, usagef("%s is Strake's data directory, which cannot be read together with another", dirs[own])
	case own >= 0:
		return c, c.readStrake(cmd, dirs[own])
	}
	if err := checkOneCluster(dirs); err != nil {
		return nil, err
	}
	c.readKafkaTopics(cmd)
	return c, c.readKafkaGroups(cmd)
}

func isStrakeDir(dir string) bool {
	return has(dir, layout.InternalDir) && !has(dir, layout.BrokerMetaFile)
}

func (c *storedCluster) list(dir string) error {
	if err := checkDir(dir); err != nil {
		return err
	}
	if _, err := os.ReadDir(dir); err != nil {
		return err
	}
	data, ok := listDataDir(dir)
	switch {
	case isLogDir(dir):
		return fmt.Errorf("%s is one log; name the broker's data directory, which has the topics too", dir)
	case !ok:
		return fmt.Errorf("%s is no broker's data directory", dir)
	}
	for _, p := range data.partitions {
		if c.copies[p.topic] == nil {
			c.copies[p.topic] = map[int32][]string{}
		}
		c.copies[p.topic][p.partition] = append(c.copies[p.topic][p.partition], p.path)
	}
	return nil
}

var clusterIDLine = regexp.MustCompile(`(?m)^cluster\.id *= *(\S+)`)

// checkOneCluster keeps one cluster's positions from being measured against another's logs.
func checkOneCluster(dirs []string) error {
	var firstDir, firstID string
	for _, dir := range dirs {
		properties, _ := os.ReadFile(filepath.Join(dir, layout.BrokerMetaFile)) // a copy may lack it
		found := clusterIDLine.FindSubmatch(properties)
		switch {
		case found == nil:
		case firstID == "":
			firstDir, firstID = dir, string(found[1])
		case firstID != string(found[1]):
			return fmt.Errorf("%s and %s are of different clusters", firstDir, dir)
		}
	}
	return nil
}

// readStrake reads the groups before the topics, so that beside a running broker a new
// topic does not seem deleted.
func (c *storedCluster) readStrake(cmd *cobra.Command, dir string) error {
	internal := filepath.Join(dir, layout.InternalDir)
	if isNodeDir(dir) && !has(internal, "offsets") {
		return fmt.Errorf("the node in %s has no replica of the groups' offsets; name the directory of one that has, or ask the running cluster", dir)
	}
	err := withLog(cmd, filepath.Join(internal, "offsets"), readOptions(true), func(l *log.Log) error {
		groups, err := seam.StoredGroups(l)
		for name, stored := range groups {
			g := kafkastate.Group{Offsets: map[kafkastate.Partition]kafkastate.Commit{}, Subscribed: stored.Subscribed}
			for _, p := range stored.Positions {
				g.Offsets[kafkastate.Partition{Topic: p.Topic, Index: p.Partition}] = kafkastate.Commit{Offset: p.Offset}
			}
			c.groups[name] = g
		}
		return err
	})
	if err != nil {
		return err
	}
	c.topics = map[string]kafkastate.TopicInfo{}
	return withLog(cmd, filepath.Join(internal, "catalog"), readOptions(true), func(l *log.Log) error {
		topics, err := seam.StoredTopics(l)
		for _, t := range topics {
			c.topics[t.Name] = kafkastate.TopicInfo{ID: t.ID, Partitions: t.Partitions}
		}
		return err
	})
}

// readKafkaTopics does without KRaft's log, which may lie elsewhere.
func (c *storedCluster) readKafkaTopics(cmd *cobra.Command) {
	copies := c.copies[metadataTopic][0]
	if len(copies) == 0 {
		return
	}
	dir := furthest(copies, true)
	err := withLog(cmd, dir, readOptions(true), func(l *log.Log) (err error) {
		c.topics, err = kafkastate.Topics(cmd.Context(), l)
		return err
	})
	if err != nil && cmd.Context().Err() == nil {
		notef(cmd, "warning: a deleted topic cannot be told from one on other brokers, since %s cannot be read: %v", dir, err)
	}
}

func (c *storedCluster) readKafkaGroups(cmd *cobra.Command) error {
	name := kafkastate.ConsumerOffsets.Name
	var partitions []partitionDir
	for _, index := range slices.Sorted(maps.Keys(c.copies[name])) {
		partitions = append(partitions, partitionDir{path: furthest(c.copies[name][index], true), topic: name, partition: index})
	}
	if all := int(c.topics[name].Partitions); len(partitions) < all {
		notef(cmd, "found %d of the %d partitions of %s; name the other data directories too, for the groups that those have", len(partitions), all, name)
	}
	if len(partitions) == 0 {
		return cmd.Context().Err()
	}
	err := eachPartition(cmd, partitions, func(p partitionDir) error {
		return withLog(cmd, p.path, readOptions(true), func(l *log.Log) error { return c.replayGroups(cmd, l) })
	})
	if errors.Is(err, errReported) {
		c.incomplete = true
		return nil
	}
	return err
}

// replayGroups takes no group from a log that fails midway, since its positions would be old.
func (c *storedCluster) replayGroups(cmd *cobra.Command, l *log.Log) error {
	var first error
	skipped := 0
	groups, err := kafkastate.Groups(cmd.Context(), l, func(err error) {
		first = cmp.Or(first, err)
		skipped++
	})
	maps.Copy(c.groups, groups)
	if err == nil && skipped > 0 {
		return advised{
			fmt.Errorf("cannot decode %s, so a position may be out of date: %w", countOf(skipped, "record"), first),
			"'strake consume --decode' on that partition shows which.",
		}
	}
	return err
}

// furthest returns the replica that has got furthest, or the first if none opens.
func furthest(copies []string, toLogEnd bool) string {
	best, end := copies[0], int64(-1)
	if len(copies) == 1 {
		return best
	}
	opts := readOptions(toLogEnd)
	opts.Tier.Open = openStore
	for _, dir := range copies {
		l, err := log.Open(dir, opts)
		if err != nil {
			continue
		}
		if reached := l.Offsets().HighWatermark; reached > end {
			best, end = dir, reached
		}
		_ = l.Close() // it has only been read
	}
	return best
}
