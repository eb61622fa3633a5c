// Package segment reads and writes one data file of a Kafka partition, with its
// indexes, and owns the lifetime of their mappings.
//
// A [Dir] makes segments. [Dir.Create] returns a [Writer] for a new one,
// [Dir.OpenTail] reads a file that may be unfinished or still growing, and
// [Dir.Open] names a finished one without reading it. Any number of goroutines
// may then call [Segment.Read], which lends them a [Cursor]. To look at a file
// alone, damaged or not, use [Scan].
//
// Index files have no checksum, so a segment uses them only if its [Summary]
// vouches for them. Otherwise it scans the batches and builds them in memory.
//
// Finished segments are mapped on first use, and unmapped again within a budget
// that the whole process shares. A mapping in use is never unmapped.
package segment
