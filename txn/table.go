package txn

import (
	"cmp"
	"iter"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// table finds entries by producer id. It is a chained hash table rather than a
// map because every append looks its producer up two or three times, and
// because ids are handed out in runs, which it keeps adjacent in memory.
type table struct {
	buckets []*entry // a power of two of them, at most half as many entries
	spare   *entry   // removed entries, last removed first
	seed    uint64
	len     int
	bits    uint8 // log2(len(buckets))
}

// bucket offsets the low bits of id by a seeded hash of the rest. Ids that
// differ only in the low bits never collide, and a client cannot pick others
// that do.
func (t *table) bucket(id int64) **entry {
	offset := (uint64(id) >> (t.bits & 63)) * t.seed >> ((64 - t.bits) & 63)
	return &t.buckets[(uint64(id)+offset)&uint64(len(t.buckets)-1)]
}

// find returns nil for an id that is not in the table.
func (t *table) find(id int64) *entry {
	if t.len == 0 {
		return nil
	}
	e := *t.bucket(id)
	for e != nil && e.id != id {
		e = e.chain
	}
	return e
}

// add makes an entry for an id that has none. It reuses the entry removed last,
// so undoing removals in reverse order gives each id its old entry back.
func (t *table) add(id int64) *entry {
	t.len++
	if 2*t.len > len(t.buckets) {
		t.resize()
	}
	e := t.spare
	if e == nil {
		e = new(entry)
	}
	t.spare = e.chain
	e.id, e.status, e.appendedAt = id, unknown, 0
	t.link(e)
	return e
}

func (t *table) link(e *entry) {
	head := t.bucket(e.id)
	e.chain, *head = *head, e
}

// remove takes e out, and leaves its window as it is.
func (t *table) remove(e *entry) {
	link := t.bucket(e.id)
	for *link != e {
		link = &(*link).chain
	}
	*link = e.chain
	e.chain, t.spare = t.spare, e
	t.len--
}

// resize spreads the entries over two to four buckets each.
func (t *table) resize() {
	old := *t
	t.bits = uint8(bits.Len(uint(t.len)) + 1)
	t.buckets = make([]*entry, 1<<t.bits)
	t.seed = rand.Uint64() | 1
	for e := range old.all() {
		t.link(e)
	}
}

// shrink gives up the memory that removals left behind.
func (t *table) shrink() {
	t.spare = nil
	if len(t.buckets) > 8*(t.len+1) {
		t.resize()
	}
}

// all yields the entries in no fixed order. The caller may remove or relink
// the one it is given.
func (t *table) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, e := range t.buckets {
			for e != nil {
				next := e.chain
				if !yield(e) {
					return
				}
				e = next
			}
		}
	}
}

// sorted returns the entries by id.
func (t *table) sorted() []*entry {
	entries := slices.AppendSeq(make([]*entry, 0, t.len), t.all())
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.id, b.id) })
	return entries
}
