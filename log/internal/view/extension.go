package view

// A Growth says what [View.Extend] moves.
type Growth uint8

// The kinds of growth.
const (
	Fixed    Growth = iota // it must not be called
	EndGrows               // the log's end
	BothGrow               // that, and the high watermark with it
)

// An extension counts, in one word, what has been appended since the tail was last set.
// It is absorbed once a field is half full, so no batch overflows one.
type extension uint64

const (
	countBits  = 24
	countMask  = 1<<countBits - 1
	countLimit = 1 << (countBits - 1)
	// MaxExtended bounds the records and the bytes of a batch for [View.Extend].
	MaxExtended = countLimit - 1
	batchLimit  = 1 << (64 - 2*countBits - 1)
)

func (e extension) records() int64 { return int64(e & countMask) }
func (e extension) bytes() int64   { return int64(e >> countBits & countMask) }
func (e extension) batches() int64 { return int64(e >> (2 * countBits)) }

// Extend is Publish for one batch that changes nothing about the tail but its end, and
// that the active segment already shows. Unless someone is waiting it takes no lock.
func (v *View) Extend(records, bytes int64) {
	e := extension(v.extension.Load()) + extension(records|bytes<<countBits|1<<(2*countBits))
	v.extension.Store(uint64(e))
	// Whoever begins to wait sets the flag and then looks, so one of the two sees the other.
	if v.awaited.Load() || e.records() >= countLimit || e.bytes() >= countLimit || e.batches() >= batchLimit {
		v.mu.Lock()
		v.absorbLocked()
		v.wakeLocked()
		v.mu.Unlock()
	}
}

// absorbLocked moves the extension into the tail. Only the one who extends may call it.
func (v *View) absorbLocked() {
	if e := extension(v.extension.Load()); e != 0 {
		v.tail.End, v.tail.HighWatermark = v.tail.extended(e)
		v.appended.Add(e.batches(), e.records(), e.bytes())
		v.extension.Store(0)
	}
}

func (t *Tail) extended(e extension) (end, highWatermark int64) {
	if t.Growth == BothGrow {
		return t.End + e.records(), t.HighWatermark + e.records()
	}
	return t.End + e.records(), t.HighWatermark
}
