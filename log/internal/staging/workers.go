package staging

import "github.com/strake/strake/internal/vfs"

// Workers returns how many logs to work on at once, so that their syncs overlap. That is no fewer
// than the urgent ones among them, as far as the limit on descriptors allows.
func Workers(logs, urgent int) int {
	const most, logsEach, descriptorsEach = 16, 32, 64
	descriptors, _ := vfs.ProcessLimits()
	wanted := max(logs/logsEach+1, urgent)
	return max(min(wanted, int(min(descriptors/descriptorsEach, most))), 1)
}
