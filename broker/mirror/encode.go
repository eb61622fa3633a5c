package mirror

import (
	"bytes"
	"encoding/binary"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/record"
)

// The encoding here is franz-go's and not package record's, which refuses some of
// what Kafka stores, such as a header key that is not UTF-8. Whether a record is
// acceptable is for the destination to say.

var compressors = map[record.Codec]func() kgo.Compressor{
	record.Gzip:   lazyCompressor(kgo.GzipCompression()),
	record.Snappy: lazyCompressor(kgo.SnappyCompression()),
	record.LZ4:    lazyCompressor(kgo.Lz4Compression()),
	record.Zstd:   lazyCompressor(kgo.ZstdCompression()),
}

func lazyCompressor(codec kgo.CompressionCodec) func() kgo.Compressor {
	return sync.OnceValue(func() kgo.Compressor {
		compressor, _ := kgo.DefaultCompressor(codec) // which fails only for an unknown codec
		return compressor
	})
}

// encodedSize is at least what a record adds to an uncompressed batch.
func encodedSize(r *kgo.Record) int {
	const lengthBytes = binary.MaxVarintLen32
	size := 1 + binary.MaxVarintLen64 + 5*lengthBytes + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += 2*lengthBytes + len(h.Key) + len(h.Value)
	}
	return size
}

// encode returns records as a batch that has no producer yet. It compresses them as
// the first was compressed, or with the usual compressor, which may be nil, if that
// was not. When the result is over the limit it tries the stronger codecs too.
func encode(records []*kgo.Record, usual kgo.Compressor, limit int) record.Batch {
	b := plainBatch(records)
	plain := b.Records
	try := func(compressor kgo.Compressor) {
		compressed, codec := compressor.Compress(new(bytes.Buffer), plain)
		if codec != kgo.CodecError && len(compressed) < len(b.Records) {
			b.Records, b.Attributes = compressed, int16(codec)
		}
	}
	if own := compressors[record.Codec(records[0].Attrs.CompressionType())]; own != nil {
		try(own())
	} else if usual != nil {
		try(usual)
	}
	for _, codec := range []record.Codec{record.Gzip, record.Zstd} {
		if record.HeaderSize+len(b.Records) > limit {
			try(compressors[codec]())
		}
	}
	return frame(b)
}

func plainBatch(records []*kgo.Record) kmsg.RecordBatch {
	now := time.Now().UnixMilli()
	millis := func(r *kgo.Record) int64 {
		if r.Timestamp.IsZero() { // a pair, or a message of the oldest format
			return now
		}
		return r.Timestamp.UnixMilli()
	}
	b := kmsg.RecordBatch{NumRecords: int32(len(records)), FirstTimestamp: millis(records[0]), MaxTimestamp: record.NoTimestamp}
	var encoded []byte
	var headers []kmsg.Header
	for i, r := range records {
		headers = headers[:0]
		for _, h := range r.Headers {
			headers = append(headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		b.MaxTimestamp = max(b.MaxTimestamp, millis(r))
		fields := kmsg.Record{TimestampDelta64: millis(r) - b.FirstTimestamp, OffsetDelta: int32(i), Key: r.Key, Value: r.Value, Headers: headers}
		// The length comes first, and takes one byte while it is zero.
		encoded = fields.AppendTo(encoded[:0])
		b.Records = binary.AppendVarint(b.Records, int64(len(encoded)-1))
		b.Records = append(b.Records, encoded[1:]...)
	}
	return b
}

// reframe returns a batch with the very bytes that the source's producer made of
// its records, which another compressor may not get as small. It returns nil if
// these would not decode to just those records, as after compaction.
func reframe(source peer.Batch) record.Batch {
	stored := source.Stored
	if stored.Magic() != 2 || int(stored.Count()) != len(source.Records) {
		return nil
	}
	b := kmsg.RecordBatch{
		Attributes: int16(stored.Codec()), NumRecords: stored.Count(), Records: stored[record.HeaderSize:],
		FirstTimestamp: stored.BaseTimestamp(), MaxTimestamp: stored.MaxTimestamp(),
	}
	if stored.IsLogAppendTime() {
		b.FirstTimestamp = b.MaxTimestamp
	}
	batch := frame(b)
	var decoder record.Decoder
	if decoder.Reset(batch) != nil {
		return nil
	}
	for i, r := range source.Records {
		v := decoder.Next()
		if v == nil || v.Offset != int64(i) || v.Timestamp != r.Timestamp.UnixMilli() {
			return nil
		}
	}
	return batch
}

// frame completes a batch's header but for the producer and the checksum, which
// [record.Batch.SetProducer] writes.
func frame(b kmsg.RecordBatch) record.Batch {
	const throughLength = 12
	b.Magic, b.PartitionLeaderEpoch, b.LastOffsetDelta = 2, -1, b.NumRecords-1
	b.Length = int32(record.HeaderSize - throughLength + len(b.Records))
	return b.AppendTo(make([]byte, 0, record.HeaderSize+len(b.Records)))
}
