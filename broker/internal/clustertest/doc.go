// Package clustertest tests clusters of servers in one process, through real clients. The tests
// spend most of their time waiting for elections, so they run in parallel.
package clustertest
