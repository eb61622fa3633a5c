package kafka

import (
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	// maxPending bounds the batches of one request that are under way at once, each
	// of which may hold a converted copy of itself and a thread that syncs.
	maxPending = 128
	// maxPendingInVolume is for those that hold only a goroutine until a shared sync.
	maxPendingInVolume = 4096
)

// maxPending returns how many appends of one request may be under way at once.
func (n *Node) maxPending() int {
	if n.catalog.Volume() != nil {
		return maxPendingInVolume
	}
	return maxPending
}

// A submission is one partition's batch on its way to the disk.
type submission struct {
	log           *log.Log
	pending       *log.Pending
	transactional bool

	info log.AppendInfo
	err  error
}

// isCostly reports whether a submission may hold a converted copy of its batch, or will
// sync its own segment, even in a volume.
func (s *submission) isCostly() bool {
	if s.log == nil {
		return false
	}
	opts := s.log.Options()
	return opts.Recompress || s.transactional && opts.Sync != log.SyncAlways
}

// produce submits many batches before it waits for any, so that their partitions
// share a sync, or sync at once.
func (n *Node) produce(req *kmsg.ProduceRequest) (kmsg.Response, error) {
	var submissions []submission
	settled, costly, limit := 0, 0, n.maxPending()
	admitted := n.admit(req)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			s := n.submit(req, t.Topic, p, admitted)
			submissions = append(submissions, s)
			if s.isCostly() {
				costly++
			}
			if len(submissions)-settled == limit || costly == maxPending {
				settle(submissions[settled:])
				settled, costly = len(submissions), 0
			}
		}
	}
	settle(submissions[settled:])

	resp := kmsg.NewPtrProduceResponse()
	var failure error
	for _, t := range req.Topics {
		topic := kmsg.ProduceResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			partition, err := submissions[0].answer()
			submissions = submissions[1:]
			if err != nil {
				partition.ErrorCode, partition.ErrorMessage = n.explain(err)
				failure = err
			}
			partition.Partition = p.Partition
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if req.Acks == 0 {
		// A client that asks for no acknowledgement learns of a failure only when its
		// connection closes.
		return nil, failure
	}
	return resp, nil
}

func (n *Node) submit(req *kmsg.ProduceRequest, topic string, p kmsg.ProduceRequestTopicPartition, admitted admission) submission {
	switch {
	case req.Version < 3:
		return submission{err: kerr.UnsupportedVersion}
	case req.Acks < -1 || req.Acks > 1:
		return submission{err: kerr.InvalidRequiredAcks}
	}
	leader, err := n.findLeader(lead.Named(topic), p.Partition, lead.NoEpoch)
	if err != nil {
		// Only the code is kept, since the message would repeat the topic's name for each
		// partition.
		return submission{err: kerr.ErrorForCode(n.code(err))}
	}
	batch, rest, err := record.Split(p.Records)
	if err == nil && len(rest) > 0 {
		err = fmt.Errorf("%w: a request has one batch for each partition", record.ErrInvalid)
	}
	if err != nil {
		return submission{err: err}
	}
	if batch.Codec() != record.None {
		defer n.checking.take()()
	}
	pending, err := admitted.submit(leader.Log, table.Partition{Topic: topic, Index: p.Partition}, batch)
	if err != nil {
		return submission{err: err}
	}
	return submission{log: leader.Log, pending: pending, transactional: batch.IsTransactional()}
}

// settle waits for the outcomes. A transaction's batch is synced whatever the log's
// policy. Otherwise the broker could lose it in a power loss, and the producer would
// still commit the rest.
func settle(submissions []submission) {
	var syncs sync.WaitGroup
	for i := range submissions {
		s := &submissions[i]
		if s.pending == nil {
			continue
		}
		s.info, s.err = s.pending.Wait()
		if s.err == nil && s.transactional {
			syncs.Go(func() { s.err = table.Sync(s.log) })
		}
	}
	syncs.Wait()
}

func (s *submission) answer() (kmsg.ProduceResponseTopicPartition, error) {
	p := kmsg.NewProduceResponseTopicPartition()
	p.BaseOffset = -1
	if s.log != nil {
		p.LogStartOffset = s.log.Offsets().LogStart
	}
	if s.err != nil {
		return p, s.err
	}
	p.BaseOffset = s.info.FirstOffset
	if s.info.AppendTime != 0 {
		p.LogAppendTime = s.info.AppendTime
	}
	return p, nil
}
