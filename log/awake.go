package log

import "github.com/strake/strake/internal/vfs"

// What a log holds while it is awake, with segments of the default size.
const (
	descriptorsEach  = 3
	addressSpaceEach = 2 << 30
	// mostAwake keeps their three mappings each to a good third of what Linux allows.
	mostAwake = 8192
)

// defaultMaxAwake returns how many logs take no more than about a third of the process's
// descriptors, and a quarter of its address space.
func defaultMaxAwake() int {
	descriptors, addresses := vfs.ProcessLimits()
	return int(max(min(descriptors/3/descriptorsEach, addresses/4/addressSpaceEach, mostAwake), 1))
}
