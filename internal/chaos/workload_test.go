//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/pause"
)

// Producers write to the first topic. Transactions copy that to the second, and the second to the
// third, so that they also read each other's writes.
var (
	chain     = []string{"in", "mid", "out"}
	copies    = map[string]string{"in": "mid", "mid": "out"}
	allTopics = append([]string{spread}, chain...)
)

const (
	// spread is written by transactions that read nothing, and so wait for no group to rebalance.
	spread  = "spread"
	readers = "readers"
	// The intervals keep the load light.
	burstInterval = 100 * time.Millisecond
	pollInterval  = 100 * time.Millisecond
	txnInterval   = 250 * time.Millisecond
	txnTimeout    = 8 * time.Second
)

// A crew is goroutines that stop together.
type crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newCrew(ctx context.Context) *crew {
	c := new(crew)
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *crew) start(work func(context.Context)) { c.running.Go(func() { work(c.ctx) }) }

func (c *crew) stop() {
	c.cancel()
	c.running.Wait()
}

// A workload is the clients of one cluster.
type workload struct {
	*cluster
	history              *history
	producers, consumers *crew
	// serial makes names that are unique.
	serial atomic.Int64
}

func startWorkload(c *cluster, seed uint64) *workload {
	w := &workload{cluster: c, producers: newCrew(c.t.Context()), consumers: newCrew(c.t.Context())}
	w.history = &history{copies: copies, subscriptions: map[string][]string{readers: allTopics}}
	c.t.Cleanup(w.producers.stop)
	c.t.Cleanup(w.consumers.stop)
	c.mustCreate(allTopics...)
	for i := range uint64(2) {
		w.producers.start(func(ctx context.Context) {
			w.produce(ctx, fmt.Sprint("producer", i), rand.New(rand.NewPCG(seed, 10+i)))
		})
		w.producers.start(func(ctx context.Context) {
			w.transact(ctx, fmt.Sprint("writer", i), rand.New(rand.NewPCG(seed, 30+i)))
		})
		w.consumers.start(func(ctx context.Context) { w.copy(ctx, fmt.Sprint("copier", i), rand.New(rand.NewPCG(seed, 20+i))) })
		w.consumers.start(func(ctx context.Context) { w.consumeInGroup(ctx, fmt.Sprint("reader", i)) })
	}
	w.consumers.start(w.consumeAlone)
	w.producers.start(w.commitOffsets)
	return w
}

func (w *workload) unique(prefix string) string { return fmt.Sprint(prefix, "-", w.serial.Add(1)) }

func (w *workload) alarm(format string, args ...any) {
	w.note(format, args...)
	w.history.change(func() { w.history.alarms = append(w.history.alarms, fmt.Sprintf(format, args...)) })
}

// send records a value before it leaves. Any error leaves its outcome unknown, since an earlier
// attempt may have been stored.
func (w *workload) send(client *kgo.Client, s *send, promise func(error)) {
	s.offset, s.value = noOffset, w.unique(s.producer)
	w.history.change(func() { w.history.sends = append(w.history.sends, s) })
	client.Produce(w.t.Context(), &kgo.Record{Topic: s.topic, Partition: s.partition, Value: []byte(s.value)}, func(r *kgo.Record, err error) {
		defer promise(err)
		if err != nil {
			w.note("%s: %v", s.value, err)
			return
		}
		w.history.change(func() {
			s.offset = r.Offset
			if s.transaction == "" {
				s.outcome = done
			}
		})
	})
}

// produce is idempotent, and does not wait for one send before the next.
func (w *workload) produce(ctx context.Context, name string, random *rand.Rand) {
	client := w.client(kgo.ProducerOnDataLossDetected(func(topic string, partition int32) {
		w.alarm("%s: %v has lost its sequence", name, place{topic, partition})
	}))
	defer client.Close()
	for pause.For(ctx, burstInterval) == nil {
		to := place{chain[0], random.Int32N(partitions)}
		for range 1 + random.IntN(5) {
			w.send(client, &send{entry: entry{place: to}, producer: name}, func(error) {})
		}
	}
	flushing, cancel := context.WithTimeout(w.t.Context(), patience)
	defer cancel()
	if err := client.Flush(flushing); err != nil && !w.t.Failed() {
		w.t.Errorf("%s is stuck: %v", name, err)
	}
}

func (w *workload) record(fetches kgo.Fetches, as poll) {
	fetches.EachError(func(_ string, _ int32, err error) {
		if _, isLoss := errors.AsType[*kgo.ErrDataLoss](err); isLoss || errors.Is(err, kerr.OffsetOutOfRange) {
			w.alarm("%s: %v", as.session, err)
		} else if !errors.Is(err, context.Canceled) {
			w.note("%s: %v", as.session, err)
		}
	})
	w.history.change(func() {
		for _, r := range fetches.Records() {
			as.entry = entryOf(r)
			w.history.polls = append(w.history.polls, as)
		}
	})
}

// consumeAlone reads uncommitted, and is one session throughout.
func (w *workload) consumeAlone(ctx context.Context) {
	client := w.client(kgo.ConsumeTopics(chain[0]))
	defer client.Close()
	for pause.For(ctx, pollInterval) == nil {
		w.record(client.PollFetches(ctx), poll{session: "loner"})
	}
}

func inGroup(group string, subscribed []string, opts ...kgo.Opt) []kgo.Opt {
	return append(opts, kgo.ConsumerGroup(group), kgo.ConsumeTopics(subscribed...), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(3*time.Second), kgo.RebalanceTimeout(5*time.Second), kgo.HeartbeatInterval(500*time.Millisecond))
}

func (w *workload) consumeInGroup(ctx context.Context, name string) {
	var assignments atomic.Int64
	client := w.client(inGroup(readers, allTopics, kgo.AutoCommitInterval(time.Second), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
			if len(added) > 0 {
				assignments.Add(1)
			}
		}))...)
	defer client.CloseAllowingRebalance()
	for pause.For(ctx, pollInterval) == nil {
		fetches := client.PollFetches(ctx)
		w.record(fetches, poll{session: fmt.Sprint(name, "-", assignments.Load()), group: readers})
		client.AllowRebalance()
	}
}

// copy starts afresh after an error, as a process would.
func (w *workload) copy(ctx context.Context, name string, random *rand.Rand) {
	for pause.For(ctx, txnInterval) == nil {
		session, err := kgo.NewGroupTransactSession(w.clientOptions(inGroup("copiers", chain[:2],
			kgo.TransactionalID(name), kgo.TransactionTimeout(txnTimeout))...)...)
		if err != nil {
			panic(err) // The options are wrong.
		}
		for err == nil && pause.For(ctx, txnInterval) == nil {
			err = w.copyOnce(ctx, session, name, random.IntN(8) > 0)
		}
		w.note("%s ends: %v", name, err)
		session.Close()
	}
}

func (w *workload) copyOnce(ctx context.Context, session *kgo.GroupTransactSession, name string, wantsCommit bool) error {
	transaction := w.unique(name + "-txn")
	fetches := session.PollRecords(ctx, 200)
	w.record(fetches, poll{session: transaction, transaction: transaction})
	if fetches.NumRecords() == 0 {
		return nil
	}
	if err := session.Begin(); err != nil {
		return err
	}
	var sends []*send
	for _, r := range fetches.Records() {
		sends = append(sends, &send{entry: entry{place: place{copies[r.Topic], r.Partition}}, producer: name, transaction: transaction, source: string(r.Value)})
	}
	return w.sendAndEnd(ctx, session.Client(), sends, wantsCommit, session.End)
}

// transact starts afresh after an error, and now and then in the middle of a transaction, which its
// successor must abort.
func (w *workload) transact(ctx context.Context, name string, random *rand.Rand) {
	for pause.For(ctx, txnInterval) == nil {
		client := w.client(kgo.TransactionalID(name), kgo.TransactionTimeout(txnTimeout))
		var err error
		for err == nil && pause.For(ctx, burstInterval) == nil {
			err = w.transactOnce(ctx, client, name, random)
		}
		w.note("%s ends: %v", name, err)
		client.Close()
	}
}

var errAbandoned = errors.New("it has left a transaction open")

func (w *workload) transactOnce(ctx context.Context, client *kgo.Client, name string, random *rand.Rand) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	var sends []*send
	transaction := w.unique(name + "-txn")
	for range 2 + random.IntN(4) {
		sends = append(sends, &send{entry: entry{place: place{spread, random.Int32N(partitions)}}, producer: name, transaction: transaction})
	}
	fate := random.IntN(50)
	return w.sendAndEnd(ctx, client, sends, fate > 6, func(ctx context.Context, try kgo.TransactionEndTry) (bool, error) {
		if fate == 0 {
			return false, errAbandoned
		}
		err := client.EndTransaction(ctx, try)
		return err == nil && try == kgo.TryCommit, err
	})
}

// sendAndEnd aborts unless every send is acknowledged, and records the transaction's outcome.
func (w *workload) sendAndEnd(ctx context.Context, client *kgo.Client, sends []*send, wantsCommit bool,
	end func(context.Context, kgo.TransactionEndTry) (committed bool, err error),
) error {
	outcomes := make(chan error, len(sends))
	for _, s := range sends {
		w.send(client, s, func(err error) { outcomes <- err })
	}
	for range sends {
		select {
		case err := <-outcomes:
			wantsCommit = wantsCommit && err == nil
		case <-ctx.Done():
			wantsCommit = false
		}
	}
	ending, cancel := context.WithTimeout(w.t.Context(), patience/3)
	defer cancel()
	committed, err := end(ending, kgo.TransactionEndTry(wantsCommit))
	ended := failed
	if committed {
		ended = done
	} else if err != nil && wantsCommit {
		ended = unknown
	}
	w.history.change(func() {
		for _, s := range sends {
			s.outcome = ended
		}
	})
	return err
}

// commitOffsets never retries, so that it knows of every commit that may be under way.
func (w *workload) commitOffsets(ctx context.Context) {
	const group = "committer"
	client := w.client(kgo.RequestRetries(0))
	defer client.Close()
	admin := kadm.NewClient(client)
	for next := int64(1); pause.For(ctx, txnInterval) == nil; next++ {
		fetched, err := admin.FetchOffsets(ctx, group)
		if err != nil || fetched.Error() != nil {
			continue
		}
		c := commit{fetched: noOffset, offset: next}
		if found, ok := fetched.Lookup(chain[0], 0); ok {
			c.fetched = found.At
		}
		var offsets kadm.Offsets
		offsets.AddOffset(chain[0], 0, next, -1)
		if admin.CommitAllOffsets(ctx, group, offsets) == nil {
			c.outcome = done
		}
		w.history.change(func() { w.history.commits = append(w.history.commits, c) })
	}
}

// catchUp stops the producers, and waits for the copiers and the readers. If it fails, the checker
// may be able to say why.
func (w *workload) catchUp() error {
	w.producers.stop()
	total := 0
	for p, entries := range w.readAll(chain[0], spread) {
		total += len(entries)
		if p.topic == chain[0] {
			total += len(entries) * len(copies)
		}
	}
	return w.retry(func(context.Context) error {
		seen := map[string]bool{}
		w.history.change(func() {
			for _, p := range w.history.polls {
				if p.group == readers {
					seen[p.value] = true
				}
			}
		})
		if len(seen) < total {
			return fmt.Errorf("the readers have seen %d values of %d", len(seen), total)
		}
		return nil
	})
}

// finish stops the clients, and returns the complete history.
func (w *workload) finish() *history {
	w.producers.stop()
	w.consumers.stop()
	w.history.final = w.readAll(allTopics...)
	return w.history
}
