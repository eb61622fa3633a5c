package txn_test

import (
	"fmt"
	"log"

	"github.com/strake/strake/index"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func Example() {
	var s txn.State
	enc := record.Encoding{Producer: &record.Producer{ID: 7}, Transactional: true}
	encoded, err := record.AppendBatch(nil, enc, record.Record{Value: []byte("order")})
	if err != nil {
		log.Fatal(err)
	}
	batch := record.Batch(encoded)

	// The producer sends its batch twice, and only the first is written.
	for range 2 {
		switch d, duplicate, err := s.Check(batch); {
		case err != nil:
			log.Fatal(err)
		case duplicate:
			fmt.Println("already at offset", d.FirstOffset)
		default:
			batch.SetBaseOffset(100)
			s.Apply(batch)
		}
	}

	// Its coordinator aborts the transaction.
	abort := record.Marker{ProducerID: 7}
	if err := s.CheckMarker(abort, txn.SameEpoch); err != nil {
		log.Fatal(err)
	}
	marker := record.Batch(record.AppendMarker(nil, abort, batch.MaxTimestamp()))
	marker.SetBaseOffset(101)
	if aborted, ok := s.Apply(marker); ok {
		fmt.Println("hidden:", txn.NewFilter([]index.Aborted{aborted}).Aborted(batch))
	}

	// Readers wait until the marker is replicated.
	for _, highWatermark := range []int64{101, 102} {
		s.Advance(highWatermark)
		stable := highWatermark
		if first, ok := s.FirstUnstable(); ok {
			stable = min(stable, first)
		}
		fmt.Println("last stable offset:", stable)
	}
	// Output:
	// already at offset 100
	// hidden: true
	// last stable offset: 100
	// last stable offset: 102
}
