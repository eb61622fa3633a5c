package txn_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/strake/strake/txn"
)

// BenchmarkAppend is what a leader asks for each batch, with every producer in
// a transaction. Shuffled producers defeat the processor's prefetching.
func BenchmarkAppend(b *testing.B) {
	for _, order := range []string{"in turn", "shuffled"} {
		for _, open := range []int{10, 100_000} {
			b.Run(fmt.Sprintf("%s/open=%d", order, open), func(b *testing.B) {
				ids := make([]int64, open)
				var s txn.State
				for i := range ids {
					ids[i] = int64(i)
					s.Apply(txnData(ids[i]).at(ids[i]))
				}
				if order == "shuffled" {
					rand.New(rand.NewPCG(1, 2)).Shuffle(open, func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
				}
				appendInTurn(b, &s, ids)
			})
		}
	}
}

func appendInTurn(b *testing.B, s *txn.State, ids []int64) {
	// SetProducer would spend most of the time on the CRC.
	const producerIDAt, baseSequenceAt = 43, 53
	batch := txnData(0).at(0)
	turn, sequence, offset := 0, uint32(1), int64(len(ids))
	b.ReportAllocs()
	for b.Loop() {
		binary.BigEndian.PutUint64(batch[producerIDAt:], uint64(ids[turn]))
		binary.BigEndian.PutUint32(batch[baseSequenceAt:], sequence)
		batch.SetBaseOffset(offset)
		if _, duplicate, err := s.Check(batch); err != nil || duplicate {
			b.Fatal(duplicate, err)
		}
		s.Apply(batch)
		if first, ok := s.FirstUnstable(); !ok || first != 0 {
			b.Fatal(first, ok)
		}
		offset++
		if turn++; turn == len(ids) {
			turn, sequence = 0, sequence+1
		}
	}
}
