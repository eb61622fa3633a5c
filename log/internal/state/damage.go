package state

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/segment"
)

// Damage places damage in a file that holds no records.
func Damage(path, reason string) *segment.CorruptionError {
	return &segment.CorruptionError{Path: path, Offset: -1, EndOffset: -1, Reason: reason}
}

// IndexDamage cannot say which of a segment's indexes it is, since one hash vouches for all.
func IndexDamage(s *segment.Segment) *segment.CorruptionError {
	path := strings.TrimSuffix(s.Path(), filepath.Ext(s.Path())) + layout.Index
	return Damage(path, "it or another of the segment's indexes is missing or damaged")
}

// FirstDamage reads every byte of a segment's batches, and returns the first damage
// or why it could not.
func FirstDamage(ctx context.Context, s *segment.Segment) error {
	damage, err := s.Check(ctx, nil)
	if err == nil && len(damage) > 0 {
		return damage[0]
	}
	return err
}
