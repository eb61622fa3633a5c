package broker_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/internal/vfs/simfs"
)

// changes act on a catalog with one topic, "old", whose partition has a record.
var changes = map[string]func(*broker.Catalog) error{
	"create": func(c *broker.Catalog) error {
		_, err := c.Create(broker.NewTopic{Name: "new", Partitions: 2})
		return err
	},
	"add partitions": func(c *broker.Catalog) error {
		_, err := c.AddPartitions(broker.NewPartitions{Topic: "old", Total: 3})
		return err
	},
	"reconfigure": func(c *broker.Catalog) error {
		_, err := c.Reconfigure(broker.Reconfiguration{Topic: "old", Set: map[string]string{"segment.bytes": "9999"}})
		return err
	},
	"delete": func(c *broker.Catalog) error { return c.Delete(context.Background(), "old") },
}

func prepare(t *testing.T) (*simfs.FS, *broker.Catalog) { return prepareWith(t, broker.Options{}) }

func prepareWith(t *testing.T, opts broker.Options) (*simfs.FS, *broker.Catalog) {
	disk := simfs.New(1)
	t.Cleanup(disk.Mount())
	c, err := broker.Open(disk.Path("data"), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() }) // its disk may have failed
	create(t, c, broker.NewTopic{Name: "old"})
	write(t, logOf(t, c, "old", 0), "record")
	return disk, c
}

// summarize fails unless every partition of every topic is open.
func summarize(t *testing.T, c *broker.Catalog) (summary string) {
	for _, topic := range c.Topics() {
		for p := range topic.Replicas {
			l := logOf(t, c, topic.Name, int32(p))
			summary += fmt.Sprintln(topic.Name, p, l.Offsets().LogEnd, l.Options().SegmentBytes)
		}
	}
	return summary
}

func recovered(t *testing.T, disk *simfs.FS) string { return recoveredWith(t, disk, broker.Options{}) }

func recoveredWith(t *testing.T, disk *simfs.FS, opts broker.Options) string {
	defer disk.Mount()()
	c, err := broker.Open(disk.Path("data"), opts)
	require.NoError(t, err)
	defer c.Close()
	require.ElementsMatch(t, openLogs(c), directories(t, c))
	return summarize(t, c)
}

func TestAChangeIsAtomicAcrossPowerLoss(t *testing.T) {
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			disk, c := prepare(t)
			before := summarize(t, c)
			var crashed []*simfs.FS
			disk.BeforeStep(func(step simfs.Step) {
				crashed = append(crashed, disk.Clone(), disk.Crash(simfs.LoseAll), disk.Crash(uint64(step.Number)))
			})
			require.NoError(t, change(c))
			disk.BeforeStep(nil)
			after := summarize(t, c)

			var outcomes []string
			for _, image := range crashed {
				outcomes = append(outcomes, recovered(t, image))
			}
			slices.Sort(outcomes)
			require.ElementsMatch(t, []string{before, after}, slices.Compact(outcomes))
			require.Equal(t, after, recovered(t, disk.Crash(simfs.LoseAll)))
		})
	}
}

func TestAChangeIsAtomicAcrossADiskError(t *testing.T) {
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			disk, c := prepare(t)
			before, first := summarize(t, c), disk.Steps()+1
			require.NoError(t, change(c))
			after := summarize(t, c)

			for step := first; step <= disk.Steps(); step++ {
				disk, c := prepare(t)
				disk.Inject(simfs.Fault{At: step})
				allowed := []string{after}
				if change(c) != nil {
					require.Equal(t, before, summarize(t, c), "step %d", step)
					allowed = append(allowed, before)
				}
				require.Contains(t, allowed, recovered(t, disk.Clone()), "step %d", step)
				require.Contains(t, allowed, recovered(t, disk.Crash(uint64(step))), "step %d", step)
			}
		})
	}
}
