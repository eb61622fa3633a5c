// Package clients runs other people's programs against a "strake serve" process:
// Kafka's tools, a Kafka Streams application, and franz-go's own tests. It has
// only tests, with the build tag "kafka".
package clients
