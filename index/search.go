package index

import "slices"

// floor returns the last of n ascending keys that is at most target, or -1.
func floor(n int, target int64, key func(int) int64) int {
	low, high := 0, n
	for low < high {
		middle := int(uint(low+high) >> 1)
		if key(middle) <= target {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low - 1
}

func trimPadding(entries []byte, entrySize int) []byte {
	end := len(entries) - len(entries)%entrySize
	for end > 0 && slices.Max(entries[end-entrySize:end]) == 0 {
		end -= entrySize
	}
	return entries[:end]
}
