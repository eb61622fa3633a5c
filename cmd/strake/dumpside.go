package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/snapshot"
	"github.com/strake/strake/txn"
)

// The sizes of an entry in each index.
var (
	offsetEntryBytes = len(index.Offsets{}.Append(index.OffsetEntry{}))
	timeEntryBytes   = len(index.Times{}.Append(index.TimeEntry{}))
	abortEntryBytes  = len(index.Aborts{}.Append(index.Aborted{}))
)

func wholeFile(dump func(data []byte, base int64)) dumpFunc {
	return func(_ context.Context, path string, base int64) error {
		data, err := os.ReadFile(path)
		if err == nil {
			dump(data, base)
		}
		return err
	}
}

// dumpEntries prints count entries of an index, each with a function that says
// whether it is in order. An index has no checksum, so that is all it can check.
func (d *dumper) dumpEntries(data []byte, entryBytes, count int, printEntry func(i int) (inOrder bool)) {
	for i := range count {
		if !printEntry(i) {
			d.damagef(int64(i*entryBytes), "the entry is out of order")
		}
	}
	if extra := len(data) % entryBytes; extra > 0 {
		d.damagef(int64(len(data)-extra), "the file ends inside an entry")
	}
}

func (d *dumper) dumpOffsetIndex(data []byte, base int64) {
	entries := index.Offsets(data).Trim()
	last := index.OffsetEntry{Offset: -1}
	d.dumpEntries(data, offsetEntryBytes, entries.Len(), func(i int) bool {
		before := last
		last = entries.At(i)
		fmt.Fprintf(d.out, "entry offset=%d position=%d\n", base+int64(last.Offset), last.Position)
		return last.Offset > before.Offset && last.Position >= before.Position
	})
}

func (d *dumper) dumpTimeIndex(data []byte, base int64) {
	entries := index.Times(data).Trim()
	last := index.TimeEntry{Timestamp: -1}
	d.dumpEntries(data, timeEntryBytes, entries.Len(), func(i int) bool {
		before := last
		last = entries.At(i)
		fmt.Fprintf(d.out, "entry timestamp=%d offset=%d\n", last.Timestamp, base+int64(last.Offset))
		return last.Timestamp >= before.Timestamp && last.Offset >= before.Offset
	})
}

func (d *dumper) dumpTxnIndex(data []byte, base int64) {
	entries := index.Aborts(data)
	last := index.Aborted{LastOffset: base - 1}
	d.dumpEntries(data, abortEntryBytes, entries.Len(), func(i int) bool {
		before := last
		last = entries.At(i)
		fmt.Fprintf(d.out, "aborted producer_id=%d first_offset=%d last_offset=%d last_stable_offset=%d\n",
			last.ProducerID, last.FirstOffset, last.LastOffset, last.LastStableOffset)
		return last.LastOffset > before.LastOffset && last.FirstOffset <= last.LastOffset
	})
}

// dumpSnapshot shows the entries of a damaged snapshot too, which is when one most
// wants to look.
func (d *dumper) dumpSnapshot(data []byte, _ int64) {
	if _, err := txn.ParseSnapshot(data); err != nil {
		d.damagef(0, "%v", err)
	}
	for e := range snapshot.Entries(data) {
		fmt.Fprintf(d.out, "producer producer_id=%d producer_epoch=%d last_sequence=%d last_offset=%d offset_delta=%d timestamp=%d coordinator_epoch=%d txn_first_offset=%d\n",
			e.ID, e.Epoch, e.LastSequence, e.LastOffset, e.OffsetDelta, e.Timestamp, e.CoordinatorEpoch, e.TxnFirstOffset)
	}
}

func (d *dumper) dumpEpochs(data []byte, _ int64) {
	history, err := epoch.Parse(data)
	if err != nil {
		d.damagef(0, "%v", err)
		for line := range strings.Lines(string(data)) {
			fmt.Fprintf(d.out, "line text=%q\n", line)
		}
	}
	for _, e := range history {
		fmt.Fprintf(d.out, "epoch leader_epoch=%d start_offset=%d\n", e.Epoch, e.Start)
	}
}
