package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Part is a piece of a response that can write itself, such as stored batches.
type Part interface {
	io.WriterTo
	Size() int64
}

// A FetchResponse is a kmsg.FetchResponse whose batches are still in their files.
type FetchResponse struct {
	*kmsg.FetchResponse
	// Batches stands for the RecordBatches of each partition, in their order.
	// Nil is none.
	Batches []Part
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

// Frame encodes the response to req, in its version, as parts to be written one
// after another. A version that is too new is answered in version 0.
func Frame(req Request, resp kmsg.Response) ([]Part, error) {
	version := req.Body.GetVersion()
	if !Supports(kmsg.Key(req.Body.Key()), version) {
		version = 0
	}
	resp.SetVersion(version)
	head := kbin.AppendInt32(make([]byte, 4, 128), req.CorrelationID)
	// A client reads ApiVersions before it knows what the broker speaks.
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		head = append(head, 0) // no tags
	}
	var rest []Part
	if fetch, ok := resp.(*FetchResponse); ok {
		head, rest = fetch.splice(head)
	} else {
		head = resp.AppendTo(head)
	}
	size := int64(len(head)) - 4
	for _, part := range rest {
		size += part.Size()
	}
	if head == nil || size > math.MaxInt32 {
		return nil, fmt.Errorf("the %s response does not fit the protocol", kmsg.NameForKey(resp.Key()))
	}
	binary.BigEndian.PutUint32(head, uint32(size))
	return append([]Part{bytes.NewReader(head)}, rest...), nil
}

// splice encodes versions 4 to 11, and splits the encoding where batches belong.
func (f *FetchResponse) splice(out []byte) (head []byte, rest []Part) {
	type split struct {
		at      int
		batches Part
	}
	var splits []split
	out = kbin.AppendInt32(out, f.ThrottleMillis)
	if f.Version >= 7 {
		out = kbin.AppendInt32(kbin.AppendInt16(out, f.ErrorCode), f.SessionID)
	}
	out = kbin.AppendArrayLen(out, len(f.Topics))
	next := 0
	for _, t := range f.Topics {
		out = kbin.AppendArrayLen(kbin.AppendString(out, t.Topic), len(t.Partitions))
		for i := range t.Partitions {
			out = appendPartition(out, f.Version, &t.Partitions[i])
			if batches := f.Batches[next]; batches == nil || batches.Size() == 0 {
				out = kbin.AppendInt32(out, 0)
			} else {
				out = kbin.AppendInt32(out, int32(batches.Size()))
				splits = append(splits, split{len(out), batches})
			}
			next++
		}
	}
	splits = append(splits, split{at: len(out)})
	for i, s := range splits[:len(splits)-1] {
		rest = append(rest, s.batches, bytes.NewReader(out[s.at:splits[i+1].at]))
	}
	return out[:splits[0].at], rest
}

func appendPartition(out []byte, version int16, p *kmsg.FetchResponseTopicPartition) []byte {
	out = kbin.AppendInt16(kbin.AppendInt32(out, p.Partition), p.ErrorCode)
	out = kbin.AppendInt64(kbin.AppendInt64(out, p.HighWatermark), p.LastStableOffset)
	if version >= 5 {
		out = kbin.AppendInt64(out, p.LogStartOffset)
	}
	out = kbin.AppendNullableArrayLen(out, len(p.AbortedTransactions), p.AbortedTransactions == nil)
	for _, a := range p.AbortedTransactions {
		out = kbin.AppendInt64(kbin.AppendInt64(out, a.ProducerID), a.FirstOffset)
	}
	if version >= 11 {
		out = kbin.AppendInt32(out, p.PreferredReadReplica)
	}
	return out
}
