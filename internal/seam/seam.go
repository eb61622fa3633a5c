// Package seam lets one package of this module reach what another does not export, since
// whatever is exported is there for good.
package seam

import "github.com/strake/strake/internal/vfs"

// ReadThrough has a *segment.Dir, which has made no segment yet, see its files as
// overlay shows them. Package segment sets it.
var ReadThrough func(dir any, overlay vfs.FS)

// Incarnation returns what a volume's journal knows the log in dir by, or 0. Package log
// sets it.
var Incarnation func(dir string) int64
