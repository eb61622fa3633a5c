package wire

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/budget"
)

// Batches of up to maxCopied bytes are copied into the encoding, while that has at most
// [budget.Free]. A consumer that keeps up then gets its answer in one write instead of three.
const maxCopied = 4 << 10

// A FetchResponse is a kmsg.FetchResponse whose batches are still in their files. Of the
// tagged fields, Brokers and a partition's DivergingEpoch and CurrentLeader are sent.
type FetchResponse struct {
	*kmsg.FetchResponse
	// Batches stands for the RecordBatches of each partition, in their order.
	// Nil is none.
	Batches []Part
	// Incremental says that it lists a session's partitions, and not the request's.
	Incremental bool
}

// BatchBytes returns the size of all the batches.
func (f *FetchResponse) BatchBytes() (size int64) {
	for _, batches := range f.Batches {
		size += sizeOf(batches)
	}
	return size
}

func sizeOf(batches Part) int64 {
	if batches == nil {
		return 0
	}
	return batches.Size()
}

// Close closes the batches that need it.
func (f *FetchResponse) Close() (err error) {
	for _, batches := range f.Batches {
		if lent, ok := batches.(io.Closer); ok {
			err = errors.Join(err, lent.Close())
		}
	}
	return err
}

// splice encodes versions 4 to 18, and splits the encoding where batches belong.
func (f *FetchResponse) splice(out []byte) (head []byte, rest []Part, err error) {
	e := fetchEncoder{out: out, version: f.Version, flexible: f.IsFlexible()}
	e.out = kbin.AppendInt32(e.out, f.ThrottleMillis)
	if f.Version >= 7 {
		e.out = kbin.AppendInt32(kbin.AppendInt16(e.out, f.ErrorCode), f.SessionID)
	}
	e.length(len(f.Topics))
	next := 0
	for _, t := range f.Topics {
		e.topic(&t)
		e.length(len(t.Partitions))
		for i := range t.Partitions {
			e.partition(&t.Partitions[i], f.Batches[next])
			next++
		}
		e.noTags()
	}
	e.brokers(f.Brokers)
	e.splits = append(e.splits, split{at: len(e.out)})
	for i, s := range e.splits[:len(e.splits)-1] {
		rest = append(rest, s.batches, bytes.NewReader(e.out[s.at:e.splits[i+1].at]))
	}
	return e.out[:e.splits[0].at], rest, e.err
}

type fetchEncoder struct {
	out      []byte
	splits   []split
	version  int16
	flexible bool
	err      error
}

// A split is a place in the encoding where batches belong.
type split struct {
	at      int
	batches Part
}

// length encodes that of an array or of bytes. Null is -1.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.out = kbin.AppendUvarint(e.out, uint32(n+1))
	} else {
		e.out = kbin.AppendInt32(e.out, int32(n))
	}
}

func (e *fetchEncoder) noTags() {
	if e.flexible {
		e.out = append(e.out, 0)
	}
}

func (e *fetchEncoder) topic(t *kmsg.FetchResponseTopic) {
	switch {
	case e.version >= 13:
		e.out = kbin.AppendUuid(e.out, t.TopicID)
	case e.flexible:
		e.out = kbin.AppendCompactString(e.out, t.Topic)
	default:
		e.out = kbin.AppendString(e.out, t.Topic)
	}
}

func (e *fetchEncoder) partition(p *kmsg.FetchResponseTopicPartition, batches Part) {
	e.out = kbin.AppendInt16(kbin.AppendInt32(e.out, p.Partition), p.ErrorCode)
	e.out = kbin.AppendInt64(kbin.AppendInt64(e.out, p.HighWatermark), p.LastStableOffset)
	if e.version >= 5 {
		e.out = kbin.AppendInt64(e.out, p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		e.length(-1)
	} else {
		e.length(len(p.AbortedTransactions))
	}
	for _, a := range p.AbortedTransactions {
		e.out = kbin.AppendInt64(kbin.AppendInt64(e.out, a.ProducerID), a.FirstOffset)
		e.noTags()
	}
	if e.version >= 11 {
		e.out = kbin.AppendInt32(e.out, p.PreferredReadReplica)
	}
	e.batches(batches)
	if e.flexible {
		e.partitionTags(p)
	}
}

func (e *fetchEncoder) partitionTags(p *kmsg.FetchResponseTopicPartition) {
	count := len(e.out)
	e.noTags()
	if diverging := p.DivergingEpoch; diverging.EndOffset >= 0 {
		const tag, tagBytes = 0, 4 + 8 + 1
		e.out[count]++
		e.out = append(e.out, tag, tagBytes)
		e.out = kbin.AppendInt64(kbin.AppendInt32(e.out, diverging.Epoch), diverging.EndOffset)
		e.noTags()
	}
	if leader := p.CurrentLeader; leader.LeaderID >= 0 {
		const tag, tagBytes = 1, 4 + 4 + 1
		e.out[count]++
		e.out = append(e.out, tag, tagBytes)
		e.out = kbin.AppendInt32(kbin.AppendInt32(e.out, leader.LeaderID), leader.LeaderEpoch)
		e.noTags()
	}
}

// brokers encodes the tagged fields of the response itself.
func (e *fetchEncoder) brokers(brokers []kmsg.FetchResponseBroker) {
	if len(brokers) == 0 || !e.flexible {
		e.noTags()
		return
	}
	list := fetchEncoder{flexible: true}
	list.length(len(brokers))
	for _, b := range brokers {
		list.out = kbin.AppendCompactString(kbin.AppendInt32(list.out, b.NodeID), b.Host)
		list.out = kbin.AppendCompactNullableString(kbin.AppendInt32(list.out, b.Port), b.Rack)
		list.noTags()
	}
	const tags, tag = 1, 0
	e.out = kbin.AppendUvarint(append(e.out, tags, tag), uint32(len(list.out)))
	e.out = append(e.out, list.out...)
}

func (e *fetchEncoder) batches(batches Part) {
	size := int(sizeOf(batches))
	e.length(size)
	switch {
	case size == 0:
	case size > maxCopied || len(e.out)+size > budget.Free:
		e.splits = append(e.splits, split{len(e.out), batches})
	default:
		// A buffer that reads from a file makes room for more, unless it has some.
		copied := bytes.NewBuffer(slices.Grow(e.out, size+bytes.MinRead))
		_, err := batches.WriteTo(copied)
		e.out, e.err = copied.Bytes(), cmp.Or(e.err, err)
	}
}
