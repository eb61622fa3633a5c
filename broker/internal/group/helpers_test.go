package group

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

const (
	sessionTimeout   = 10 * time.Second
	rebalanceTimeout = time.Minute
)

// A rig is a coordinator on a simulated disk, under a simulated clock. A test that
// leaves one of its goroutines or requests waiting fails.
type rig struct {
	*Coordinator
	t    *testing.T
	disk *simfs.FS
	opts Options
	// logOpts count from the next crash on.
	logOpts log.Options
}

func inRig(t *testing.T, opts Options, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, opts: opts}
		r.openOn(simfs.New(1))
		defer func() { _ = r.Close() }() // A test may leave the disk failing.
		test(r)
	})
}

func (r *rig) openOn(disk *simfs.FS) {
	r.disk = disk
	r.t.Cleanup(disk.Mount())
	c, err := Open(table.Alone(disk.Path("offsets")), r.logOpts, r.opts)
	require.NoError(r.t, err)
	r.Coordinator = c
	synctest.Wait()
}

// crash goes on with a new coordinator and what a power loss leaves of the disk.
func (r *rig) crash() {
	synctest.Wait()
	left := r.disk.Crash(simfs.LoseAll)
	_ = r.Close() // It makes no difference to what is left.
	r.openOn(left)
}

func (r *rig) failWrites(cause error) {
	r.disk.Inject(simfs.Fault{Only: simfs.Write | simfs.Reserve, Err: cause, Onward: true})
}

func (r *rig) heal() {
	r.disk.Heal()
	require.NoError(r.t, r.Reopen())
}

// pass lets time go by, in which some clients keep their sessions alive.
func (r *rig) pass(d time.Duration, alive ...*client) {
	for ; d > 0; d -= sessionTimeout / 2 {
		for _, c := range alive {
			_ = c.heartbeat() // One that is told to join again is alive too.
		}
		time.Sleep(min(d, sessionTimeout/2))
	}
	synctest.Wait()
}

func (r *rig) described() kmsg.DescribeGroupsResponseGroup {
	d, _ := r.Describe("g") // An unknown group is "Dead".
	return d
}

func (r *rig) requireState(want state, members int) {
	r.t.Helper()
	d := r.described()
	require.EqualValues(r.t, want, d.State)
	require.Len(r.t, d.Members, members)
}

// A client is a consumer in group g.
type client struct {
	*rig
	Identity
	name      string
	version   int16
	protocols []string
	topics    []string
	joined    Joined
}

func (r *rig) dynamic(name string) *client {
	return &client{rig: r, name: name, version: 3, protocols: []string{"range"}, topics: []string{"t"}}
}

func (r *rig) static(name string) *client {
	c := r.dynamic(name)
	c.InstanceID = &name
	c.version = 9
	return c
}

// A call is a request that may still be waiting.
type call chan error

func start(request func() error) call {
	c := make(call, 1)
	go func() { c <- request() }()
	synctest.Wait()
	return c
}

func (c call) outcome(t *testing.T) error {
	t.Helper()
	synctest.Wait()
	require.Len(t, c, 1, "the request still waits")
	return <-c
}

func (c *client) joinRequest() *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Version: c.version, Group: "g", MemberID: c.MemberID, InstanceID: c.InstanceID, ProtocolType: consumerType,
		SessionTimeoutMillis: int32(sessionTimeout.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
	}
	for _, name := range c.protocols {
		subscription := kmsg.ConsumerMemberMetadata{Topics: c.topics, UserData: []byte(c.name + name)}
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

func (c *client) join() call {
	return start(func() (err error) {
		c.joined, err = c.Join(c.t.Context(), c.joinRequest(), Client{ID: c.name, Host: "/host"})
		c.MemberID = c.joined.MemberID
		return err
	})
}

// sync gives each of the clients its own name, and expects the same.
func (c *client) sync(clients ...*client) call {
	req := &kmsg.SyncGroupRequest{Group: "g", MemberID: c.MemberID, InstanceID: c.InstanceID, Generation: c.joined.Generation}
	for _, other := range clients {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.MemberID, MemberAssignment: []byte(other.name)})
	}
	return start(func() error {
		synced, err := c.Sync(c.t.Context(), req)
		if err == nil && string(synced.Assignment) != c.name {
			return kerr.InvalidRecord
		}
		return err
	})
}

func (c *client) heartbeat() error { return c.Heartbeat("g", c.Identity, c.joined.Generation) }

func (c *client) leave() {
	outcomes, err := c.Leave("g", []Identity{c.Identity})
	require.NoError(c.t, err)
	require.Equal(c.t, []error{nil}, outcomes)
}

func (c *client) commit(topics ...string) error {
	return c.Commit(Commit{Group: "g", MemberID: c.MemberID, InstanceID: c.InstanceID, Generation: c.joined.Generation, Offsets: offsetsIn(topics)})
}

func offsetsIn(topics []string) map[table.Partition]Offset {
	offsets := map[table.Partition]Offset{}
	for _, topic := range topics {
		offsets[table.Partition{Topic: topic}] = Offset{Offset: 1}
	}
	return offsets
}

// gather has clients form a new group, which the first leads.
func (r *rig) gather(clients ...*client) {
	require.NoError(r.t, clients[0].join().outcome(r.t))
	var calls []call
	for _, c := range clients[1:] {
		calls = append(calls, c.join())
	}
	for _, c := range append(calls, clients[0].join()) {
		require.NoError(r.t, c.outcome(r.t))
	}
}

// settle is gather, and then the assignments.
func (r *rig) settle(clients ...*client) {
	r.gather(clients...)
	for _, c := range clients {
		require.NoError(r.t, c.sync(clients...).outcome(r.t))
	}
}
