// Package topicid draws the ids of topics and clusters.
package topicid

import (
	"crypto/rand"
	"encoding/base64"
)

// New returns one that is not zero. Like Kafka, it avoids those that a command line would take for a flag.
func New() (id [16]byte) {
	for id == [16]byte{} || base64.RawURLEncoding.EncodeToString(id[:])[0] == '-' {
		rand.Read(id[:])
	}
	return id
}
