package peer

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/record"
)

// LastExactMillis is in the year 2262. franz-go decodes a timestamp by way of
// nanoseconds, so a later one, such as microseconds that were taken for
// milliseconds, wraps round.
const LastExactMillis = math.MaxInt64 / int64(time.Millisecond)

// A Batch is records of one partition, at least one, that are stored together.
type Batch struct {
	Records []*kgo.Record
	// Stored is the batch as the broker sent it, which may hold more records. It is
	// nil for records that do not stand for such a batch.
	Stored record.Batch
}

// intoBatches gives each record to the batch of a fetch that it was decoded from.
func intoBatches(fetched []byte, records []*kgo.Record) ([]Batch, error) {
	var batches []Batch
	for len(records) > 0 {
		stored, rest, err := record.Split(fetched)
		if err != nil {
			return nil, err
		}
		fetched = rest
		count := 0
		for count < len(records) && records[count].Offset <= stored.LastOffset() {
			count++
		}
		if count == 0 {
			continue
		}
		b := Batch{Records: records[:count], Stored: stored}
		if stored.MaxTimestamp() > LastExactMillis {
			if err := b.restoreTimestamps(); err != nil {
				return nil, err
			}
		}
		batches = append(batches, b)
		records = records[count:]
	}
	return batches, nil
}

func (b Batch) restoreTimestamps() error {
	var decoder record.Decoder
	if err := decoder.Reset(b.Stored); err != nil {
		return err
	}
	records := b.Records
	for v := decoder.Next(); v != nil && len(records) > 0; v = decoder.Next() {
		if v.Offset == records[0].Offset {
			records[0].Timestamp = time.UnixMilli(v.Timestamp)
			records = records[1:]
		}
	}
	return decoder.Err()
}
