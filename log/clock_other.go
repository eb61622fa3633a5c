//go:build !linux || !amd64

package log

import "time"

// wallClock returns Unix milliseconds.
func wallClock() int64 { return time.Now().UnixMilli() }
