package tier

import (
	"maps"
	"slices"

	"github.com/strake/strake/log/internal/state"
)

// An Inventory lists a log's copies by base, so that opening it needs no request.
// An entry counts only if the superblock says that its offsets are tiered.
type Inventory map[int64]*Copy

// NewInventory returns an inventory that points into copies.
func NewInventory(copies []Copy) Inventory {
	inventory := make(Inventory, len(copies))
	for i := range copies {
		inventory[copies[i].Base] = &copies[i]
	}
	return inventory
}

// Live returns the entries that count, by base.
func (v Inventory) Live(s *state.Superblock) (copies []Copy) {
	for _, base := range slices.Sorted(maps.Keys(v)) {
		if c := v[base]; base < s.TieredEnd && c.Next > s.LogStart {
			copies = append(copies, *c)
		}
	}
	return copies
}

// Complete reports whether the entries cover all that is said to be tiered.
func (v Inventory) Complete(s *state.Superblock) bool {
	covered := s.LogStart
	for _, c := range v.Live(s) {
		if c.Base > covered {
			return false
		}
		covered = c.Next
	}
	return covered >= s.TieredEnd
}
