package replica_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
)

// A machine is a disk, and the process that has a replica on it.
type machine struct {
	*history
	id      int32
	policy  log.SyncPolicy
	disk    *simfs.FS
	unmount func()
	// intact says that the disk has all that the replica has acknowledged.
	intact bool
	// wasReset says that it has at some time started again from a leader's log start.
	wasReset bool
	process
}

// A process is what a machine forgets when it stops.
type process struct {
	log       *log.Log
	partition *replica.Partition
	paused    bool
	// since is the version of the first state that the partition may be given.
	since int64
	// stalled are the requests that have found the leader, and have yet to append.
	stalled []replica.Leader
	// waiting each report whether their request has been answered.
	waiting []func() bool
	checked log.Offsets
}

// impatient makes a wait return what is known already.
var impatient = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func newMachine(h *history, id int32, policy log.SyncPolicy) *machine {
	m := &machine{history: h, id: id, policy: policy, disk: simfs.New(h.random.Uint64()), intact: true}
	m.unmount = m.disk.Mount()
	m.open()
	m.apply(h.state)
	return m
}

func (m *machine) open() {
	var err error
	m.log, err = log.Open(m.disk.Path("p-0"), log.Options{
		Mode: log.Replicated, Sync: m.policy, SegmentBytes: 1024, IndexBytes: 96,
		Compaction: log.Compaction{Enabled: m.ledger.compacted, KeyMapBytes: 4 << 10},
	})
	require.NoError(m.t, err)
	m.opened = append(m.opened, m.log)
	m.partition, err = replica.New(m.log, m.id)
	require.NoError(m.t, err)
}

func (m *machine) start() {
	m.tell("%d starts, intact: %v", m.id, m.intact)
	m.open()
	m.check()
	delete(m.down, m.id)
	m.store(m.state.Restarted(m.id, m.intact))
	m.since = m.state.Version
	m.intact = true
}

func (m *machine) goOnWith(disk *simfs.FS) {
	m.unmount()
	m.disk = disk
	m.unmount = disk.Mount()
	m.process = process{}
}

func (m *machine) stop() {
	if m.log != nil {
		m.tell("%d stops", m.id)
		m.partition.Close()
		require.NoError(m.t, m.log.Close())
		m.collect()
		m.process = process{}
	}
}

func (m *machine) kill() {
	m.tell("%d is killed", m.id)
	m.goOnWith(m.disk.Kill())
}

func (m *machine) losePower() {
	m.tell("%d loses power", m.id)
	m.intact = m.intact && m.policy == log.SyncAlways
	m.goOnWith(m.disk.Crash(m.random.Uint64()))
}

func (m *machine) apply(s replica.State) {
	if s.Version < m.since {
		return
	}
	require.NoError(m.t, m.partition.Apply(s))
	if leader, err := m.partition.Leader(); err == nil && leader.Epoch() == m.state.Epoch {
		m.ledger.checkLeader(m.t, m.log)
	}
	m.check()
}

func (m *machine) work() {
	leader, err := m.partition.Leader()
	switch n := m.random.IntN(20); {
	case n < 2 && len(m.stalled) > 0:
		leader = m.stalled[0]
		m.stalled = m.stalled[1:]
		m.produce(leader)
	case n == 2 && m.ledger.compacted && m.oneIn(3):
		m.compact()
	case n == 2:
		m.disk.RunBackground()
	case err != nil:
		m.fetch()
	case n < 8:
		m.tick()
	case n < 12:
		m.stalled = append(m.stalled, leader)
	case n == 12:
		m.deleteRecords(leader)
	case n == 13 && m.policy == log.SyncAlways && m.oneIn(3):
		m.losePowerInSync(leader)
	default:
		m.produce(leader)
	}
}

func (m *machine) newRecords() (records []record.Record) {
	for range 1 + m.random.IntN(3) {
		m.ledger.sent++
		value := strconv.Itoa(m.ledger.sent)
		records = append(records, record.Record{Key: []byte(keyOf(value)), Value: []byte(value), Timestamp: time.UnixMilli(1)})
	}
	return records
}

func (m *machine) compact() {
	require.NoError(m.t, m.log.Roll())
	cleaned, err := m.log.Clean(context.Background())
	require.NoError(m.t, err)
	if cleaned.Compacted.Records > 0 {
		m.tell("%d compacts", m.id)
		m.tally["compacted"]++
	}
}

func (m *machine) produce(leader replica.Leader) {
	if len(m.producers) > 0 && !m.oneIn(4) {
		pick(m.history, m.producers...).send(m, leader)
		return
	}
	records, acks := m.newRecords(), pick(m.history, replica.AcksAll, replica.AcksAll, replica.AcksLeader)
	pending := leader.Submit(acks, records...)
	m.tell("%d appends %s.. in epoch %d", m.id, records[0].Value, leader.Epoch())
	if now, err := m.partition.Leader(); err != nil || now.Epoch() != leader.Epoch() {
		m.tally["fenced"]++
	}
	m.await(func() error {
		info, err := pending.Wait(impatient)
		if err == nil && acks == replica.AcksAll {
			m.tell("%d acknowledges %s.. at %d", m.id, records[0].Value, info.FirstOffset)
			m.tally["acknowledged"]++
			for i, r := range records {
				m.ledger.commit(m.t, info.FirstOffset+int64(i), string(r.Value))
			}
		}
		return err
	})
}

// losePowerInSync lets the followers take a batch that the leader never gets to keep.
func (m *machine) losePowerInSync(leader replica.Leader) {
	m.waiting = nil // asking again about a deletion would wait for the sync
	syncing, resume := make(chan struct{}), make(chan struct{})
	m.disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Sync && m.log.Offsets().Durable < m.log.Offsets().LogEnd {
			m.disk.BeforeStep(nil)
			close(syncing)
			<-resume
		}
	})
	pending := leader.Submit(replica.AcksLeader, m.newRecords()...)
	<-syncing
	m.tell("%d is syncing", m.id)
	for range 2 {
		for _, other := range m.machines {
			if other.log == nil || other.paused {
				continue
			}
			if f, err := other.partition.NextFetch(); err == nil && f.Leader == m.id {
				m.serve(f, other.receive)
			}
		}
	}
	m.tally["lost power in a sync"]++
	m.losePower()
	close(resume)
	_, _ = pending.Wait(impatient)
}

func (m *machine) deleteRecords(leader replica.Leader) {
	offset := m.log.Offsets().HighWatermark - m.random.Int64N(3)
	if offset <= 0 {
		return
	}
	m.tell("%d deletes before %d", m.id, offset)
	m.ledger.deletable = max(m.ledger.deletable, offset)
	m.await(func() error {
		err := leader.DeleteBefore(impatient, offset)
		if err == nil {
			m.tally["deleted"]++
			m.ledger.deleted = max(m.ledger.deleted, offset)
		}
		return err
	})
}

// await asks for an outcome after every step, until there is one.
func (m *machine) await(outcome func() error) {
	m.waiting = append(m.waiting, func() bool {
		err := outcome()
		if errors.Is(err, context.Canceled) {
			return false
		}
		if !errors.Is(err, log.ErrNotLeader) && !errors.Is(err, replica.ErrTooFewInSync) && !errors.Is(err, replica.ErrUncommitted) {
			require.NoError(m.t, err)
		}
		return true
	})
	m.check()
}

func (m *machine) collect() {
	m.waiting = slices.DeleteFunc(m.waiting, func(isAnswered func() bool) bool { return isAnswered() })
}

func (m *machine) check() {
	m.collect()
	if o := m.log.Offsets(); o != m.checked {
		m.checked = o
		m.ledger.checkReplica(m.t, m.log)
	}
}

func (m *machine) fetch() {
	f, err := m.partition.NextFetch()
	if errors.Is(err, replica.ErrNotFollower) {
		return
	}
	require.NoError(m.t, err)
	m.check()
	leader := m.machines[f.Leader]
	m.send(leader, func() {
		leader.serve(f, func(a replica.Answer) { m.send(m, func() { m.receive(a) }) })
	})
}

func (m *machine) serve(f replica.Fetch, reply func(replica.Answer)) {
	a, err := m.partition.Serve(context.Background(), f, pick[int64](m.history, 1, 1<<20, 1<<20))
	if errors.Is(err, log.ErrNotLeader) {
		return
	}
	require.NoError(m.t, err)
	m.check()
	reply(a)
}

func (m *machine) receive(a replica.Answer) {
	before := m.log.Offsets()
	err := m.partition.Receive(a)
	if errors.Is(err, replica.ErrNotFollower) {
		return
	}
	require.NoError(m.t, err)
	if a.IsUrgent() {
		m.fetch()
	} else {
		m.check()
	}
	if after := m.log.Offsets(); after != before {
		m.tell("%d goes from %v to %v by action %d in epoch %d", m.id, before, after, a.Action, a.Fetch.Epoch)
		m.wasReset = m.wasReset || a.Action == replica.Reset
		m.tally[[]string{"copied", "truncated", "reset"}[a.Action]]++
	}
}

func (m *machine) tick() {
	m.now = m.now.Add(time.Second)
	proposal, proposes := m.partition.Tick(m.now, maxLag)
	m.check()
	if !proposes {
		return
	}
	m.tell("%d proposes %s", m.id, fmt.Sprint(proposal))
	m.send(nil, func() {
		next := m.state.Accept(proposal, m.isUp)
		if len(next.InSync) > len(m.state.InSync) {
			m.tally["joined"]++
		}
		m.store(next)
	})
}
