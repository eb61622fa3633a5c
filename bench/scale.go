package main

import "time"

const (
	// valueBytes is the size of a record's value in every row but the custom one.
	valueBytes = 100
	// recordsIn16KiB such records make a batch of about 16 KiB, and recordsIn1MiB one of 1 MiB.
	recordsIn16KiB = 150
	recordsIn1MiB  = 9500
)

// A scale sets the size of all the work.
type scale struct {
	rounds int
	// limit ends a synced trial, a slow peer's burst, and a trial of random reads.
	limit time.Duration
	// warmUp is how long a JVM runs each new workload before it is timed.
	warmUp time.Duration

	burst, segment int64 // bytes of an unsynced trial, and between its rolls
	large          int64 // bytes of a log that is recovered, or sustained to the disk
	records        int64 // in a log that is read
	segments       int   // in a log of many
	idleLogs       int

	recordsReadOnce   int64 // by a small program
	shortCut, longCut int64 // bytes of a segment that is truncated
	slowAppends       int   // that a follower is timed on
	keys              int64 // in a log with a key index

	// span is the least time for which synced writers are kept at a volume or its peers.
	span time.Duration
	// settle, unless zero, is how long a volume that has fallen idle may take to checkpoint.
	settle       time.Duration
	journalBytes int64 // or zero for the default
	// fewLogs and busyLogs are written to at once, and manyLogs held in one process.
	fewLogs, busyLogs, manyLogs int

	brokers brokerScale
}

// A brokerScale sets the size of the work on brokers.
type brokerScale struct {
	rounds int
	trial  time.Duration
	// warmUp is the longest for which Kafka runs each new workload before it is timed.
	warmUp time.Duration
	// busy is how long the cores are kept busy. It outlasts Kafka's session of 9 s.
	busy time.Duration
	// rest is how long a cluster is left alone before it counts as idle. It outlasts the 30 s
	// after which a volume checkpoints.
	rest time.Duration
	// idle is how long it is then watched. Go collects garbage once in two minutes, even when idle.
	idle time.Duration
	// watched partitions have one consumer, and held ones are in an idle cluster.
	watched, held int
}

var (
	fullScale = scale{
		rounds: 5, limit: 300 * time.Millisecond, warmUp: 700 * time.Millisecond,
		burst: 256 << 20, segment: 64 << 20, large: 1 << 30,
		records: 1_000_000, segments: 10_000, idleLogs: 10_000,
		recordsReadOnce: 3_000_000, shortCut: 5 << 20, longCut: 512 << 20, slowAppends: 300, keys: 10_000_000,
		span: 5 * time.Second, settle: checkpointPatience, fewLogs: 64, busyLogs: 1000, manyLogs: 100_000,
		brokers: brokerScale{
			rounds: 3, trial: 1500 * time.Millisecond, warmUp: 30 * time.Second, busy: 12 * time.Second, rest: 40 * time.Second,
			idle: 2 * time.Minute, watched: 1000, held: 10_000,
		},
	}
	quickScale = scale{
		rounds: 1, limit: 10 * time.Millisecond, warmUp: time.Millisecond,
		burst: 2 << 20, segment: 512 << 10, large: 2 << 20,
		records: 3000, segments: 40, idleLogs: 20,
		recordsReadOnce: 3000, shortCut: 64 << 10, longCut: 2 << 20, slowAppends: 5, keys: 3000,
		span: 10 * time.Millisecond, journalBytes: 32 << 10, fewLogs: 4, busyLogs: 10, manyLogs: 20,
		brokers: brokerScale{
			rounds: 1, trial: 50 * time.Millisecond, warmUp: time.Millisecond, busy: 200 * time.Millisecond, rest: time.Millisecond,
			idle: 10 * time.Millisecond, watched: 10, held: 30,
		},
	}
)
