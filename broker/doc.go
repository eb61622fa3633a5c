// Package broker is what a broker needs around its partition logs: a catalog of
// topics over a data directory, and the metadata API that describes them.
//
// [Open] a [Catalog], [Catalog.Create] topics or let [Catalog.Metadata] create
// them, and get a partition from [Catalog.Log]. With the zero [Options] the
// catalog is a cluster of one node. A broker among others supplies a [Cluster].
//
// # Memory and compatibility
//
// The catalog copies the slices and maps that it is given, and those that it
// returns are the caller's to keep.
//
// Structs in this package and those below it may gain fields, whose zero values
// keep today's behaviour, so name the fields in a literal. [Cluster] will gain no
// methods.
//
// # The data directory
//
// Partition 3 of topic orders is the log in orders-3, as in Kafka. The catalog's
// own log, and any others that the broker keeps for itself, lie under
// strake-internal. The catalog never touches a directory that it did not make,
// and removes no file that is not a log's.
//
// With [Options.Volume] the directory is a [log.Volume], and has its journal too. After
// [Catalog.Close] every log is a plain one again. After a crash, open and close the
// catalog before Kafka or an earlier release gets the directory.
//
// # Failures
//
// The catalog leaves no goroutine running, and replaces no log unasked. A broker calls
// [Catalog.Reopen] for a replica that has failed or is offline, and
// [Catalog.Recover] for the catalog itself and its volume.
package broker
