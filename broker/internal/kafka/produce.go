package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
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
	transactional bool
	// One of these is set, unless the batch was refused at once.
	pending    *log.Pending
	replicated *replica.Pending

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

// A production is a Produce request whose batches have been submitted.
type production struct {
	node        *Node
	req         *kmsg.ProduceRequest
	submissions []submission
	// settled counts those that have been waited for.
	settled int
}

func (n *Node) produce(ctx context.Context, req *kmsg.ProduceRequest) (kmsg.Response, error) {
	return n.beginProduce(ctx, req, nil).finish(ctx)
}

// beginProduce submits many batches before it waits for any, so that their partitions
// share a sync, or sync at once.
func (n *Node) beginProduce(ctx context.Context, req *kmsg.ProduceRequest, held *corks) production {
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	submissions := make([]submission, 0, count)
	settled, costly, limit := 0, 0, n.maxPending()
	if req.TransactionID != nil { // The coordinator may be waiting for a marker.
		held.release()
	}
	admitted := n.admit(ctx, req)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			s := n.submit(req, producedTo(req, t), p, admitted, held)
			submissions = append(submissions, s)
			if count > maxPending && s.isCostly() {
				costly++
			}
			if len(submissions)-settled == limit || costly == maxPending {
				held.release()
				settle(ctx, submissions[settled:])
				settled, costly = len(submissions), 0
			}
		}
	}
	return production{n, req, submissions, settled}
}

// finish returns no response if the client wants none.
func (pr production) finish(ctx context.Context) (kmsg.Response, error) {
	n, req, submissions := pr.node, pr.req, pr.submissions
	settle(ctx, submissions[pr.settled:])
	resp := kmsg.NewPtrProduceResponse()
	var failure error
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		topic.Partitions = make([]kmsg.ProduceResponseTopicPartition, 0, len(t.Partitions))
		for _, p := range t.Partitions {
			partition, err := submissions[0].answer()
			if err != nil && n.member != nil {
				n.member.Trouble(submissions[0].log, err)
			}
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
	if failure != nil {
		n.hintProducer(req, resp)
	}
	return resp, nil
}

// producedTo returns how a request names one of its topics.
func producedTo(req *kmsg.ProduceRequest, t kmsg.ProduceRequestTopic) lead.Topic {
	return lead.Topic{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= 13}
}

func (n *Node) submit(req *kmsg.ProduceRequest, topic lead.Topic, p kmsg.ProduceRequestTopicPartition, admitted admission, held *corks) submission {
	if req.Version < 3 {
		return submission{err: kerr.UnsupportedVersion}
	}
	isBeginning := n.member != nil && n.beginnings.see(topic, p.Partition, p.Records)
	leader, err := n.findLeader(topic, p.Partition, lead.NoEpoch)
	if err != nil {
		// Only the code is kept, since the message would repeat the topic's name for each
		// partition.
		return submission{err: kerr.ErrorForCode(n.code(err))}
	}
	if req.Acks < -1 || req.Acks > 1 {
		return submission{err: kerr.InvalidRequiredAcks}
	}
	batch, err := onlyBatch(p.Records)
	if err != nil {
		return submission{err: err}
	}
	if batch.Codec() == record.Zstd && req.Version < 7 {
		return submission{err: kerr.UnsupportedCompressionType}
	}
	if batch.Codec() != record.None {
		defer n.checking.take()()
	}
	if err := admitted.check(leader, batch); err != nil {
		return submission{err: err}
	}
	held.add(leader.Log)
	s := submission{log: leader.Log, transactional: batch.IsTransactional()}
	switch fromFirst := isBeginning || admitted.needsFirstSequence(batch); {
	case leader.IsReplicated() && fromFirst:
		s.replicated = seam.ReplicateFromFirstSequence(leader.Replica, batch).(*replica.Pending)
	case leader.IsReplicated():
		s.replicated = leader.Replica.SubmitBatch(acksOf(req), batch)
	case fromFirst:
		s.pending = seam.SubmitFromFirstSequence(leader.Log, batch).(*log.Pending)
	default:
		s.pending = leader.Log.SubmitBatch(batch)
	}
	return s
}

func acksOf(req *kmsg.ProduceRequest) replica.Acks {
	if req.Acks == -1 {
		return replica.AcksAll
	}
	return replica.AcksLeader
}

// onlyBatch returns a partition's batch. What is not one whole batch of the present format
// is invalid and not corrupt, since a producer would send a corrupt one again.
func onlyBatch(records []byte) (record.Batch, error) {
	batch, rest, err := record.Split(records)
	switch {
	case errors.Is(err, record.ErrIncomplete) || err == nil && len(rest) > 0:
		return nil, fmt.Errorf("%w: a request has one whole batch for each partition", record.ErrInvalid)
	case err == nil && batch.Magic() < 2:
		return nil, fmt.Errorf("%w: a batch has magic %d, and only 2 is written", record.ErrInvalid, batch.Magic())
	}
	return batch, err
}

// settle waits for the outcomes. A transaction's batch is synced whatever the log's
// policy. Otherwise the broker could lose it in a power loss, and the producer would
// still commit the rest.
func settle(ctx context.Context, submissions []submission) {
	var syncs sync.WaitGroup
	for i := range submissions {
		s := &submissions[i]
		if s.replicated != nil {
			s.info, s.err = s.replicated.Wait(ctx)
		}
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
