package segment

import (
	"context"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
)

// These are steps of package log, which a tool has no use for.
func init() {
	seam.ReadThrough = func(dir any, overlay vfs.FS) { dir.(*Dir).overlay = overlay }
	seam.Crowd = func(dir any) { dir.(*Dir).isCrowded = true }
	seam.FindBatch = func(cursor any, offset int64) error { return cursor.(*Cursor).find(offset) }
	seam.Extend = func(writer any, head, rest []byte, modTime int64) bool {
		return writer.(*Writer).extend(head, rest, modTime)
	}
	seam.Park = func(writer any) error { return writer.(*Writer).park() }
	seam.Wake = func(writer any) error { return writer.(*Writer).wake() }
	seam.PlanCut = func(ctx context.Context, writer any, position int64) (any, func() bool, error) {
		c, err := writer.(*Writer).planCut(ctx, position)
		if c == nil {
			return nil, nil, err
		}
		return c.segment, c.carryOut, nil
	}
}
