package wire

import (
	"math/bits"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Producers send most of a broker's bytes, and fresh memory for each request would have to be
// cleared and collected. The largest size is above what they send at their defaults.
const smallestPooled, largestPooled = 10, 21 // as powers of two

var buffers [largestPooled + 1]sync.Pool

// borrow returns data in memory from a pool that has room for size bytes, if the request is one that
// is recycled. Otherwise it returns data as it is.
func (r *Request) borrow(data []byte, size int) []byte {
	class := max(bits.Len(uint(size-1)), smallestPooled)
	if r.Body.Key() != kmsg.Produce.Int16() || class > largestPooled || size <= cap(data) {
		return data
	}
	lent, ok := buffers[class].Get().(*[]byte)
	if !ok {
		lent = new(make([]byte, 1<<class))
	}
	data = append((*lent)[:0], data...)
	r.Recycle()
	r.lent = lent
	return data
}

func recycle(lent *[]byte) { buffers[bits.Len(uint(cap(*lent)-1))].Put(lent) }
