package transaction

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/txn"
)

func TestEachEndingOfTheSecondProtocolGetsKafkasAnswer(t *testing.T) {
	c := newCluster(t)
	// The answers are to a retried abort, a new abort, a retried commit and a new commit.
	for reached, answers := range map[phase][4]error{
		idle:      {kerr.ProducerFenced, nil, kerr.ProducerFenced, kerr.InvalidTxnState},
		ongoing:   {kerr.ProducerFenced, nil, kerr.ProducerFenced, nil},
		aborted:   {nil, nil, kerr.ProducerFenced, kerr.InvalidTxnState},
		committed: {kerr.InvalidTxnState, nil, nil, kerr.InvalidTxnState},
	} {
		for i, want := range answers {
			before := c.init(nil)
			c.begin(before)
			now := c.endSecond(before, reached != aborted)
			switch reached {
			case idle:
				require.Equal(t, now, c.init(&before))
			case ongoing:
				c.begin(now)
			}
			sender, next := before, now
			if i%2 == 1 {
				sender = now
				next.Epoch++
			}
			got, err := c.End("x", sender, i >= 2, SecondProtocol)
			require.Equal(t, want, err, "%s, case %d", reached, i)
			if err == nil {
				require.Equal(t, next, got, "%s, case %d", reached, i)
			}
		}
	}
}

// Kafka Streams starts afresh after PRODUCER_FENCED, and stops for good after INVALID_TXN_STATE.
func TestACommitThatComesAfterTheTimeoutIsFenced(t *testing.T) {
	c := newCluster(t)
	for _, first := range []func() Producer{func() Producer { return c.init(nil) }, c.initAtLastEpoch} {
		p := first()
		c.begin(p)
		require.NoError(t, c.Expire(time.Now().Add(2*time.Minute)))
		_, err := c.End("x", p, true, SecondProtocol)
		require.ErrorIs(t, err, kerr.ProducerFenced)
		require.NotEqual(t, p, c.endSecond(p, false), "the producer may still abort and go on")
		require.Equal(t, [2]int{0, 0}, c.visible())
	}
}

func TestAnEndingAtTheLastEpochGivesANewIDAndCanBeRetried(t *testing.T) {
	c := newCluster(t)
	old := c.initAtLastEpoch()
	c.begin(old)
	next := c.endSecond(old, true)
	require.Equal(t, Producer{ID: old.ID + 1}, next)
	require.Equal(t, [2]int{1, 1}, c.visible())

	c.reopen()
	require.Equal(t, next, c.endSecond(old, true))
	_, err := c.Admit("x", old, both, SecondProtocol)
	require.ErrorIs(t, err, kerr.ProducerFenced)
	require.ErrorIs(t, c.write(0, old, 1), txn.ErrProducerFenced)
	c.begin(next)
	_, err = c.End("x", old, false, SecondProtocol)
	require.ErrorIs(t, err, kerr.InvalidProducerIDMapping)
	c.endSecond(next, true)
	require.Equal(t, [2]int{2, 2}, c.visible())
}

func TestARetriedInitGetsTheSameProducer(t *testing.T) {
	c := newCluster(t)
	for _, first := range []func() Producer{func() Producer { return c.init(nil) }, c.initAtLastEpoch} {
		for _, isOpen := range []bool{false, true} {
			was := first()
			if isOpen {
				c.begin(was)
			}
			p := c.init(&was)
			require.NotEqual(t, was, p)
			c.reopen()
			require.Equal(t, p, c.init(&was))

			c.begin(p)
			_, err := c.Init("x", time.Minute, &was)
			require.ErrorIs(t, err, kerr.ProducerFenced)
			require.NoError(t, c.endFirst(p, true), "a late retry leaves the transaction alone")
		}
	}
}

func TestAFencedProducerDoesNotGetItsRivalsEpochByARetry(t *testing.T) {
	c := newCluster(t)
	zombie := c.init(nil)
	rival := c.init(nil)
	c.begin(rival)
	require.NoError(t, c.endFirst(rival, true))
	_, err := c.End("x", zombie, true, SecondProtocol)
	require.ErrorIs(t, err, kerr.ProducerFenced)
}

func TestAdmittingWritesOnlyWhatIsNew(t *testing.T) {
	c := newCluster(t)
	p := c.init(nil)
	admit := func(partitions []table.Partition, protocol Protocol) (absent []table.Partition, writes int64) {
		before := c.writes()
		absent, err := c.Admit("x", p, partitions, protocol)
		require.NoError(t, err)
		return absent, c.writes() - before
	}
	absent, writes := admit(both, FirstProtocol)
	require.Equal(t, both, absent)
	require.Zero(t, writes)
	for _, want := range []int64{1, 0} {
		absent, writes = admit(both, SecondProtocol)
		require.Empty(t, absent)
		require.Equal(t, want, writes)
	}
	absent, _ = admit(both, FirstProtocol)
	require.Empty(t, absent)

	before := c.writes()
	for range 2 {
		require.NoError(t, c.Within("x", p, "g", SecondProtocol, func() error { return nil }))
		require.NoError(t, c.Add("x", p, both[1:], []string{"g"}))
	}
	require.Equal(t, before+1, c.writes())
	require.ErrorIs(t, c.Within("x", p, "other", FirstProtocol, nil), kerr.TransactionAbortable)
}

func TestAWriteThatFailsChangesNothing(t *testing.T) {
	c := newCluster(t)
	p := c.init(nil)
	_, err := c.Admit("x", p, both[:1], SecondProtocol)
	require.NoError(t, errors.Join(err, c.write(0, p, 0), c.Log().Close()))

	_, err = c.Admit("x", p, both, SecondProtocol)
	require.ErrorIs(t, err, log.ErrClosed)
	require.ErrorIs(t, c.write(1, p, 0), kerr.InvalidTxnState)
	_, err = c.End("x", p, true, SecondProtocol)
	require.ErrorIs(t, err, log.ErrClosed)
	require.Empty(t, c.styles)

	c.reopen()
	c.endSecond(p, true)
	require.Equal(t, [2]int{1, 0}, c.visible())
}

func TestASuccessorTakesOverFromAClosedCoordinator(t *testing.T) {
	c := newCluster(t)
	c.opts.IDs = NewIDs(func() (int64, int64, error) { return 7000, 7010, nil })
	c.reopen()
	p := c.init(nil)
	require.Equal(t, Producer{ID: 7000}, p)
	require.EqualValues(t, 1, c.writes(), "nothing is reserved in the log")
	c.begin(p)

	deposed := c.Coordinator
	c.opts.Epoch = 3
	c.reopen()
	_, err := deposed.Admit("x", p, both, SecondProtocol)
	require.ErrorIs(t, err, kerr.NotCoordinator)
	_, err = deposed.Describe("x")
	require.ErrorIs(t, err, kerr.NotCoordinator)
	require.ErrorIs(t, deposed.Verify(both[0], p), kerr.NotCoordinator)

	c.endSecond(p, true)
	producers, err := c.logs[0].Producers(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 3, producers[0].CoordinatorEpoch)
}

func TestExpireFindsExactlyTheIDsThatAreDue(t *testing.T) {
	c := newCluster(t)
	random, start := rand.New(rand.NewPCG(1, 0)), time.Now()
	minutes := map[string]int{}
	for range 2000 {
		id, timeout := strconv.Itoa(random.IntN(500)), random.IntN(15)
		st := txnState{Phase: ongoing, Since: start, Timeout: time.Duration(timeout) * time.Minute}
		minutes[id] = timeout
		if random.IntN(2) == 0 {
			st.Phase = committed
			delete(minutes, id)
		}
		c.publish(c.find(id), st)
	}
	for elapsed := range 16 {
		var want []string
		for id, timeout := range minutes {
			if timeout <= elapsed {
				want = append(want, id)
			}
		}
		require.ElementsMatch(t, want, c.schedule.appendDue(nil, 0, start.Add(time.Duration(elapsed)*time.Minute+time.Second)))
	}
}

func BenchmarkExpireWithIdleIDs(b *testing.B) {
	c, err := Open(table.Alone(b.TempDir()), Options{})
	require.NoError(b, err)
	defer c.Close()
	now := time.Now()
	for id := range 100_000 {
		c.publish(c.find(strconv.Itoa(id)), txnState{Producer: Producer{ID: int64(id)}, Phase: committed, Since: now})
	}
	for b.Loop() {
		require.NoError(b, c.Expire(now))
	}
}
