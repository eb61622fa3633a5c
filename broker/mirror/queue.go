package mirror

import (
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/record"
)

// usualBatchBytes bounds, before compression, a batch that is made of several records.
const usualBatchBytes = 1 << 20

// A queue is what remains to be written to one partition.
type queue struct {
	partition int32
	batches   []peer.Batch
	// most is the number of records that a batch may have. It is halved at each refusal,
	// until the first record that the destination refuses is sent alone.
	most int
}

// A shipment is the records at the head of a queue, as a batch, and its outcome.
type shipment struct {
	*queue
	records []*kgo.Record
	batch   record.Batch

	// offset is that of the first copy, if err is nil.
	offset int64
	err    error
}

func newQueues(batches []peer.Batch) []*queue {
	var queues []*queue
	byPartition := make(map[int32]*queue)
	for _, b := range batches {
		partition := b.Records[0].Partition
		q := byPartition[partition]
		if q == nil {
			q = &queue{partition: partition, most: math.MaxInt}
			byPartition[partition] = q
			queues = append(queues, q)
		}
		q.batches = append(q.batches, b)
	}
	return queues
}

func (q *queue) empty() bool { return len(q.batches) == 0 }

// next returns the next shipment, and leaves the queue as it is. Small batches are
// joined, since each takes a round trip. One that is too large to be joined keeps the
// source's encoding, if it can.
func (q *queue) next(usual kgo.Compressor, limit int) *shipment {
	head, room := q.batches[0], min(limit, usualBatchBytes)
	if head.Stored != nil && len(head.Stored) <= limit && len(head.Records) <= q.most && plainSize(head) > room {
		if batch := reframe(head); batch != nil {
			return &shipment{queue: q, records: head.Records, batch: batch}
		}
	}
	records := q.take(room)
	return &shipment{queue: q, records: records, batch: encode(records, usual, limit)}
}

// take returns at least one record. It divides only the first batch, so that a
// later one is still whole when its turn comes.
func (q *queue) take(room int) []*kgo.Record {
	var records []*kgo.Record
	size := record.HeaderSize
	for i, b := range q.batches {
		if i > 0 && size+plainSize(b)-record.HeaderSize > room {
			break
		}
		for _, r := range b.Records {
			size += encodedSize(r)
			if len(records) == q.most || len(records) > 0 && size > room {
				return records
			}
			records = append(records, r)
		}
	}
	return records
}

func plainSize(b peer.Batch) int {
	size := record.HeaderSize
	for _, r := range b.Records {
		size += encodedSize(r)
	}
	return size
}

func (q *queue) drop(count int) {
	for count > 0 {
		head := &q.batches[0]
		dropped := min(count, len(head.Records))
		head.Records = head.Records[dropped:]
		head.Stored = nil
		count -= dropped
		if len(head.Records) == 0 {
			q.batches = q.batches[1:]
		}
	}
}
