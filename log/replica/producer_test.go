package replica_test

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A producer has an id, and sends one thing again and again, to whoever claims to lead, until it
// is acknowledged. A transactional one is its own coordinator.
type producer struct {
	id            int64
	transactional bool
	sequence      int32
	// open has the values that have been acknowledged in the present transaction.
	open    []string
	pending *sending
}

// A sending is a batch, or with no records a marker.
type sending struct {
	records []record.Record
	batch   record.Batch
	commit  bool
}

func (p *producer) prepare(m *machine) *sending {
	if len(p.open) > 0 && m.oneIn(2) {
		s := &sending{commit: m.oneIn(2)}
		for _, value := range p.open {
			m.ledger.hidden[value] = !s.commit
		}
		return s
	}
	s := &sending{records: m.newRecords()}
	var err error
	s.batch, err = record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: p.id, Sequence: p.sequence}, Transactional: p.transactional}, s.records...)
	require.NoError(m.t, err)
	for _, r := range s.records {
		m.ledger.hidden[string(r.Value)] = p.transactional
	}
	return s
}

func (p *producer) send(m *machine, leader replica.Leader) {
	if p.pending == nil {
		p.pending = p.prepare(m)
	}
	s := p.pending
	var pending *replica.Pending
	if s.records == nil {
		pending = leader.SubmitEndTransaction(record.Marker{ProducerID: p.id, Commit: s.commit}, txn.SameEpoch)
	} else {
		pending = leader.SubmitBatch(replica.AcksAll, s.batch)
	}
	m.tell("%d takes sequence %d, or a marker (%v), of producer %d in epoch %d", m.id, p.sequence, s.records == nil, p.id, leader.Epoch())
	m.await(func() error {
		info, err := pending.Wait(impatient)
		// A leader may lack what a later one has acknowledged. One that was reset may know the
		// producer by a marker alone, and then expects sequence 0, as in Kafka.
		if errors.Is(err, txn.ErrOutOfOrderSequence) && (m.ledger.forgiven || leader.Epoch() < m.state.Epoch || m.wasReset) {
			return nil
		}
		if err != nil {
			return err
		}
		if info.Duplicate {
			m.tally["duplicate"]++
		}
		for i, r := range s.records {
			m.ledger.commit(m.t, info.FirstOffset+int64(i), string(r.Value))
		}
		if p.pending == s {
			p.acknowledge(m)
		}
		return nil
	})
}

func (p *producer) acknowledge(m *machine) {
	s := p.pending
	p.pending = nil
	m.tally["acknowledged"]++
	if s.records != nil {
		p.sequence += int32(len(s.records))
		for _, r := range s.records {
			if p.transactional {
				p.open = append(p.open, string(r.Value))
			}
		}
		return
	}
	if s.commit {
		m.tally["committed"]++
		for _, value := range p.open {
			m.ledger.shown[value] = true
		}
	} else {
		m.tally["aborted"]++
	}
	p.open = nil
}
