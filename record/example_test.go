package record_test

import (
	"fmt"
	"log"

	"github.com/strake/strake/record"
)

func Example() {
	data, err := record.AppendBatch(nil, record.Encoding{Codec: record.Zstd},
		record.Record{Key: []byte("pear"), Value: []byte("green")},
		record.Record{Key: []byte("plum"), Value: []byte("purple")})
	if err != nil {
		log.Fatal(err)
	}

	var d record.Decoder
	for len(data) > 0 {
		var b record.Batch
		if b, data, err = record.Split(data); err != nil {
			log.Fatal(err)
		}
		if err := b.CheckCRC(); err != nil {
			log.Fatal(err)
		}
		if err := d.Reset(b); err != nil {
			log.Fatal(err)
		}
		for v := d.Next(); v != nil; v = d.Next() {
			fmt.Printf("%d %s=%s\n", v.Offset, v.Key, v.Value)
		}
		if err := d.Err(); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// 0 pear=green
	// 1 plum=purple
}

func ExampleDecoder_Rewrite() {
	data, err := record.AppendBatch(nil, record.Encoding{},
		record.Record{Key: []byte("pear"), Value: []byte("green")},
		record.Record{Key: []byte("plum")})
	if err != nil {
		log.Fatal(err)
	}

	var d record.Decoder
	data, err = d.Rewrite(nil, data, record.Rewrite{
		Codec: record.LZ4,
		Keep:  func(v *record.View) bool { return v.Value != nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	b := record.Batch(data)
	fmt.Printf("%d record in offsets %d to %d, %v\n", b.Count(), b.BaseOffset(), b.LastOffset(), b.Codec())
	// Output: 1 record in offsets 0 to 1, lz4
}

func ExampleBatch_Marker() {
	b := record.Batch(record.AppendMarker(nil, record.Marker{ProducerID: 7, Commit: true}, 1_700_000_000_000))
	if m, ok, err := b.Marker(); err == nil && ok {
		fmt.Printf("%+v\n", m)
	}
	// Output: {ProducerID:7 ProducerEpoch:0 CoordinatorEpoch:0 Commit:true}
}
