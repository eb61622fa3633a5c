// Package offsets tells how far behind a consumer group is, and moves a group to
// a cluster that package mirror has copied its topic to. A [Handler] serves
// both over HTTP, with the messages of package offsetspb.
//
// Every cluster is reached over Kafka's protocol, so any may be Apache Kafka.
package offsets
