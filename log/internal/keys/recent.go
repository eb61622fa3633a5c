package keys

import (
	"cmp"
	"math/bits"
	"sync/atomic"

	"github.com/strake/strake/internal/keyfile"
	"github.com/strake/strake/internal/seam"
)

const (
	// maxRecent is how many hashes a log keeps in memory before it writes a run. While the
	// process's logs have more than sharedSlots between them, it is minRecent.
	maxRecent, minRecent = 128 << 10, 1 << 10
	sharedSlots          = 2 << 20
)

var recentSlots atomic.Int64

// A recent is a hash table of the entries that no run has yet. An entry lies at or after the
// slot that the top bits of its hash name, so the table is almost sorted.
type recent struct {
	slots []keyfile.Entry // with one added to each offset, so that 0 is an empty slot
	homes int
	count int
}

func (r *recent) isFull() bool {
	return int64(r.count) >= cmp.Or(seam.KeysPerRun.Load(), maxRecent) || r.count >= minRecent && recentSlots.Load() > sharedSlots
}

// seek returns the slot that has a hash, or would have it. That may be the one after the last.
func (r *recent) seek(hash uint64) int {
	home, _ := bits.Mul64(hash, uint64(r.homes))
	i := int(home)
	for i < len(r.slots) && r.slots[i].Offset != 0 && r.slots[i].Hash != hash {
		i++
	}
	return i
}

// find returns the offset for a hash, or -1.
func (r *recent) find(hash uint64) int64 {
	if i := r.seek(hash); i < len(r.slots) {
		return r.slots[i].Offset - 1
	}
	return -1
}

// add keeps the greater offset.
func (r *recent) add(hash uint64, offset int64) {
	if r.count >= r.homes-r.homes/3 {
		r.resize(max(2*r.homes, 16))
	}
	i := r.seek(hash)
	if i == len(r.slots) {
		r.slots = append(r.slots, keyfile.Entry{})
	}
	if r.slots[i].Offset == 0 {
		r.count++
	}
	r.slots[i] = keyfile.Entry{Hash: hash, Offset: max(r.slots[i].Offset, offset+1)}
}

func (r *recent) resize(homes int) {
	old := r.slots
	r.release()
	recentSlots.Add(int64(homes))
	r.slots, r.homes = make([]keyfile.Entry, homes, homes+homes/64), homes
	for _, e := range old {
		if e.Offset != 0 {
			r.add(e.Hash, e.Offset-1)
		}
	}
}

// release empties the table, and gives its memory back.
func (r *recent) release() {
	recentSlots.Add(-int64(r.homes))
	*r = recent{}
}

// empty keeps the memory for as many entries again, if the process can spare it.
func (r *recent) empty() {
	if r.count < maxRecent || recentSlots.Load() > sharedSlots/2 {
		r.release()
		return
	}
	clear(r.slots)
	r.count = 0
}

// writeTo adds the entries in order. None lies before an empty slot and belongs after it,
// so only those between two such need sorting.
func (r *recent) writeTo(w *keyfile.Writer) {
	var cluster []keyfile.Entry
	for i := 0; i <= len(r.slots); i++ {
		if i == len(r.slots) || r.slots[i].Offset == 0 {
			for _, e := range cluster {
				w.Add(keyfile.Entry{Hash: e.Hash, Offset: e.Offset - 1})
			}
			cluster = cluster[:0]
			continue
		}
		cluster = append(cluster, r.slots[i])
		for j := len(cluster) - 1; j > 0 && cluster[j].Hash < cluster[j-1].Hash; j-- {
			cluster[j], cluster[j-1] = cluster[j-1], cluster[j]
		}
	}
}
