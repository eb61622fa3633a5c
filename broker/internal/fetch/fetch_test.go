package fetch

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A rig is sessions over the partitions of one topic, whose leaders a test may change.
type rig struct {
	*Sessions
	t     *testing.T
	finds atomic.Int64

	leading sync.Mutex
	leaders map[int32]lead.Leader
}

func newRig(t *testing.T, partitions int32, tune func(*Limits)) *rig {
	r := &rig{t: t, leaders: map[int32]lead.Leader{}}
	limits := DefaultLimits()
	if tune != nil {
		tune(&limits)
	}
	r.Sessions = NewSessions(r.findLeader, code, limits)
	for p := range partitions {
		r.lead(p, r.open(log.Options{}), 0)
	}
	return r
}

func code(err error) int16 {
	if own, ok := err.(*kerr.Error); ok { //nolint:errorlint // none is wrapped
		return own.Code
	}
	return kerr.UnknownServerError.Code
}

func (r *rig) open(opts log.Options) *log.Log {
	opts.Sync = log.SyncNever
	l, err := log.Open(r.t.TempDir(), opts)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, l.Close()) })
	return l
}

// lead sets a partition's log, or with nil takes the partition away.
func (r *rig) lead(p int32, l *log.Log, epoch int32) {
	r.leading.Lock()
	defer r.leading.Unlock()
	r.leaders[p] = lead.Leader{TopicPartition: broker.TopicPartition{Topic: "t", Partition: p}, Log: l, Epoch: epoch}
}

func (r *rig) leader(p int32) lead.Leader {
	r.leading.Lock()
	defer r.leading.Unlock()
	return r.leaders[p]
}

func (r *rig) findLeader(_ lead.Topic, p, believed int32) (lead.Leader, error) {
	r.finds.Add(1)
	leader := r.leader(p)
	if leader.Log == nil {
		return lead.Leader{}, kerr.NotLeaderForPartition
	}
	return leader, leader.CheckEpoch(believed)
}

// batchBytes is the size of what put appends.
const batchBytes = 68

func (r *rig) put(partitions ...int32) {
	for _, p := range partitions {
		_, err := r.leader(p).Log.Append(record.Record{})
		assert.NoError(r.t, err)
	}
}

func (r *rig) fetch(req *kmsg.FetchRequest) *wire.FetchResponse {
	resp := r.Fetch(r.t.Context(), req, nil)
	r.t.Cleanup(func() { require.NoError(r.t, resp.Close()) })
	return resp
}

// armed counts the entries that the next appends would fire.
func (r *rig) armed() (n int) {
	r.watches.mu.Lock()
	defer r.watches.mu.Unlock()
	for _, known := range r.watches.byPartition {
		for _, w := range known {
			w.mu.Lock()
			n += len(w.armed)
			w.mu.Unlock()
		}
	}
	return n
}

// begin runs a poll that waits, and returns once so many entries are armed.
func (r *rig) begin(c *client, armed int) (answer <-chan string) {
	c.MaxWaitMillis = 60_000
	answered := make(chan string, 1)
	go func() { answered <- c.poll() }()
	r.awaitArmed(armed)
	return answered
}

func (r *rig) awaitArmed(n int) {
	require.Eventually(r.t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.idle.Len() == 0 && r.armed() == n
	}, time.Minute, time.Millisecond)
}

func (r *rig) requireEmpty() {
	require.Empty(r.t, r.byID)
	require.Empty(r.t, r.watches.byPartition)
	require.Zero(r.t, r.memory)
	require.Zero(r.t, r.idle.Len())
}

// A client keeps a session as a consumer does. Its fields are its next request.
type client struct {
	kmsg.FetchRequest
	rig *rig
}

func (r *rig) client(partitions int32) *client {
	c := &client{kmsg.FetchRequest{Version: 12, MinBytes: 1, MaxBytes: 1 << 20}, r}
	for p := range partitions {
		c.seek(p, 0)
	}
	return c
}

func (c *client) seek(p int32, offset int64) *kmsg.FetchRequestTopicPartition {
	if c.Topics == nil {
		c.Topics = []kmsg.FetchRequestTopic{{Topic: "t"}}
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p, offset, 1<<20
	c.Topics[0].Partitions = append(c.Topics[0].Partitions, asked)
	return &c.Topics[0].Partitions[len(c.Topics[0].Partitions)-1]
}

// poll returns the response as "partition:batches/high watermark" or "partition:error", and
// prepares the request that follows from it.
func (c *client) poll() string {
	req := c.FetchRequest
	resp := c.rig.fetch(&req)
	c.Topics, c.ForgottenTopics = nil, nil
	if resp.ErrorCode != 0 {
		return kerr.TypedErrorForCode(resp.ErrorCode).Message
	}
	c.SessionID = resp.SessionID
	c.SessionEpoch++
	var words []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				words = append(words, fmt.Sprint(p.Partition, ":", kerr.TypedErrorForCode(p.ErrorCode).Message))
				continue
			}
			fetched := resp.Batches[len(words)].(*log.Fetched)
			words = append(words, fmt.Sprintf("%d:%d/%d", p.Partition, fetched.Size()/batchBytes, p.HighWatermark))
			if fetched.Size() > 0 {
				c.seek(p.Partition, fetched.NextOffset)
			}
		}
	}
	return strings.Join(words, " ")
}

func TestASessionIsToldOnlyWhatHasChanged(t *testing.T) {
	r := newRig(t, 3, nil)
	c := r.client(3)
	r.put(1)
	require.Equal(t, "0:0/0 1:1/1 2:0/0", c.poll())
	require.NotZero(t, c.SessionID)
	require.Empty(t, c.poll())
	r.put(2, 2)
	require.Equal(t, "2:2/2", c.poll())
	c.Topics = nil
	require.Equal(t, "2:2/2", c.poll(), "a client that does not move on gets the records again")
	require.NoError(t, r.leader(1).Log.DeleteBefore(1))
	require.Equal(t, "1:0/1", c.poll(), "the log start has moved")
	c.seek(2, 1)
	require.Equal(t, "2:1/2", c.poll())
}

func TestForgottenPartitionsAreDroppedAndTheLastEndsTheSession(t *testing.T) {
	r := newRig(t, 3, nil)
	c := r.client(2)
	c.poll()
	r.put(0, 1, 2)
	c.seek(2, 0)
	c.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: []int32{0, 0, 9}}, {Topic: "other", Partitions: []int32{1}}}
	require.Equal(t, "1:1/1 2:1/1", c.poll())
	c.seek(0, 0)
	require.Equal(t, "0:1/1", c.poll())
	c.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: []int32{0, 1, 2}}}
	c.MaxWaitMillis = 60_000
	require.Empty(t, c.poll())
	require.Zero(t, c.SessionID)
	r.requireEmpty()
}

func TestAnIncrementalFetchNeedsItsSessionAndEpoch(t *testing.T) {
	r := newRig(t, 1, nil)
	c := r.client(1)
	c.poll()
	for want, spoil := range map[string]func(*client){
		"FETCH_SESSION_ID_NOT_FOUND":   func(c *client) { c.SessionID++ },
		"INVALID_FETCH_SESSION_EPOCH":  func(c *client) { c.SessionEpoch++ },
		"FETCH_SESSION_TOPIC_ID_ERROR": func(c *client) { c.Version = 13 },
	} {
		spoilt := *c
		spoil(&spoilt)
		require.Equal(t, want, spoilt.poll())
	}
	r.byID[c.SessionID].slot.epoch, c.SessionEpoch = math.MaxInt32, math.MaxInt32
	require.Empty(t, c.poll())
	c.SessionEpoch = 1
	require.Empty(t, c.poll(), "the epoch wraps to 1")
}

func TestASessionThatIsEndedUnderAWaitingFetchLastsUntilItsAnswer(t *testing.T) {
	r := newRig(t, 1, nil)
	c := r.client(1)
	c.poll()
	intruder, closer := *c, *c
	answer := r.begin(c, 1)
	intruder.SessionEpoch++
	require.Equal(t, "INVALID_FETCH_SESSION_EPOCH", intruder.poll())
	closer.SessionEpoch = finalEpoch
	require.Empty(t, closer.poll())
	r.put(0)
	require.Equal(t, "0:1/1", <-answer)
	r.requireEmpty()
}

func TestAFetchCostsWhatHasChangedAndNotWhatItWatches(t *testing.T) {
	const partitions = 50
	r := newRig(t, partitions, nil)
	c := r.client(partitions)
	c.poll()
	r.finds.Store(0)
	r.put(7)
	require.Equal(t, "7:1/1", c.poll())
	require.Empty(t, c.poll())
	require.LessOrEqual(t, r.finds.Load(), int64(3))
}

func TestAWaitingFetchWithoutASessionReadsOnlyWhatChanges(t *testing.T) {
	const partitions, appends = 50, 20
	r := newRig(t, partitions, nil)
	c := r.client(partitions)
	c.SessionEpoch, c.MinBytes = finalEpoch, appends*batchBytes
	answer := r.begin(c, partitions)
	r.finds.Store(0)
	for i := range int32(appends - 1) {
		r.put(i % 2)
		r.awaitArmed(partitions)
	}
	require.LessOrEqual(t, r.finds.Load(), int64(5*appends))
	require.Empty(t, answer)
	r.put(2)
	require.True(t, strings.HasPrefix(<-answer, "0:10/10 1:9/9 2:1/1 3:0/0 "))
	r.requireEmpty()
}

func TestAnUnusedSessionIsFiredOnce(t *testing.T) {
	r := newRig(t, 1, nil)
	c := r.client(1)
	c.poll()
	r.client(1).poll()
	require.Len(t, r.watches.byPartition[r.leader(0).TopicPartition], 1)
	r.put(0, 0, 0)
	require.Zero(t, r.armed())
	require.Len(t, r.byID[c.SessionID].fired, 1)
	require.Equal(t, "0:3/3", c.poll())
}

func TestPartitionsTakeTurnsUnderTheByteLimit(t *testing.T) {
	r := newRig(t, 4, nil)
	c := r.client(4)
	c.MaxBytes = batchBytes
	c.poll()
	r.put(0, 0, 1, 1, 2, 2, 3, 3)
	for _, want := range []string{"0:1/2 1:0/2 2:0/2 3:0/2", "1:1/2", "2:1/2", "3:1/2", "0:1/2", "1:1/2", "2:1/2", "3:1/2", ""} {
		require.Equal(t, want, c.poll())
	}
}

func TestABatchBeyondItsPartitionsLimitComesFirstInTheEnd(t *testing.T) {
	r := newRig(t, 2, nil)
	c := r.client(1)
	c.seek(1, 0).PartitionMaxBytes = 1
	c.poll()
	r.put(0, 1)
	require.Equal(t, "0:1/1 1:0/1", c.poll())
	r.put(0)
	require.Equal(t, "1:1/1 0:1/2", c.poll())
}

func TestAFetchLeavesThePartitionsBeyondItsLimitToTheNext(t *testing.T) {
	r := newRig(t, 2, func(l *Limits) { l.Parts = 1 })
	r.put(0, 1)
	c := r.client(2)
	c.MinBytes, c.MaxWaitMillis = 1<<20, 60_000
	require.Equal(t, "0:1/1 1:0/1", c.poll(), "waiting adds nothing to a fetch that was cut short")
	c.MinBytes = 1
	require.Equal(t, "1:1/1", c.poll())
}

func TestASessionFollowsAPartitionToItsNextLog(t *testing.T) {
	r := newRig(t, 2, nil)
	c := r.client(2)
	c.poll()
	answer, old := r.begin(c, 2), r.leader(0).Log
	r.lead(0, nil, 0)
	require.NoError(t, old.Close())
	require.Equal(t, "0:NOT_LEADER_FOR_PARTITION", <-answer)
	require.Equal(t, "0:NOT_LEADER_FOR_PARTITION", c.poll(), "an error is told for as long as it lasts")

	r.lead(0, r.open(log.Options{}), 0)
	c.MaxWaitMillis = 0
	require.Equal(t, "0:0/0", c.poll())

	answer, old = r.begin(c, 2), r.leader(0).Log
	r.lead(0, r.open(log.Options{}), 0)
	require.NoError(t, old.Close())
	r.awaitArmed(2)
	r.put(0)
	require.Equal(t, "0:1/1", <-answer)
	require.Len(t, r.watches.byPartition[r.leader(0).TopicPartition], 1)
}

func TestARecheckEndsAWaitOnAPartitionWhoseLeaderHasChanged(t *testing.T) {
	for _, named := range [][]broker.TopicPartition{nil, {{Topic: "t", Partition: 1}}} {
		r := newRig(t, 2, nil)
		c := r.client(1)
		c.seek(1, 0).CurrentLeaderEpoch = 0
		c.poll()
		answer := r.begin(c, 2)
		r.lead(1, r.leader(1).Log, 1)
		r.Recheck(named...)
		require.Equal(t, "1:FENCED_LEADER_EPOCH", <-answer)
	}
}

func TestAClientThatClaimsToBeAReplicaStopsAtTheHighWatermark(t *testing.T) {
	r := newRig(t, 0, nil)
	l := r.open(log.Options{Mode: log.Replicated})
	r.lead(0, l, 0)
	r.put(0, 0, 0)
	require.NoError(t, l.SetHighWatermark(1))
	for level := range int8(4) {
		c := r.client(1)
		c.ReplicaID, c.ReplicaState.ID, c.IsolationLevel = 2, 2, level
		require.Equal(t, "0:1/1", c.poll())
	}
}

func TestAChangeOfIsolationIsReadAfresh(t *testing.T) {
	r := newRig(t, 1, nil)
	open, err := r.leader(0).Log.Begin()
	require.NoError(t, err)
	_, err = open.Append(record.Record{})
	require.NoError(t, err)
	c := r.client(1)
	c.IsolationLevel = 1
	require.Equal(t, "0:0/1", c.poll())
	c.IsolationLevel = 0
	require.Equal(t, "0:1/1", c.poll())
}

func TestAClientWhoseLogHasDivergedLearnsWhere(t *testing.T) {
	r := newRig(t, 1, nil)
	l := r.leader(0).Log
	r.put(0, 0)
	require.NoError(t, l.BecomeLeader(2))
	r.lead(0, l, 2)
	r.put(0)
	for _, c := range []struct {
		offset    int64
		lastEpoch int32
		code      int16
		epoch     int32
		end       int64
	}{{2, 0, 0, -1, -1}, {3, 2, 0, -1, -1}, {3, 0, 0, 0, 2}, {1, 1, 0, 0, 2}, {9, 2, 0, 2, 3}, {1, 3, kerr.OffsetOutOfRange.Code, -1, -1}} {
		asking := r.client(0)
		asking.seek(0, c.offset).LastFetchedEpoch = c.lastEpoch
		p := r.fetch(&asking.FetchRequest).Topics[0].Partitions[0]
		require.Equal(t, []any{c.code, c.epoch, c.end}, []any{p.ErrorCode, p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset}, "%+v", c)
	}
}

func TestOnlyASessionThatHasLainUnusedGivesWay(t *testing.T) {
	for name, tune := range map[string]func(*Limits){
		"number": func(l *Limits) { l.Sessions = 2 },
		"memory": func(l *Limits) { l.Memory = 3 * sessionMemory },
	} {
		r := newRig(t, 1, tune)
		first, second, third := r.client(1), r.client(1), r.client(1)
		first.poll()
		second.poll()
		first.poll()
		require.Equal(t, "0:0/0", third.poll(), name)
		require.Zero(t, third.SessionID, name)

		r.limits.Evictable = 0
		third = r.client(1)
		third.poll()
		require.NotZero(t, third.SessionID, name)
		require.Equal(t, "FETCH_SESSION_ID_NOT_FOUND", second.poll(), name)
		require.Empty(t, first.poll(), name)

		r.Expire(time.Now())
		require.Len(t, r.byID, 2, name)
		r.Expire(time.Now().Add(r.limits.Expiry))
		r.requireEmpty()
	}
}

func TestASessionThatOutgrowsTheMemoryEnds(t *testing.T) {
	r := newRig(t, 1, func(l *Limits) { l.Memory = 2 * sessionMemory })
	c := r.client(1)
	c.poll()
	for p := range int32(10) {
		c.seek(p, 0)
	}
	require.Equal(t, "FETCH_SESSION_ID_NOT_FOUND", c.poll())
	r.requireEmpty()

	c = r.client(1)
	c.Topics[0].Topic = strings.Repeat("n", maxTopicName+1)
	c.poll()
	require.Zero(t, c.SessionID, "a name that no topic has")
	r.requireEmpty()
}

func TestASessionHoldsNoMoreThanItIsCharged(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, shape := range []struct{ sessions, topics, partitions int }{{1, 1, 15_000}, {1, 15_000, 1}, {2000, 1, 1}} {
		r := newRig(t, 0, nil)
		before := heap()
		for range shape.sessions {
			req := &kmsg.FetchRequest{Version: 11}
			for i := range shape.topics {
				topic := kmsg.FetchRequestTopic{Topic: fmt.Sprint("topic-", i)}
				for p := range shape.partitions {
					topic.Partitions = append(topic.Partitions, kmsg.FetchRequestTopicPartition{Partition: int32(p)})
				}
				req.Topics = append(req.Topics, topic)
			}
			require.NoError(t, r.Fetch(t.Context(), req, nil).Close())
		}
		require.LessOrEqual(t, heap()-before, r.memory, "%+v", shape)
	}
}

func TestRecordsInAnObjectStoreAreReservedForOnce(t *testing.T) {
	r := newRig(t, 1, nil)
	for p := range int32(2) {
		l := r.open(log.Options{Tier: log.Tier{URL: "file://" + t.TempDir(), Local: log.Retention{Bytes: log.KeepNone}}})
		r.lead(p+1, l, 0)
		r.put(p + 1)
		require.NoError(t, l.Roll())
		_, err := l.Clean(t.Context())
		require.NoError(t, err)
	}
	c := r.client(3)
	c.MinBytes, c.MaxBytes, c.MaxWaitMillis = 1<<20, 10<<20, 60_000
	var reserved []int64
	resp := r.Fetch(t.Context(), &c.FetchRequest, func(_ context.Context, bytes int64) error {
		reserved = append(reserved, bytes)
		return nil
	})
	defer resp.Close()
	require.Equal(t, []int64{2 << 20}, reserved)
	require.EqualValues(t, 2*batchBytes, resp.BatchBytes())
}

func TestEveryConsumerGetsEveryRecordOfConcurrentAppends(t *testing.T) {
	const partitions, writers, each = 8, 3, 400
	r := newRig(t, partitions, nil)
	var all sync.WaitGroup
	for seed := range uint64(writers) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range each {
				r.put(random.Int32N(partitions))
				if random.IntN(50) == 0 {
					r.Recheck()
				}
				runtime.Gosched()
			}
		})
	}
	for _, maxBytes := range []int32{1, 3 * batchBytes, 1 << 20} {
		all.Go(func() {
			c := r.client(partitions)
			c.MaxBytes, c.MaxWaitMillis = maxBytes, 60_000
			for got := int64(0); got < writers*each*batchBytes; c.SessionEpoch++ {
				req := c.FetchRequest
				resp := r.Fetch(t.Context(), &req, nil)
				if !assert.Positive(t, resp.BatchBytes(), "a change was missed") {
					return
				}
				c.SessionID, c.Topics = resp.SessionID, nil
				for i, p := range resp.Topics[0].Partitions {
					n, err := resp.Batches[i].WriteTo(io.Discard)
					assert.NoError(t, err)
					if n > 0 {
						got += n
						c.seek(p.Partition, resp.Batches[i].(*log.Fetched).NextOffset)
					}
				}
				assert.NoError(t, resp.Close())
			}
		})
	}
	all.Wait()
	r.Expire(time.Now().Add(time.Hour))
	r.requireEmpty()
}
