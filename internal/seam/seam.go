// Package seam lets package log reach what package segment does not export, since
// whatever that exports is there for good.
package seam

import "github.com/strake/strake/internal/vfs"

// ReadThrough has a *segment.Dir, which has made no segment yet, see its files as
// overlay shows them. Package segment sets it.
var ReadThrough func(dir any, overlay vfs.FS)
