package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// otherPeers are the words of the peer filter. Each is part of its subjects' names.
var otherPeers = []string{"kafka", "chronicle", "tidwall", "nats", "raft-wal", "boltdb", "pebble", "limit"}

// charted are the rows that the chart shows.
var charted = []string{"append-1", "append-100", "batch-1", "batch-16k", "synced-1", "scan-150", "get", "recover-1"}

// digests say what the table of results shows of the rows for which that is not the main
// measure and its ratios.
var digests = withBrokerDigests(map[string]report.Digest{
	"truncate":            {Own: true},
	"truncate-idempotent": {Own: true},
	"truncate-copy":       {Own: true},
	"follow":              {Own: true, Measures: []string{"p50", idleTimeMeasure}},
	"tail-rolls":          {Measures: []string{"p50", "p99", "maximum"}},
	"tail-followers":      {Measures: []string{"p50", "p99", "maximum"}},
	"tail-compaction":     {Measures: []string{"p50", "p99", "maximum"}},
	"tail-ticker":         {Own: true, Measures: []string{gapMeasure}},
	"volume-tail":         {Measures: []string{"p50", "p99", "maximum"}},
	"heap-bytes":          {Measures: []string{readHeap}},
	"heap-segments":       {Measures: []string{readHeap}},
	"growth-bytes":        {Own: true, Measures: []string{appendMeasure, offsetMeasure}},
	"growth-segments":     {Own: true, Measures: []string{appendMeasure, offsetMeasure}},
	"readable":            {Measures: []string{segmentsRead}},
	"idle":                {Measures: []string{logsMeasure, heapMeasure, descriptorsMeasure}},
	"stream":              {Measures: []string{produceGrowth, consumeGrowth}},
	"keys-hold":           {Measures: []string{peakHeapMeasure, openReadMeasure}},
	"keys-append-1":       {Measures: []string{"", caughtUpMeasure}},
	"keys-append-100":     {Measures: []string{"", caughtUpMeasure}},
	"volume-open":         {Own: true, Measures: []string{afterClose, afterKill}},
	"volume-idle":         {Measures: []string{heapMeasure, idleTimeMeasure}},
})

var strake = peer.Strake.Name

// faster wants the lead to be at least so many times as fast as a subject.
func faster(times float64, than string) report.Target {
	return report.Target{Key: report.Key{Subject: than}, Bound: times}
}

// within wants a subject to take at most so many times as long as the lead.
func within(times float64, subject, measure string) report.Target {
	return report.Target{Key: report.Key{Subject: subject, Measure: measure}, Bound: times, AtMost: true}
}

func atMost(bound float64, subject, measure string) report.Target {
	return report.Target{Key: report.Key{Subject: subject, Measure: measure}, Bound: bound, AtMost: true, Absolute: true}
}

func atLeast(bound int, subject, measure string) report.Target {
	return report.Target{Key: report.Key{Subject: subject, Measure: measure}, Bound: float64(bound), Absolute: true}
}

// noAllocation leaves room for what a roll or a new segment allocates.
var noAllocation = atMost(0.01, strake, allocationsMeasure)

func targets(list ...report.Target) []report.Target { return list }

func size(bytes int64) string { return report.Bytes.Format(float64(bytes)) }

// sections lists all the standard rows, in the order in which they must run.
func (l *lab) sections() []section {
	return []section{
		{"Unsynced appends", l.unsyncedRows()},
		{"Synced appends", l.syncedRows()},
		{"Reads", l.readRows()},
		{"Keys", l.keyRows()},
		{"Recovery", l.recoveryRows()},
		{"Truncation", l.truncationRows()},
		{"Tails", l.tailRows()},
		{"Raft store", l.raftRows()},
		{"Volumes", l.volumeRows()},
		{"One broker", l.brokerRows()},
		{"Three brokers", l.clusterRows()},
		{"Three brokers in trouble", l.troubleRows()},
		{"Many partitions", l.partitionRows()},
		// Last, since a file system can be slow to create files after deleting so many.
		{"Size and growth", l.growthRows()},
		{"Many logs in a volume", l.manyLogsRows()},
	}
}

func (l *lab) unsyncedRows() []row {
	appending := func(id, title string, w load, overNATS float64) row {
		return row{id: id, title: title, subjects: []subject{
			l.appends(peer.Strake, w), l.appends(peer.Tidwall, w), l.appends(peer.NATSBuffered, w), l.appends(peer.NATS, w), l.copies(w),
		}, targets: targets(faster(10, peer.Tidwall.Name), faster(overNATS, peer.NATSBuffered.Name), noAllocation)}
	}
	validating := func(id, title string, w load, overKafka float64) row {
		const idempotentName, transactionalName = "Strake, idempotent", "Strake, transactional"
		plain, idempotent, transactional := w.encoded(), w.encoded(), w.encoded()
		idempotent.Idempotent, transactional.Transactional = true, true
		return row{id: id, title: title, subjects: []subject{
			l.appendsEncoded(plain), l.appendsEncoded(idempotent).named(idempotentName),
			l.appendsEncoded(transactional).named(transactionalName), l.kafkaAppends(plain), l.copies(w),
		}, targets: targets(faster(overKafka, kafkaName), within(1.25, idempotentName, ""), within(1.25, transactionalName, ""))}
	}
	large := unsynced(recordsIn16KiB)
	decompressing := func(codec record.Codec) row {
		w := large.encoded()
		w.Codec = codec
		return row{
			id: "batch-" + codec.String(), title: "`AppendBatch`, 16 KiB as " + codec.String(),
			subjects: []subject{l.appendsEncoded(w), l.kafkaAppends(w)}, targets: targets(faster(1, kafkaName)),
		}
	}
	single := appending("append-1", "Unsynced `Append`, 1 record", unsynced(1), 2)
	single.subjects = slices.Insert(single.subjects, 1, l.chronicleAppends())
	single.targets = append(single.targets, faster(1, chronicleName))
	follower := large.encoded()
	follower.Follower = true
	return []row{
		single,
		appending("append-100", "Unsynced `Append`, 100 records", unsynced(100), 4),
		validating("batch-1", "`AppendBatch`, 1 record", unsynced(1), 12),
		validating("batch-16k", "`AppendBatch`, 16 KiB", large, 3.5),
		decompressing(record.LZ4),
		decompressing(record.Zstd),
		{
			id: "replica", title: "`AppendReplica`, 16 KiB",
			subjects: []subject{l.appendsEncoded(follower), l.kafkaAppends(follower), l.copies(large)},
			targets:  targets(faster(0.4, copyLimit)),
		},
		{
			id: "sustained", title: size(l.large) + " of 16 KiB batches, to the disk",
			subjects: []subject{l.sustains(large.encoded()), l.writesThrough()},
		},
	}
}

func (l *lab) syncedRows() []row {
	const lone = "Strake, one writer"
	one, many := synced(1, 1), synced(1, 64)
	return []row{
		{id: "synced-1", title: "Synced append, one writer", subjects: []subject{
			l.appends(peer.Strake, one), l.kafkaAppends(one.encoded()), l.appends(peer.RaftWAL, one),
			l.appends(peer.Tidwall, one), l.appends(peer.NATS, one), l.writesSynced(one),
		}, targets: targets(faster(0.9, writeLimit), faster(1.5, kafkaName), faster(1, peer.RaftWAL.Name))},
		{id: "synced-64", title: "Synced append, 64 writers", subjects: []subject{
			l.appends(peer.Strake, many), l.appends(peer.Strake, one).named(lone), l.appends(peer.NATS, many),
		}, targets: targets(faster(12, lone))},
	}
}

func (l *lab) readRows() []row {
	return []row{
		{id: "scan-1", title: "`Scan`, 1 record a batch", subjects: []subject{
			l.scans(1), l.kafkaScans(1), l.chronicleScans(), l.peerScans(peer.TidwallCached), l.checksums(unsynced(1)),
		}, targets: targets(faster(0.75, crcLimit), noAllocation)},
		{id: "scan-150", title: "`Scan`, 150 records a batch", subjects: []subject{
			l.scans(recordsIn16KiB), l.kafkaScans(recordsIn16KiB), l.peerScans(peer.TidwallCached), l.checksums(unsynced(recordsIn16KiB)),
		}, targets: targets(faster(2, kafkaName), noAllocation)},
		{id: "records", title: "`Records`, 100 a batch, in a small program", subjects: []subject{
			l.readsOnce(peer.StrakeRecords, 100), l.readsOnce(peer.Tidwall, 100), l.readsOnce(peer.NATSBuffered, 100).named(peer.NATS.Name),
		}, targets: targets(faster(2, peer.Tidwall.Name))},
		{id: "get", title: "`Get`, hot, 1 record a batch", subjects: []subject{
			l.gets(), l.kafkaSeeks(kafkaLog.Read), l.peerGets(peer.TidwallCached, bulk, l.records),
			l.peerGets(peer.RaftWAL, bulk, l.records), l.peerGets(peer.NATSBuffered, bulk, l.records).named(peer.NATS.Name),
		}, targets: targets(faster(0.75, peer.TidwallCached.Name), faster(25, kafkaName), faster(1, peer.NATS.Name))},
		{
			id: "look-up", title: "Hot look-up by time",
			subjects: []subject{l.looksUp(), l.kafkaSeeks(kafkaLog.LookUp)}, targets: targets(faster(10, kafkaName)),
		},
	}
}

func (l *lab) recoveryRows() []row {
	recovering := func(id, batches string, perBatch int, overKafka float64) row {
		return row{id: id, title: fmt.Sprintf("Recovery of %s, %s", size(l.large), batches), subjects: []subject{
			l.recovers(strake, perBatch, recoverSynced),
			l.recovers("Strake, nothing synced", perBatch, recoverUnsynced),
			l.recovers(kafkaName, perBatch, l.recoverKafka),
		}, targets: targets(faster(overKafka, kafkaName))}
	}
	return []row{recovering("recover-1", "1 record a batch", 1, 20), recovering("recover-16k", "16 KiB batches", recordsIn16KiB, 1)}
}

func (l *lab) truncationRows() []row {
	truncating := func(id, way string, how truncation, goals ...report.Target) row {
		return row{
			id: id, title: "`TruncateTo` of a segment's last batch, " + way,
			subjects: []subject{l.truncates(l.shortCut, how), l.truncates(l.longCut, how)}, targets: goals,
		}
	}
	flat := within(2, size(l.longCut), "")
	return []row{
		truncating("truncate", "in place", truncation{}, flat),
		truncating("truncate-idempotent", "in place, idempotent", truncation{idempotent: true}, flat),
		truncating("truncate-copy", "by copy", truncation{lent: true}),
	}
}

func (l *lab) growthRows() []row {
	growing := func(id, small, large string, from, to source, controls ...control) []row {
		span := "from " + small + " to " + large
		return []row{
			{
				id: "heap-" + id, title: "Heap " + span, once: true,
				subjects: []subject{l.heapGrows(strake, from, to)},
				targets:  targets(atMost(1<<10, strake, openedHeap), atMost(1<<10, strake, readHeap)),
			},
			{
				id: "growth-" + id, title: "Time " + span,
				subjects: []subject{l.grown(small, from, controls...), l.grown(large, to, controls...)},
				targets: targets(within(1.5, large, appendMeasure), within(1.5, large, rollMeasure),
					within(1.5, large, offsetMeasure), within(1.5, large, timeMeasure)),
			},
		}
	}
	segments := func(n int) string { return fmt.Sprint(n, " segments") }
	few, most := l.segments/10, l.segments*5/2
	rows := growing("bytes", size(l.large), size(10*l.large), l.ofBytes(l.large), l.ofBytes(10*l.large))
	rows = append(rows, row{
		id: "open", title: "Clean open of " + segments(l.segments),
		subjects: []subject{l.opens(), l.kafkaOpens()}, targets: targets(faster(10, kafkaName)),
	})
	rows = append(rows, growing("segments", segments(few), segments(l.segments), l.ofSegments(few), l.ofSegments(l.segments), l.getsWithin(few))...)
	return append(rows, row{
		id: "readable", title: "Reading " + segments(most), once: true,
		subjects: []subject{l.staysReadable(most)}, targets: targets(atLeast(most, strake, segmentsRead)),
	}, row{
		id: "idle", title: "Idle logs in one process", once: true,
		subjects: []subject{l.idles()},
		targets: targets(atLeast(l.idleLogs, strake, logsMeasure), atMost(64<<10, strake, heapMeasure), atMost(256<<10, strake, diskMeasure),
			atMost(3, strake, descriptorsMeasure), atMost(4, strake, mappingsMeasure), atMost(0, strake, goroutinesMeasure)),
	}, row{
		id: "stream", title: "Memory of `strake produce` and `consume`", once: true,
		subjects: []subject{l.streams(l.large/4, l.large)},
		targets:  targets(atMost(streamSlack, strake, produceGrowth), atMost(streamSlack, strake, consumeGrowth)),
	})
}

func (l *lab) tailRows() []row {
	const cold, here, elsewhere = "Cold scan", "Same process", "Another process"
	// A follower that spun would use the whole of each second.
	const noSpinning = 20 * time.Millisecond
	return []row{
		{
			id: "follow", title: "From an append to its `Follow`",
			subjects: []subject{l.followsHere().named(here), l.followsElsewhere().named(elsewhere)},
			targets:  targets(within(5, elsewhere, "p50"), atMost(noSpinning.Seconds(), elsewhere, idleTimeMeasure)),
		},
		{id: "tail-rolls", title: "An append, across rolls", subjects: []subject{l.acrossRolls()}},
		{id: "tail-followers", title: fmt.Sprintf("An append, with %d followers", followers), subjects: []subject{l.withFollowers()}},
		{id: "tail-compaction", title: "An append, during compaction", subjects: []subject{l.duringCompaction()}},
		{
			id: "tail-ticker", title: fmt.Sprintf("A ticker of %d ms beside a scan", tick.Milliseconds()),
			subjects: []subject{l.ticksBesideScan(cold, evictFiles), l.ticksBesideScan("Hot scan", warmFiles)},
			targets:  targets(atMost((3 * tick).Seconds(), cold, gapMeasure)),
		},
	}
}

func (l *lab) raftRows() []row {
	// Raft sends and stores at most this many entries at once, by default.
	const maxAppendEntries = 64
	each := func(measure func(peer.Kind) subject) []subject {
		return []subject{measure(peer.StrakeRaft), measure(peer.RaftWAL), measure(peer.RaftBolt)}
	}
	storing := func(entries int, title string) row {
		return row{
			id: fmt.Sprint("raft-store-", entries), title: title,
			subjects: each(func(kind peer.Kind) subject { return l.appends(kind, synced(entries, 1)) }),
			targets:  targets(faster(1, peer.RaftWAL.Name)),
		}
	}
	return []row{
		storing(1, "`StoreLogs`, 1 entry"),
		storing(maxAppendEntries, "`StoreLogs`, 64 entries"),
		{
			id: "raft-get", title: "`GetLog` at random, stored 64 at a time",
			subjects: each(func(kind peer.Kind) subject { return l.peerGets(kind, maxAppendEntries, l.records/10) }),
			targets:  targets(faster(3, peer.RaftWAL.Name)),
		},
	}
}

func (l *lab) volumeRows() []row {
	const oneLog, oneAlone = "Volume, one log", "One log alone"
	// A lone writer does not fill the journal, so its checkpoint is the one after 30 s.
	const loneSpans = 6
	volume, writers := l.inVolume(), l.fewLogs
	contenders := func(logs int) []subject {
		return []subject{
			l.spreads(volume, writers, logs, l.span), l.spreads(peer.Pebble, writers, logs, l.span), l.spreads(peer.Alone, writers, logs, l.span),
		}
	}
	onOne := contenders(1)
	spreading := func(id string, logs int, ofOne, overPebble float64) row {
		return row{
			id: id, title: fmt.Sprintf("%d synced writers on %d logs", writers, logs),
			subjects: append(contenders(logs), onOne[0].named(oneLog), onOne[2].named(oneAlone)),
			targets:  targets(faster(ofOne, oneLog), faster(ofOne, oneAlone), faster(overPebble, peer.Pebble.Name)),
		}
	}
	return []row{
		{id: "volume-1", title: fmt.Sprintf("%d synced writers on one log", writers), subjects: onOne},
		spreading("volume-64", l.fewLogs, 0.8, 1.2),
		spreading("volume-1000", l.busyLogs, 0.6, 1),
		{id: "volume-submit", title: fmt.Sprintf("One goroutine submits to %d logs, then waits", l.fewLogs), subjects: []subject{
			l.submits(volume, l.fewLogs), l.submits(peer.Alone, l.fewLogs), l.submits(peer.Pebble, l.fewLogs), l.submits(peer.PebblePipelined, l.fewLogs),
		}, targets: targets(faster(15, peer.Alone.Name), faster(1.2, peer.Pebble.Name), faster(1.2, peer.PebblePipelined.Name))},
		{id: "volume-lone", title: "One synced writer on one log", subjects: []subject{
			l.spreads(volume, 1, 1, loneSpans*l.span), l.spreads(peer.Alone, 1, 1, loneSpans*l.span).named(oneAlone),
		}, targets: targets(faster(0.95, oneAlone))},
		{
			id: "volume-bulk", title: size(l.large) + " of synced 1 MiB batches",
			subjects: []subject{l.appendsInBulk(volume), l.appendsInBulk(peer.Alone)},
			targets:  targets(faster(0.9, peer.Alone.Name), atMost(1.1, volume.Name, writtenMeasure)),
		},
		{
			id: "volume-tail", title: fmt.Sprintf("An append, during a checkpoint of %d logs", l.busyLogs),
			subjects: []subject{l.duringCheckpoints(writers, l.busyLogs)}, targets: targets(atMost(10, volume.Name, tailMeasure)),
		},
	}
}

func (l *lab) manyLogsRows() []row {
	// An upkeep's ticker and the runtime's own threads wake even with no logs.
	const noTime = time.Millisecond
	volume := l.inVolume().Name
	few, many := fmt.Sprint(l.manyLogs/10, " logs"), fmt.Sprint(l.manyLogs, " logs")
	return []row{
		{
			id: "volume-open", title: "Opening a volume's logs",
			subjects: []subject{l.reopens(few, l.manyLogs/10), l.reopens(many, l.manyLogs)},
			targets:  targets(within(12, many, afterClose), within(12, many, afterKill)),
		},
		{
			id: "volume-idle", title: fmt.Sprintf("%s with %d descriptors", many, descriptorLimit), once: true,
			subjects: []subject{l.holdsMany(l.manyLogs)},
			targets: targets(atLeast(l.manyLogs, volume, usableMeasure), atMost(8<<10, volume, heapMeasure),
				atMost(noTime.Seconds(), volume, idleTimeMeasure)),
		},
	}
}

// customSection measures a load of the user's choosing, on the peers that can
// give the same durability.
func (l *lab) customSection(w load) section {
	subjects := []subject{l.appends(peer.Strake, w), l.appends(peer.NATS, w)}
	mode := "synced every " + time.Duration(w.sync).String()
	switch w.sync {
	case log.SyncAlways:
		mode = "synced"
		subjects = append(subjects, l.appends(peer.Tidwall, w), l.appends(peer.RaftWAL, w), l.writesSynced(w))
	case log.SyncNever:
		mode = "unsynced"
		subjects = append(subjects, l.appends(peer.Tidwall, w), l.copies(w))
	}
	if w.writers == 1 && w.sync <= log.SyncAlways {
		subjects = append(subjects, l.kafkaAppends(w.encoded()))
	}
	title := fmt.Sprintf("`Append` of %d × %d B, %s, writers: %d", w.perBatch, w.valueBytes, mode, w.writers)
	return section{"Custom", []row{{id: "custom", title: title, subjects: subjects}}}
}
