package log

import "time"

// now returns the time in Unix milliseconds.
func (o *Options) now() int64 {
	if o.Clock == nil {
		return time.Now().UnixMilli()
	}
	return o.Clock().UnixMilli()
}

// A coarseClock is [Options.now] for one goroutine in a hurry. Until the
// millisecond ends it reads only the monotonic clock, where time.Now reads two.
type coarseClock struct {
	read  time.Time
	holds time.Duration
	ms    int64
}

func (c *coarseClock) now(o *Options) int64 {
	if o.Clock != nil {
		return o.now()
	}
	if age := time.Since(c.read); age < 0 || age >= c.holds {
		c.read = time.Now()
		c.ms, c.holds = c.read.UnixMilli(), time.Millisecond-time.Duration(c.read.Nanosecond())%time.Millisecond
	}
	return c.ms
}
