// Package replica replicates a log by Kafka's in-sync protocol, and loses no record that it has
// acknowledged under [AcksAll].
//
// It only decides. It reads no clock, opens no connection and starts no goroutine, so the program
// that embeds it supplies three things:
//
//   - A controller, which keeps each partition's [State] in one durable, ordered place such as
//     a Raft group. It changes that by State's methods alone, and gives the result to every
//     replica's [Partition.Apply].
//   - A network. A follower takes a request from [Partition.NextFetch] to its leader's
//     [Partition.Serve], and the answer back to [Partition.Receive].
//   - Time. [Partition.Tick] returns what a leader wants the controller to know.
//
// Any of those messages may be lost, late or repeated.
//
// # Restarts
//
// What a replica has said in a leader epoch holds only while its log stays open. So each time
// that an existing log is opened, the controller must store [State.Restarted] before the new
// [Partition] is given any state, and it must not be given an earlier one.
package replica
