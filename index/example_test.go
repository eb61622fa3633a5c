package index_test

import (
	"fmt"

	"github.com/strake/strake/index"
)

// Index a segment of ten batches, each of 100 records and 3,000 bytes, and find
// where to start scanning it.
func Example() {
	builder := index.NewBuilder(4096)
	for i := range int64(10) {
		lastOffset, timestamp, position := 100*i+99, 1700000000000+1000*i, 3000*i
		builder.Add(lastOffset, timestamp, position, 3000)
	}
	set := builder.Final() // each field is the contents of a file

	byOffset, _ := set.Offsets.Floor(550)
	fmt.Println("offset 550: scan from byte", byOffset.Position)

	byTime, _ := set.Times.Floor(1700000007500)
	byOffset, _ = set.Offsets.Floor(int64(byTime.Offset))
	fmt.Println("7.5 seconds in: scan from byte", byOffset.Position)
	// Output:
	// offset 550: scan from byte 12000
	// 7.5 seconds in: scan from byte 18000
}
