package mirror_test

import (
	"bytes"
	"compress/gzip"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// stored returns the records of partition 0 as the log has them, but for their offsets.
func (l *link) stored(partition *log.Log) (records []record.Record) {
	for r, err := range partition.Records(log.Earliest, log.ReadCommitted) {
		require.NoError(l, err)
		r.Offset = 0
		records = append(records, r)
	}
	return records
}

func (l *link) requireSameRecords() {
	l.Helper()
	require.Equal(l, l.stored(l.log(l.from, "t")), l.stored(l.log(l.to, "t")))
}

func TestARecordThatFitsOnlyCompressedIsCopied(t *testing.T) {
	t.Parallel()
	for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		for _, stamps := range []string{"CreateTime", "LogAppendTime"} {
			t.Run(codec.String()+" "+stamps, func(t *testing.T) {
				l := newLink(t, map[string]*string{"max.message.bytes": new("10000"), "message.timestamp.type": &stamps})
				large := keyed(strings.Repeat("clause ", 10_000))
				earlier := record.Record{Value: []byte("earlier"), Timestamp: time.Now().Add(-time.Minute)}
				l.store(record.None, keyed("first"))
				l.store(codec, large)
				l.store(codec, keyed("trimmed"), earlier, large)
				l.store(record.None, keyed("last"))
				l.requireCopies(6)
				l.requireSameRecords()
				require.EqualValues(t, codec, l.to.Records("t")[0][1].Attrs.CompressionType())

				// Part of a batch cannot go as it came.
				require.NoError(t, l.to.Server.Catalog().Delete(t.Context(), "t"))
				l.from.Trim("t", 0, 3)
				l.requireCopies(3)
				l.requireSameRecords()
			})
		}
	}
}

func TestABatchThatOnlyTheBestCompressionFitsIsCopied(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for range 20_000 {
		text.WriteString("word" + strconv.Itoa(random.IntN(40)) + " ")
	}
	plain, err := record.AppendBatch(nil, record.Encoding{}, keyed(text.String()))
	require.NoError(t, err)
	var compressed bytes.Buffer
	w, err := gzip.NewWriterLevel(&compressed, gzip.BestCompression)
	require.NoError(t, err)
	_, err = w.Write(plain[record.HeaderSize:])
	require.NoError(t, err)
	require.NoError(t, w.Close())
	var b kmsg.RecordBatch
	require.NoError(t, b.ReadFrom(plain))
	b.Length += int32(compressed.Len() - len(b.Records))
	b.Attributes, b.Records = int16(record.Gzip), compressed.Bytes()

	for _, stamps := range []string{"CreateTime", "LogAppendTime"} {
		t.Run(stamps, func(t *testing.T) {
			batch := record.Batch(b.AppendTo(nil))
			batch.SetMaxTimestamp(b.MaxTimestamp) // for its checksum
			l := newLink(t, map[string]*string{"max.message.bytes": new(strconv.Itoa(len(batch))), "message.timestamp.type": &stamps})
			l.store(record.None, keyed("first"))
			_, err := l.log(l.from, "t").AppendBatch(batch)
			require.NoError(t, err)
			l.requireCopies(2)
			l.requireSameRecords()
		})
	}
}

func TestARecordIsCompressedToFitALowerLimit(t *testing.T) {
	l := newLink(t, nil)
	l.to.Create("t", 2, map[string]*string{"max.message.bytes": new("1000")})
	l.store(record.None, keyed(strings.Repeat("x", 100_000)))
	l.requireCopies(1)
	l.requireSameRecords()
}

func TestARecordOfExactlyTheLimitIsCopied(t *testing.T) {
	full := keyed(noise(3000))
	l := newLink(t, map[string]*string{"max.message.bytes": new(strconv.FormatInt(record.EncodedSize(full), 10))})
	l.store(record.None, keyed("trimmed"), keyed("first"))
	l.store(record.None, full)
	l.from.Trim("t", 0, 1)
	l.requireCopies(2)
	l.requireSameRecords()
}

func TestTimestampsOfEveryMagnitudeAreKept(t *testing.T) {
	l := newLink(t, nil)
	const microseconds, nanoseconds = 1_700_000_000_000_000, 1_700_000_000_000_000_000
	for _, millis := range []int64{record.NoTimestamp, 0, microseconds, nanoseconds} {
		l.store(record.Snappy, keyed("now"), record.Record{Timestamp: time.UnixMilli(millis)})
		l.requireCopies(2)
	}
	l.requireCopies(0)
	l.requireSameRecords()
}
