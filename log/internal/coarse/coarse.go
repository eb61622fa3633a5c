// Package coarse tells the time in milliseconds to one goroutine in a hurry.
package coarse

import "time"

// A Clock reads only the monotonic clock until the millisecond ends, where time.Now reads two.
type Clock struct {
	read  time.Time
	holds time.Duration
	ms    int64
}

// Now returns the time in Unix milliseconds, which is that of override unless that is nil.
func (c *Clock) Now(override func() time.Time) int64 {
	if override != nil {
		return override().UnixMilli()
	}
	if age := time.Since(c.read); age < 0 || age >= c.holds {
		c.read = time.Now()
		c.ms = c.read.UnixMilli()
		c.holds = time.Millisecond - time.Duration(c.read.Nanosecond())%time.Millisecond
	}
	return c.ms
}
