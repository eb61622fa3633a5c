package replica_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
)

// A trio is three replicas that a test moves one step at a time. At first replica 0 leads, and all
// are in sync.
type trio struct {
	*testing.T
	disks      [3]*simfs.FS
	logs       [3]*log.Log
	partitions [3]*replica.Partition
	state      replica.State
	now        time.Time
}

func newTrio(t *testing.T, minInSync int, tune func(id int, opts *log.Options)) *trio {
	c := &trio{T: t}
	for id := range c.logs {
		c.disks[id] = simfs.New(1)
		t.Cleanup(c.disks[id].Mount())
		opts := log.Options{Mode: log.Replicated}
		if tune != nil {
			tune(id, &opts)
		}
		var err error
		c.logs[id], err = log.Open(c.disks[id].Path("p-0"), opts)
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.logs[id].Close() }) // some tests fail it on purpose
		c.partitions[id], err = replica.New(c.logs[id], int32(id))
		require.NoError(t, err)
	}
	c.decide(replica.NewState(ids("012"), minInSync).Elect(up("012")))
	return c
}

func (c *trio) decide(s replica.State) {
	c.state = s
	for _, p := range c.partitions {
		require.NoError(c, p.Apply(s))
	}
}

// electAlone makes a replica the leader, whatever it lacks.
func (c *trio) electAlone(id int32) {
	s := c.state
	for _, other := range s.Replicas {
		s = s.Restarted(other, false)
	}
	c.decide(s.ElectUnclean(func(other int32) bool { return other == id }))
}

func (c *trio) leader() replica.Leader {
	leader, err := c.partitions[c.state.Leader].Leader()
	require.NoError(c, err)
	return leader
}

// append returns once the leader has the values, as one batch.
func (c *trio) append(values ...string) {
	var records []record.Record
	for _, v := range values {
		records = append(records, value(v))
	}
	_, err := c.leader().Submit(replica.AcksLeader, records...).Wait(c.Context())
	require.NoError(c, err)
}

func value(v string) record.Record { return record.Record{Value: []byte(v)} }

func (c *trio) ask(id int32) replica.Answer {
	f, err := c.partitions[id].NextFetch()
	require.NoError(c, err)
	a, err := c.partitions[f.Leader].Serve(c.Context(), f, 1<<20)
	require.NoError(c, err)
	return a
}

func (c *trio) fetch(id int32) { require.NoError(c, c.partitions[id].Receive(c.ask(id))) }

func (c *trio) tick(after time.Duration) {
	c.now = c.now.Add(after)
	if proposal, proposes := c.partitions[c.state.Leader].Tick(c.now, maxLag); proposes {
		c.decide(c.state.Accept(proposal, up("012")))
	}
}

// settle expects all replicas to come into sync, and to commit all that the leader has.
func (c *trio) settle() {
	c.Helper()
	for range 10 {
		for _, id := range c.state.Replicas {
			if id != c.state.Leader {
				c.fetch(id)
			}
		}
		c.tick(0)
	}
	require.ElementsMatch(c, c.state.Replicas, c.state.InSync)
	for _, l := range c.logs {
		require.Equal(c, c.logs[c.state.Leader].Offsets().LogEnd, l.Offsets().HighWatermark)
	}
}

func (c *trio) requireAllHold(values ...string) {
	c.Helper()
	c.settle()
	for id, l := range c.logs {
		require.Equal(c, values, valuesIn(c.T, l, log.ReadCommitted), "replica %d", id)
	}
}
