//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	partitions = 3
	replicas   = 3
)

// coordinatorLogs lie in a node's data directory.
var coordinatorLogs = []string{layout.InternalDir + "/offsets", layout.InternalDir + "/transactions"}

func placesOf(topics ...string) (places []place) {
	for _, topic := range topics {
		for partition := range int32(partitions) {
			places = append(places, place{topic, partition})
		}
	}
	return places
}

// create succeeds if the topic exists. Any goroutine may call it.
func (c *cluster) create(topic string) error {
	return c.retry(func(ctx context.Context) error {
		_, err := c.admin.CreateTopic(ctx, partitions, replicas, nil, topic)
		if errors.Is(err, kerr.TopicAlreadyExists) {
			return nil
		}
		return err
	})
}

func (c *cluster) mustCreate(topics ...string) {
	for _, topic := range topics {
		require.NoError(c.t, c.create(topic))
	}
}

// readAll returns what is committed in some topics, once every transaction in them has ended.
func (c *cluster) readAll(topics ...string) (final map[place][]entry) {
	c.t.Helper()
	c.await("a read to the end", func(ctx context.Context) error {
		ends, err := c.admin.ListEndOffsets(ctx, topics...)
		if err := errors.Join(err, ends.Error()); err != nil {
			return err
		}
		unread := map[place]int64{}
		for _, p := range placesOf(topics...) {
			if end := ends[p.topic][p.partition].Offset; end > 0 {
				unread[p] = end
			}
		}
		client := c.client(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
		defer client.Close()
		final = map[place][]entry{}
		for len(unread) > 0 {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return fmt.Errorf("%w before the ends %v", err, unread)
			}
			for _, r := range fetches.Records() {
				e := entryOf(r)
				if !r.Attrs.IsControl() {
					final[e.place] = append(final[e.place], e)
				}
				if e.offset+1 >= unread[e.place] {
					delete(unread, e.place)
				}
			}
		}
		return nil
	})
	return final
}

func entryOf(r *kgo.Record) entry {
	return entry{place{r.Topic, r.Partition}, r.Offset, string(r.Value)}
}

// segments returns the paths of a log's, in order.
func segments(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, "*"+layout.Log)) // The pattern is sound.
	return paths
}

// readBatches returns a segment without the zeros that are reserved after its batches.
func readBatches(path string) ([]byte, error) {
	const headerBytes = 61
	data, err := os.ReadFile(path)
	end := 0
	for len(data)-end >= headerBytes {
		size := int(record.Batch(data[end:]).Size())
		if size < headerBytes || size > len(data)-end {
			break
		}
		end += size
	}
	return data[:end], err
}

// readReplica joins the segments, since replicas need not roll at the same offsets.
func readReplica(dir string) (joined []byte, err error) {
	for _, path := range segments(dir) {
		batches, err := readBatches(path)
		if err != nil {
			return nil, err
		}
		joined = append(joined, batches...)
	}
	return joined, nil
}

// readTable returns the newest value of each key, since replicas need not compact at the same time.
func readTable(dir string) (map[string]string, error) {
	l, err := log.Open(dir, log.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer l.Close()
	table := map[string]string{}
	for r, err := range l.Records(log.Earliest, log.ReadUncommitted) {
		if err != nil {
			return nil, err
		}
		table[string(r.Key)] = string(r.Value)
		if r.Value == nil {
			delete(table, string(r.Key))
		}
	}
	return table, nil
}

// holders returns the nodes that have a directory of some name.
func (c *cluster) holders(name string) (nodes []*node) {
	for _, n := range c.nodes {
		if _, err := os.Stat(filepath.Join(n.data, name)); err == nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// awaitEqual waits until just three nodes have a log, and it is the same on each.
func awaitEqual[T any](c *cluster, name string, read func(dir string) (T, error), equal func(a, b T) bool) (first T) {
	c.t.Helper()
	c.await("equal replicas of "+name, func(context.Context) error {
		holders := c.holders(name)
		if len(holders) != replicas {
			return fmt.Errorf("%d nodes have one", len(holders))
		}
		for i, n := range holders {
			held, err := read(filepath.Join(n.data, name))
			switch {
			case err != nil:
				return err
			case i == 0:
				first = held
			case !equal(first, held):
				return fmt.Errorf("nodes %d and %d differ", holders[0].id, n.id)
			}
		}
		return nil
	})
	return first
}

// compareReplicas compares them byte for byte, and returns how many bytes one of each has.
func (c *cluster) compareReplicas(topics ...string) (size int) {
	c.t.Helper()
	for _, p := range placesOf(topics...) {
		size += len(awaitEqual(c, p.String(), readReplica, bytes.Equal))
	}
	return size
}

func (c *cluster) compareCoordinators() {
	c.t.Helper()
	for _, name := range coordinatorLogs {
		require.NotEmpty(c.t, awaitEqual(c, name, readTable, maps.Equal), name)
	}
}
