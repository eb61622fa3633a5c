// Package epoch records where each leader's part of a log begins.
package epoch

import (
	"fmt"
	"slices"
	"sort"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/record"
)

// None is Kafka's unknown epoch, and its unknown offset.
const None = -1

// Entry says that an epoch begins at an offset.
type Entry struct {
	Epoch int32
	Start int64
}

// History lists entries that ascend in both fields. No method changes the
// receiver's entries, so any number may read it. Like a slice that is appended to,
// it may be extended by one owner only.
type History []Entry

// Latest returns the last epoch, or None.
func (h History) Latest() int32 {
	if len(h) == 0 {
		return None
	}
	return h[len(h)-1].Epoch
}

// Begin returns the history in which an epoch has begun by start, dropping the
// entries that this contradicts.
func (h History) Begin(epoch int32, start int64) History {
	if epoch < 0 || epoch == h.Latest() && start >= h[len(h)-1].Start {
		return h
	}
	n := len(h)
	for n > 0 && (h[n-1].Epoch >= epoch || h[n-1].Start >= start) {
		n--
	}
	return append(h.first(n), Entry{Epoch: epoch, Start: start})
}

// first returns n entries, to which an append overwrites none of the others.
func (h History) first(n int) History {
	if n < len(h) {
		return h[:n:n]
	}
	return h
}

// Add returns the history after a batch. One that predates epochs clears it.
func (h History) Add(b record.Batch) History {
	if b.Magic() < 2 {
		return nil
	}
	return h.Begin(b.LeaderEpoch(), b.BaseOffset())
}

// Below returns the entries that begin below end.
func (h History) Below(end int64) History { return h.first(h.count(end - 1)) }

// From returns the history of a log that starts at start.
func (h History) From(start int64) History {
	n := h.count(start)
	if n == 0 || h[n-1].Start == start {
		return h[max(n-1, 0):]
	}
	h = slices.Clone(h[n-1:])
	h[0].Start = start
	return h
}

// At returns the epoch to which an offset belongs, or None.
func (h History) At(offset int64) int32 { return h[:h.count(offset)].Latest() }

// count returns how many entries begin at or below offset.
func (h History) count(offset int64) int {
	return sort.Search(len(h), func(i int) bool { return h[i].Start > offset })
}

// End answers a follower that asks where an epoch ends: with the greatest known
// epoch at or below it, and where the next one begins.
func (h History) End(epoch int32, logEnd int64) (int32, int64) {
	higher := sort.Search(len(h), func(i int) bool { return h[i].Epoch > epoch })
	switch {
	case epoch == None:
		return None, None
	case epoch == h.Latest():
		return epoch, logEnd
	case higher == len(h):
		return None, None
	case higher == 0:
		return epoch, h[0].Start
	}
	return h[higher-1].Epoch, h[higher].Start
}

// Format returns the contents of leader-epoch-checkpoint.
func (h History) Format() []byte {
	lines := make([]string, len(h))
	for i, e := range h {
		lines[i] = fmt.Sprintf("%d %d", e.Epoch, e.Start)
	}
	return checkpoint.Format(lines)
}

// Parse is the inverse of Format.
func Parse(data []byte) (History, error) {
	lines, err := checkpoint.Parse(data)
	if err != nil {
		return nil, err
	}
	var h History
	for _, line := range lines {
		var e Entry
		if _, err := fmt.Sscanf(line+"\n", "%d %d\n", &e.Epoch, &e.Start); err != nil || e.Epoch < 0 || e.Start < 0 {
			return nil, fmt.Errorf("%w: %.40q is no epoch and offset", checkpoint.ErrMalformed, line)
		}
		h = h.Begin(e.Epoch, e.Start)
	}
	return h, nil
}
