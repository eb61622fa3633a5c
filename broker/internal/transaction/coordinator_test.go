package transaction

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

var (
	both       = []table.Partition{{Topic: "t", Index: 0}, {Topic: "t", Index: 1}}
	errOffline = errors.New("offline")
)

// A cluster is a coordinator with two partitions, which do not sync by themselves.
type cluster struct {
	*Coordinator
	t    *testing.T
	dir  string
	logs [2]*log.Log
	opts Options
	// offline says that partition 1 takes no markers.
	offline bool
	// styles has that of each call of Mark.
	styles []txn.MarkerStyle
}

type clusterParticipants struct{ *cluster }

func (c clusterParticipants) Sync(partitions []table.Partition) (err error) {
	for _, p := range partitions {
		err = errors.Join(err, c.logs[p.Index].Sync())
	}
	return err
}

func (c clusterParticipants) Mark(partitions []table.Partition, marker record.Marker, style txn.MarkerStyle) (failed []table.Partition, err error) {
	c.styles = append(c.styles, style)
	for _, p := range partitions {
		failure := errOffline
		if p.Index == 0 || !c.offline {
			_, failure = c.logs[p.Index].EndTransaction(marker, style)
		}
		if failure != nil {
			failed = append(failed, p)
			err = failure
		}
	}
	return failed, err
}

func (clusterParticipants) EndOffsets(string, string, record.Marker) error { return nil }

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{t: t, dir: t.TempDir()}
	for i, p := range both {
		l, err := log.Open(t.TempDir(), log.Options{Sync: log.SyncNever, VerifyTransaction: func(id int64, epoch int16) error {
			return c.Verify(p, Producer{id, epoch})
		}})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, l.Close()) })
		c.logs[i] = l
	}
	c.opts.Participants = clusterParticipants{c}
	c.reopen()
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func (c *cluster) reopen() {
	if c.Coordinator != nil {
		require.NoError(c.t, c.Close())
	}
	var err error
	c.Coordinator, err = Open(table.Alone(c.dir), c.opts)
	require.NoError(c.t, err)
}

func (c *cluster) init(was *Producer) Producer {
	p, err := c.Init("x", time.Minute, was)
	require.NoError(c.t, err)
	return p
}

func (c *cluster) initAtLastEpoch() Producer {
	p := Producer{c.init(nil).ID, lastEpoch}
	require.NoError(c.t, c.save(c.find("x"), txnState{Producer: p, Phase: idle, Timeout: time.Minute}))
	return p
}

func (c *cluster) endFirst(p Producer, commit bool) error {
	_, err := c.End("x", p, commit, FirstProtocol)
	return err
}

func (c *cluster) endSecond(p Producer, commit bool) Producer {
	next, err := c.End("x", p, commit, SecondProtocol)
	require.NoError(c.t, err)
	return next
}

// writes counts the records of the coordinator's log.
func (c *cluster) writes() int64 { return c.Log().Offsets().LogEnd }

func (c *cluster) write(partition int, p Producer, sequence int32) error {
	enc := record.Encoding{Producer: &record.Producer{ID: p.ID, Epoch: p.Epoch, Sequence: sequence}, Transactional: true}
	b, err := record.AppendBatch(nil, enc, record.Record{})
	require.NoError(c.t, err)
	_, err = c.logs[partition].AppendBatch(b)
	return err
}

func (c *cluster) begin(p Producer) {
	require.NoError(c.t, errors.Join(c.Add("x", p, both, nil), c.write(0, p, 0), c.write(1, p, 0)))
}

// visible counts each partition's committed records, or is -1 while a transaction is open.
func (c *cluster) visible() (counts [2]int) {
	for i, l := range c.logs {
		for _, err := range l.Records(log.Earliest, log.ReadCommitted) {
			require.NoError(c.t, err)
			counts[i]++
		}
		if o := l.Offsets(); o.LastStable < o.LogEnd {
			counts[i] = -1
		}
	}
	return counts
}

func TestTheLargestTransactionCanBeStored(t *testing.T) {
	c := newCluster(t)
	p := c.init(nil)
	partitions, longest := make([]table.Partition, maxPartitions+1), strings.Repeat("t", 249)
	for i := range partitions {
		partitions[i] = table.Partition{Topic: longest, Index: math.MaxInt32 - int32(i)}
	}
	groups := make([]string, maxGroups)
	for i := range groups {
		groups[i] = strings.Repeat("\x00", 1020) + strconv.Itoa(i)
	}
	require.ErrorIs(t, c.Add("x", p, partitions, nil), kerr.InvalidRequest)
	require.NoError(t, c.Add("x", p, partitions[1:], groups))
}

func TestACommitThatReachedOnePartitionIsFinishedAfterARestart(t *testing.T) {
	c := newCluster(t)
	p := c.init(nil)
	c.begin(p)
	c.offline = true
	require.ErrorIs(t, c.endFirst(p, true), errOffline)
	require.Equal(t, [2]int{1, -1}, c.visible())
	require.Equal(t, c.logs[1].Offsets().LogEnd, c.logs[1].Offsets().Durable, "the decision came after the records' sync")

	c.reopen()
	require.ErrorIs(t, c.Expire(time.Now().Add(time.Hour)), errOffline, "a timeout does not undo a decision")
	c.offline = false
	require.NoError(t, c.Expire(time.Now()))
	require.Equal(t, [2]int{1, 1}, c.visible())
	require.NoError(t, c.endFirst(p, true))
	require.ErrorIs(t, c.endFirst(p, false), kerr.InvalidTxnState)
}

func TestOnlyAnAddedPartitionTakesABatchAndOnlyUntilTheEnd(t *testing.T) {
	c := newCluster(t)
	p := c.init(nil)
	require.ErrorIs(t, c.write(0, p, 0), kerr.InvalidTxnState)
	require.NoError(t, c.Add("x", p, both[:1], nil))
	require.NoError(t, c.write(0, p, 0))
	require.ErrorIs(t, c.write(1, p, 0), kerr.InvalidTxnState)
	require.NoError(t, c.endFirst(p, false))
	require.ErrorIs(t, c.write(0, p, 1), kerr.InvalidTxnState)
	require.Equal(t, [2]int{0, 0}, c.visible())
}

func TestAProducerRecoversFromATimeoutButNotFromARival(t *testing.T) {
	c := newCluster(t)
	first := c.init(nil)
	c.begin(first)
	c.reopen()
	require.NoError(t, c.Expire(time.Now()))
	require.Equal(t, [2]int{-1, -1}, c.visible())
	require.NoError(t, c.Expire(time.Now().Add(2*time.Minute)))
	require.Equal(t, [2]int{0, 0}, c.visible())
	require.ErrorIs(t, c.endFirst(first, true), kerr.ProducerFenced)

	recovered := c.init(&first)
	c.begin(recovered)
	rival := c.init(nil)
	require.Equal(t, [2]int{0, 0}, c.visible())
	require.Greater(t, rival.Epoch, recovered.Epoch)
	_, err := c.Init("x", time.Minute, &recovered)
	require.ErrorIs(t, err, kerr.ProducerFenced)
}

func TestTheGroupsOfATransactionAreLimited(t *testing.T) {
	c := newCluster(t)
	p, groups := c.init(nil), make([]string, maxGroups)
	for i := range groups {
		groups[i] = strconv.Itoa(i)
	}
	require.NoError(t, c.Add("x", p, nil, groups))
	require.ErrorIs(t, c.Add("x", p, nil, []string{"one more"}), kerr.InvalidRequest)
	require.NoError(t, c.endFirst(p, true))
}

func TestTheLastEpochIsFollowedByANewID(t *testing.T) {
	c := newCluster(t)
	old := c.initAtLastEpoch()
	c.begin(old)
	require.Equal(t, Producer{ID: old.ID + 1, Epoch: 1}, c.init(nil))
	require.Equal(t, [2]int{0, 0}, c.visible())
}

func TestAnIdleIDIsForgottenAndBadOnesAreNeverKept(t *testing.T) {
	c := newCluster(t)
	p := c.init(nil)
	require.NoError(t, c.Expire(time.Now().Add(idleExpiry+time.Hour)))
	c.reopen()
	require.ErrorIs(t, c.Add("x", p, both, nil), kerr.InvalidProducerIDMapping)
	for _, id := range []string{"", "\xff"} {
		_, err := c.Init(id, time.Minute, nil)
		require.ErrorIs(t, err, kerr.InvalidRequest)
	}
	_, err := c.Init("x", time.Hour, nil)
	require.ErrorIs(t, err, kerr.InvalidTransactionTimeout)
	require.Empty(t, c.sessions)
}

func TestRetriesForAnOfflinePartitionLeaveTheOthersAlone(t *testing.T) {
	c := newCluster(t)
	p := c.init(nil)
	c.begin(p)
	c.offline = true
	require.ErrorIs(t, c.endFirst(p, false), errOffline)
	for range 3 {
		require.ErrorIs(t, c.Expire(time.Now()), errOffline)
	}
	c.offline = false
	require.NoError(t, c.Expire(time.Now()))
	for _, l := range c.logs {
		require.EqualValues(t, 2, l.Offsets().LastStable, "a record and one marker")
	}
}
