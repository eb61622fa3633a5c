// Package latency counts durations.
package latency

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Latency is log.Latency.
type Latency struct {
	Count   int64
	Sum     time.Duration
	Buckets [24]int64
}

// A Histogram is safe for concurrent use.
type Histogram struct {
	sum     atomic.Int64
	buckets [len(Latency{}.Buckets) + 1]atomic.Int64
}

// Observe counts a duration.
func (h *Histogram) Observe(d time.Duration) {
	bucket := bits.Len64(uint64(max(d-1, 0) / time.Microsecond))
	h.buckets[min(bucket, len(h.buckets)-1)].Add(1)
	h.sum.Add(int64(d))
}

// Read returns the counts so far.
func (h *Histogram) Read() Latency {
	l := Latency{Sum: time.Duration(h.sum.Load()), Count: h.buckets[len(h.buckets)-1].Load()}
	for i := range l.Buckets {
		l.Buckets[i] = h.buckets[i].Load()
		l.Count += l.Buckets[i]
	}
	return l
}
