package main

import "time"

const (
	// valueBytes is the size of a record's value in every row but the custom one.
	valueBytes = 100
	// recordsIn16KiB such records make a batch of about 16 KiB.
	recordsIn16KiB = 150
)

// A scale sets the size of all the work.
type scale struct {
	rounds int
	// limit ends a synced trial, a slow peer's burst, and a trial of random reads.
	limit time.Duration
	// warmUp is how long Kafka runs each new workload before it is timed.
	warmUp time.Duration

	burst, segment int64 // bytes of an unsynced trial, and between its rolls
	large          int64 // bytes of a log that is recovered, or sustained to the disk
	records        int64 // in a log that is read
	segments       int   // in a log of many
	idleLogs       int
}

var (
	fullScale = scale{
		rounds: 5, limit: 300 * time.Millisecond, warmUp: 700 * time.Millisecond,
		burst: 256 << 20, segment: 64 << 20, large: 1 << 30,
		records: 1_000_000, segments: 10_000, idleLogs: 10_000,
	}
	quickScale = scale{
		rounds: 1, limit: 10 * time.Millisecond, warmUp: time.Millisecond,
		burst: 2 << 20, segment: 512 << 10, large: 2 << 20,
		records: 3000, segments: 40, idleLogs: 20,
	}
)
