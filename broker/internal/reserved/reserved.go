// Package reserved names the topics in which Kafka keeps its own state. Strake keeps
// that elsewhere, so an ordinary topic of such a name would mislead whoever reads it.
package reserved

// Topic reports whether name is that of one of Kafka's internal topics.
func Topic(name string) bool {
	return name == "__consumer_offsets" || name == "__transaction_state" || name == "__share_group_state"
}
