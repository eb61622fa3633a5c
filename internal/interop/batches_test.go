//go:build kafka

package interop

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/strake/strake/record"
)

// split returns the whole batches at the start of data.
func split(data []byte) (batches []record.Batch) {
	for {
		b, rest, err := record.Split(data)
		if err != nil {
			return batches
		}
		batches, data = append(batches, b), rest
	}
}

func decode(b record.Batch) (records []record.Record, err error) {
	decoder := record.Decoder{Retain: true}
	if err := decoder.Reset(b); err != nil {
		return nil, err
	}
	for view := decoder.Next(); view != nil; view = decoder.Next() {
		records = append(records, view.Record())
	}
	return records, decoder.Err()
}

// sameBatch reports whether two batches have the same bytes or, if either side
// may have compressed them anew, the same header and records.
func sameBatch(a, b record.Batch, recompressed bool) bool {
	if bytes.Equal(a, b) {
		return true
	}
	const attributes = 21 // where the header goes on after the length and the CRC
	if !recompressed || a.Codec() == record.None || b.CheckCRC() != nil ||
		a.BaseOffset() != b.BaseOffset() || a.LeaderEpoch() != b.LeaderEpoch() ||
		!bytes.Equal(a[attributes:record.HeaderSize], b[attributes:record.HeaderSize]) {
		return false
	}
	pair := [2]uint32{a.CRC(), b.CRC()}
	if !sameRecords[pair] {
		inA, errA := decode(a)
		inB, errB := decode(b)
		sameRecords[pair] = errA == nil && errB == nil && reflect.DeepEqual(inA, inB)
	}
	return sameRecords[pair]
}

// sameRecords spares decompressing two batches again after every step.
var sameRecords = map[[2]uint32]bool{}

func sameBatches(a, b []record.Batch, recompressed bool) bool {
	return slices.EqualFunc(a, b, func(a, b record.Batch) bool { return sameBatch(a, b, recompressed) })
}

// describe gives each batch a line.
func describe(batches []record.Batch) string {
	var text strings.Builder
	for _, b := range batches {
		fmt.Fprintf(&text, "\n\t%d..%d %dB %s leader=%d time=%d..%d", b.BaseOffset(), b.LastOffset(),
			len(b), b.Codec(), b.LeaderEpoch(), b.BaseTimestamp(), b.MaxTimestamp())
		if b.ProducerID() != record.NoProducer {
			fmt.Fprintf(&text, " producer=%d/%d/%d txn=%t", b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), b.IsTransactional())
		}
		if _, ok := b.DeleteHorizon(); ok {
			text.WriteString(" horizon")
		}
		if b.IsControl() {
			marker, ok, _ := b.Marker()
			fmt.Fprintf(&text, " marker=%t commit=%t", ok, marker.Commit)
			continue
		}
		records, _ := decode(b)
		for _, r := range records {
			fmt.Fprintf(&text, " %d:%s@%d", r.Offset, r.Key, r.Timestamp.UnixMilli())
			if r.Value == nil {
				text.WriteString("(tombstone)")
			}
		}
	}
	return text.String()
}
