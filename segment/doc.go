// Package segment reads and writes one data file of a Kafka partition, with its
// indexes. It is for tools that work on single files. To use a whole directory, open
// it with package log, which also knows what a crash or a cleaner has left there.
//
// # Looking at a file
//
// [Scan] needs only a path. It checks every batch, and places any damage and goes on
// after it, so it suits a dump or a salvage tool.
//
// # Seeking
//
// [Dir.Open] names a finished segment without reading it, and [Dir.OpenTail] reads one
// that may be unfinished or still growing. Any number of goroutines may then call
// [Segment.Read], which lends them a [Cursor] to seek by offset or time. Call
// [Segment.Retire] when done.
//
// Index files have no checksum, so a segment uses them only if its [Summary] vouches
// for them. Otherwise it scans the batches and builds them in memory.
//
// # Writing a file
//
// [Dir.Create] returns a [Writer]. Stage batches, then Flush, Publish and Trim.
// [Segment.Seal] and [Segment.Commit] write the indexes that Kafka expects.
//
// # Memory
//
// Finished segments are mapped on first use, and unmapped again within a budget that
// the whole process shares. A mapping in use is never unmapped.
//
// # Deprecated names
//
// They are steps of package log's recovery, cleaning and tiering. They keep working,
// but are right only in the order in which that package takes them.
package segment
