package kafka

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A submission is one partition's batch on its way to the disk.
type submission struct {
	log     *log.Log
	pending *log.Pending
	err     error
}

// produce submits every batch before it waits for any, so that all the
// partitions sync at once.
func (n *Node) produce(req *kmsg.ProduceRequest) (kmsg.Response, error) {
	var submissions []submission
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			submissions = append(submissions, n.submit(req, t.Topic, p))
		}
	}
	resp := kmsg.NewPtrProduceResponse()
	var failure error
	for _, t := range req.Topics {
		topic := kmsg.ProduceResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			partition, err := submissions[0].wait()
			if submissions = submissions[1:]; err != nil {
				partition.ErrorCode, partition.ErrorMessage = n.explain(err)
				failure = err
			}
			partition.Partition = p.Partition
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if req.Acks == 0 {
		return nil, failure // hanging up is the only way to tell this client
	}
	return resp, nil
}

func (n *Node) submit(req *kmsg.ProduceRequest, topic string, p kmsg.ProduceRequestTopicPartition) submission {
	switch {
	case req.Version < 3:
		return submission{err: kerr.UnsupportedVersion}
	case req.Acks < -1 || req.Acks > 1:
		return submission{err: kerr.InvalidRequiredAcks}
	}
	l, err := n.catalog.Log(topic, p.Partition)
	if err != nil { // its message would repeat the topic's name for each partition
		return submission{err: kerr.ErrorForCode(n.code(err))}
	}
	batch, rest, err := record.Split(p.Records)
	if err == nil && len(rest) > 0 {
		err = fmt.Errorf("%w: a request has one batch for each partition", record.ErrInvalid)
	}
	if err != nil {
		return submission{err: err}
	}
	return submission{log: l, pending: l.SubmitBatch(batch)}
}

func (s submission) wait() (kmsg.ProduceResponseTopicPartition, error) {
	p := kmsg.NewProduceResponseTopicPartition()
	p.BaseOffset = -1
	if s.err != nil {
		return p, s.err
	}
	info, err := s.pending.Wait()
	if p.LogStartOffset = s.log.Offsets().LogStart; err != nil {
		return p, err
	}
	p.BaseOffset = info.FirstOffset
	if !info.AppendTime.IsZero() {
		p.LogAppendTime = info.AppendTime.UnixMilli()
	}
	return p, nil
}
