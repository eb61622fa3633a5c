package record_test

import (
	"fmt"
	"testing"

	"github.com/strake/strake/record"
)

// benchmarkBatches runs step on one record, and on a hundred with each codec.
func benchmarkBatches(b *testing.B, step func(record.Batch, []record.Record) error) {
	run := func(c record.Codec, n int) {
		b.Run(fmt.Sprintf("%v/%d", c, n), func(b *testing.B) {
			records := sampleRecords(n)
			batch := encode(b, record.Encoding{Codec: c}, records...)
			b.SetBytes(record.EncodedSize(records...))
			b.ReportAllocs()
			for b.Loop() {
				if err := step(batch, records); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run(record.None, 1)
	for _, c := range codecs {
		run(c, 100)
	}
}

func BenchmarkAppendBatch(b *testing.B) {
	var buf []byte
	benchmarkBatches(b, func(batch record.Batch, records []record.Record) (err error) {
		buf, err = record.AppendBatch(buf[:0], record.Encoding{Codec: batch.Codec()}, records...)
		return err
	})
}

func BenchmarkDecode(b *testing.B) {
	var d record.Decoder
	benchmarkBatches(b, func(batch record.Batch, _ []record.Record) error {
		if err := d.Reset(batch); err != nil {
			return err
		}
		for range batch.Count() {
			d.Next()
		}
		return d.Err()
	})
}

func BenchmarkValidate(b *testing.B) {
	var d record.Decoder
	benchmarkBatches(b, func(batch record.Batch, _ []record.Record) error {
		if err := batch.CheckCRC(); err != nil {
			return err
		}
		_, err := d.Validate(batch)
		return err
	})
}

func BenchmarkRewrite(b *testing.B) {
	var d record.Decoder
	var buf []byte
	even := func(v *record.View) bool { return v.Offset%2 == 0 }
	benchmarkBatches(b, func(batch record.Batch, _ []record.Record) (err error) {
		buf, err = d.Rewrite(buf[:0], batch, record.Rewrite{Codec: batch.Codec(), Keep: even})
		return err
	})
}
