// Package kerneltest tries the log against what no simulator has: real
// processes that are killed, a real file system that fills up, real faults in
// mappings, and real parallelism. It holds only tests.
package kerneltest
