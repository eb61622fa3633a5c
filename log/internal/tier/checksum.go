package tier

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

const checksumSize = 8

// WithChecksum appends an xxhash to contents whose format has none.
func WithChecksum(contents []byte) []byte {
	return binary.BigEndian.AppendUint64(contents, xxhash.Sum64(contents))
}

// Checked is the inverse of WithChecksum. It returns nil for a damaged object.
func Checked(object []byte) []byte {
	n := len(object) - checksumSize
	if n < 0 || binary.BigEndian.Uint64(object[n:]) != xxhash.Sum64(object[:n]) {
		return nil
	}
	return object[:n]
}
