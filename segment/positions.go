package segment

import "github.com/strake/strake/segment/internal/positions"

// The offset index leaves a seek to walk the headers of 4 KiB of batches, one cache miss
// after another. A table of positions has every batch instead. It is built a block at a
// time, as offsets are asked for, and only where batches are small enough to gain by it.
const (
	blockOffsets = positions.BlockOffsets
	// A segment has a table if its offsets take between these many bytes on average.
	minOffsetBytes, maxOffsetBytes = 16, 1 << 10
	// maxBlockSpan is the most bytes of batches that building one block may walk.
	maxBlockSpan = 2 * blockOffsets * maxOffsetBytes
)

// find is [Cursor.SeekOffset] for a reader that wants one batch, and others of the segment
// later. It goes by a table of positions, which it builds within a budget of 64 MiB that
// the process shares.
func (c *Cursor) find(offset int64) error {
	relative := offset - c.summary.Base
	if relative < 0 || len(c.damage) > 0 {
		return c.SeekOffset(offset)
	}
	n := relative / blockOffsets
	b, from, to := c.handle.positions.Block(n)
	if b == nil {
		b = c.buildBlock(n)
	} else {
		c.touchBatch(from + (to-from)*(relative%blockOffsets)/blockOffsets)
	}
	for i := relative % blockOffsets; b != nil && i < blockOffsets; i++ {
		if b[i] != 0 { // like an entry of the index, it is checked against the batch
			c.moveTo(int64(b[i]-1), c.summary.Base+n*blockOffsets+i, true)
			c.seeking = true
			return nil
		}
	}
	return c.SeekOffset(offset)
}

// touchBatch reads where a batch is if its block's are all alike, so that those cache misses
// overlap with each other and with that of the block.
func (c *Cursor) touchBatch(position int64) {
	const cacheLine, lines = 64, 4
	if data, err := c.at(position, 1); err == nil && len(data) >= lines*cacheLine {
		c.touched = data[0] + data[cacheLine] + data[2*cacheLine] + data[3*cacheLine]
	}
}

// buildBlock returns nil if the block is not worth it, or cannot be had. A seek then
// reports whatever is wrong.
func (c *Cursor) buildBlock(n int64) *positions.Block {
	s := &c.summary
	first, offsets := s.Base+n*blockOffsets, s.End-s.Base
	if c.mapped == nil || s.End-first < blockOffsets || s.Overflows() || s.gaps ||
		s.Size < offsets*minOffsetBytes || s.Size > offsets*maxOffsetBytes || !positions.MayGrow() || c.SeekOffset(first) != nil {
		return nil
	}
	b, start := new(positions.Block), c.position
	for last := first - 1; last < first+blockOffsets-1; {
		header, err := c.Peek()
		if header == nil || err != nil || c.position-start > maxBlockSpan {
			return nil
		}
		last = header.LastOffset()
		if last < first {
			return nil
		}
		if last < first+blockOffsets {
			b[last-first] = uint32(c.position) + 1
		}
		c.Skip(header)
	}
	// Each header confirms the offsets of the one before.
	if _, err := c.Peek(); err != nil {
		return nil
	}
	c.handle.positions.Add(n, offsets/blockOffsets, b, start, c.position)
	return b
}
