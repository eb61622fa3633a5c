// Package crashtest holds only tests. They drive package log through its public
// API on a simulated disk, and compare what is left after power losses, kills,
// failed calls and bit rot with a model of what the log had promised.
//
// A plain run takes a seeded share of the cases. With -long it takes them all,
// and prints how many there were:
//
//	go test ./internal/crashtest -long -v -timeout 1h
//
// A failure names its subtest, whose name holds the seed that replays it. With a
// volume the calls come again, but not always in the same steps: it draws ids that
// order the logs of a commit, and some histories append from several goroutines.
package crashtest
