// Package log is Kafka's partition log as a library: an ordered, durable
// sequence of records in a directory that Apache Kafka can open too.
//
// [Open] a directory, [Log.Append] to it, and read it with [Log.Records] or,
// to wait for more, [Log.Follow]. With the zero [Options] an append is on the
// disk before it returns, and nothing ever expires.
//
// [Log.Get] reads one record, [Log.Backward] the newest first, and [Log.Lookup] the
// newest with a key. A [Cursor] remembers how far a consumer has come.
//
// For many logs on one disk, [OpenVolume] lets them share a sync and commit together.
//
// # Offsets
//
// Each record has an offset, and four more bound what can be read:
//
//	LogStart ≤ LastStable ≤ HighWatermark ≤ LogEnd
//
// [ReadUncommitted] stops at the high watermark, which in a [Replicated] log
// the embedder moves. [ReadCommitted] stops at the last stable offset, below
// which every transaction is decided, and skips the aborted ones.
//
// # Concurrency
//
// Every method of a [Log] may be called from any goroutine, Close included.
// Reads do not wait for a writer's I/O. One process at a time may write to a
// directory, and any number may open it with [Options.ReadOnly] meanwhile.
//
// # Errors
//
// Match errors with [errors.Is] and [errors.As]. An append that is refused has
// changed nothing. Besides this package's errors it may return those of
// packages record, for a malformed batch, and txn, for one that does not fit
// its producer's state. So [record.ErrCorrupt] blames the bytes that were passed
// in, and [ErrCorrupt] those on the disk.
//
// # Times
//
// A time is a [time.Time], except where a broker passes it to Kafka's protocol.
// There it is Unix milliseconds.
//
// # Compatibility
//
// Programs keep working with later releases. Those may add fields to any struct
// in this module, so name the fields in a literal, and may add constants, events
// and errors. They add no method to an interface that users implement.
package log
