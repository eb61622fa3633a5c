// Package chaos tests a cluster of real processes under faults. Clients record what they were
// told in a history, a checker looks for anomalies in that, and the replicas are compared.
//
// Plain "go test" runs only the checker's own tests. The flag -duration starts the processes, as
// "make chaos" does, and the build tag "kafka" adds tests with kcat and with Kafka's own checkers.
package chaos
