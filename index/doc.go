// Package index reads and builds the three indexes that Kafka keeps beside a
// segment: offsets (.index), times (.timeindex) and aborted transactions
// (.txnindex).
//
// Each index is a view of its file's bytes, so the same code serves a mapped
// file and an index that is still growing in memory. A view never writes to
// its bytes, ignores a trailing partial entry, and may be shared between
// goroutines. The files carry no checksum: whoever supplies the bytes decides
// whether to trust them. As with a slice, At panics for an entry that is not there.
package index
