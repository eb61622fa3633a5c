// Package txn keeps what a Kafka partition knows about its producers and their
// transactions. It is a state machine and does no I/O.
//
// A log asks a [State] whether a batch may be written ([State.Check] and
// [State.CheckMarker] on a leader, [State.CheckReplica] on a follower), writes
// it, and calls [State.Apply]. To check several batches against each other
// ahead of one write, it calls [State.Stage] first, and then [State.Commit] or
// [State.Rollback] as the write turns out.
//
// The last stable offset is the lower of the high watermark and
// [State.FirstUnstable]. Below it, a [Filter] hides the batches of aborted
// transactions from a reader.
//
// No function here keeps a batch that it is given. Of a data batch only the
// header is read; a control batch must be whole.
package txn
