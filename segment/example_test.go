package segment_test

import (
	"context"
	"fmt"
	"os"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	path, err := os.MkdirTemp("", "segments")
	check(err)
	defer os.RemoveAll(path)

	dir := &segment.Dir{Path: path}
	w, err := dir.Create("00000000000000000100.log", 1<<20)
	check(err)
	defer w.Close()
	defer w.Segment().Retire()
	for _, value := range []string{"a", "b", "c"} {
		b, err := record.AppendBatch(nil, record.Encoding{}, record.Record{Value: []byte(value)})
		check(err)
		record.Batch(b).SetBaseOffset(w.Staged().End)
		check(w.Stage(b, nil))
	}
	check(w.Flush())
	w.Publish(1700000000000)

	check(w.Segment().Read(context.Background(), func(c *segment.Cursor) error {
		check(c.SeekOffset(102))
		fmt.Println("offset 102 is at byte", c.Position())
		return nil
	}))
	// Output: offset 102 is at byte 138
}
