package fetch

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/wire"
)

// respond hands the looks' batches to a response. An incremental one lists only the
// partitions of which there is news.
func (x *exchange) respond(looks []look) *wire.FetchResponse {
	resp := &wire.FetchResponse{FetchResponse: kmsg.NewPtrFetchResponse(), Incremental: isIncremental(x.req)}
	var last *topic
	for i := range looks {
		l := &looks[i]
		if resp.Incremental && !l.isNews() {
			l.close()
			continue
		}
		if t := l.entry.topic; t != last {
			resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: t.Name, TopicID: t.ID})
			last = t
		}
		listed := &resp.Topics[len(resp.Topics)-1]
		listed.Partitions = append(listed.Partitions, x.describe(l))
		var batches wire.Part
		if l.fetched != nil {
			batches = l.fetched
		}
		resp.Batches = append(resp.Batches, batches)
	}
	return resp
}

func (l *look) isNews() bool {
	return l.failed() || l.size > 0 || l.offsets.HighWatermark != l.entry.highWatermark || l.offsets.LogStart != l.entry.logStart
}

func (x *exchange) describe(l *look) kmsg.FetchResponseTopicPartition {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition = l.entry.partition
	if l.err != nil {
		p.ErrorCode, p.HighWatermark = x.sessions.code(l.err), -1
		if p.ErrorCode == kerr.KafkaStorageError.Code && x.req.Version < 6 {
			// Such a client does not know the code, and would not retry.
			p.ErrorCode = kerr.NotLeaderForPartition.Code
		}
		return p
	}
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = l.offsets.HighWatermark, l.offsets.LastStable, l.offsets.LogStart
	if l.diverging != nil {
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = l.diverging.epoch, l.diverging.end
		return p
	}
	for _, a := range l.fetched.Aborted {
		p.AbortedTransactions = append(p.AbortedTransactions,
			kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
	}
	return p
}
