package logcopy

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/cursor"
	"github.com/strake/strake/log/internal/state"
)

// Cursors are the named positions of a log. They are read before the end of any copy is fixed, so
// that none has passed a record whose effects the backup lacks.
type Cursors struct {
	positions map[string]int64
	stamp     state.Stamp
}

// HasCursors reports whether the log in dir has cursors. It takes an error for a yes, so that
// reading them meets it.
func HasCursors(dir vfs.Dir) bool {
	has, err := dir.Has(layout.CursorsFile)
	return has || err != nil
}

// Cursors reads the positions of the log's cursors, if it has any.
func (s *Source) Cursors(ctx context.Context) (Cursors, error) {
	if !HasCursors(s.Dir.Dir) {
		return Cursors{}, nil
	}
	m, err := s.Look(ctx)
	if err != nil {
		return Cursors{}, err
	}
	positions, err := cursor.Positions(s.Dir.Dir, m.Snapshot)
	return Cursors{positions, m.Cuts.Stamp}, err
}

// upTo returns the positions in a copy that ends at cut.
func (c Cursors) upTo(m *Moment, cut int64) map[string]int64 {
	intact := m.Cuts.IntactBelow(c.stamp)
	if intact == 0 { // which may stand for any offset
		intact = m.LogStart
	}
	positions := make(map[string]int64, len(c.positions))
	for name, position := range c.positions {
		positions[name] = min(position, intact, cut)
	}
	return positions
}

func hashCursors(positions map[string]int64) uint64 {
	hash := xxhash.New()
	for _, name := range slices.Sorted(maps.Keys(positions)) {
		fmt.Fprintf(hash, "%q %d\n", name, positions[name])
	}
	return hash.Sum64()
}

// hasIntactCursors reports whether the old copy's files of cursors need no replacing.
func (c *conclusion) hasIntactCursors() bool {
	lost, flawed, err := cursor.Check(c.dest)
	return err == nil && len(lost)+len(flawed) == 0 && cursor.Holds(c.dest, c.positions)
}

func (c *conclusion) storeCursors() error {
	if len(c.positions) == 0 {
		return nil
	}
	return cursor.Store(c.staged, c.positions)
}
