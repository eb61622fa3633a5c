package log

import (
	"testing"

	"github.com/strake/strake/log/internal/clean"
	"github.com/strake/strake/log/internal/compact"
)

// HashKeysWith replaces compaction's hash for the length of a test.
func HashKeysWith(t *testing.T, hash func([]byte) uint64) {
	original := clean.NewKeyMap
	t.Cleanup(func() { clean.NewKeyMap = original })
	clean.NewKeyMap = func(limit int64) *compact.KeyMap {
		m := original(limit)
		m.Hash = hash
		return m
	}
}
