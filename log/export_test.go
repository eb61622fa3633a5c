package log

import (
	"testing"

	"github.com/strake/strake/internal/compact"
)

// HashKeysWith replaces compaction's hash for the length of a test.
func HashKeysWith(t *testing.T, hash func([]byte) uint64) {
	original := newKeyMap
	t.Cleanup(func() { newKeyMap = original })
	newKeyMap = func(limit int64) *compact.KeyMap {
		m := original(limit)
		m.Hash = hash
		return m
	}
}
