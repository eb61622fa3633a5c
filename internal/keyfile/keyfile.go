// Package keyfile is the format of a key index's files, which docs/format.md describes.
//
// A file is a hash table whose entries are also in the order of their hashes. So a look-up
// reads one place, and merging files reads and writes each from start to end.
package keyfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

const (
	version = 1
	// HeaderSize is where the slots begin.
	HeaderSize = 128

	lengthAt, versionAt, fieldsAt = 8, 10, 12

	slotSize   = 16
	blockSlots = 256
	blockSize  = blockSlots * slotSize
	sumSize    = 8
	maxSlots   = 1 << 48
)

var (
	be = binary.BigEndian

	// ErrDamaged means that a file is not what was written.
	ErrDamaged = errors.New("the key index fails its checksum")
)

// An Entry has the newest offset of the keys with one hash.
type Entry struct {
	Hash   uint64
	Offset int64
}

// Hash spreads a key's xxhash in a way that depends on the log, so that nobody can choose
// keys that crowd one part of a table.
func Hash(log int64, sum uint64) uint64 { return sum * (uint64(log) | 1) }

// A Header describes a file. Its fields are in their stored order.
type Header struct {
	// Log is the log's id, and Truncations how many it had seen when the file was last right.
	Log, Truncations int64
	// The file has the records that were committed by the batches from From up to To.
	// Resume is where the first transaction that is open at To begins, or else To.
	From, To, Resume int64
	// Homes is how many slots the hashes are spread over. More may follow them.
	Entries, Homes, Slots int64
	// Nonce tells the file's blocks from any other's.
	Nonce uint64
}

// Append adds the header, without the padding that follows it.
func (h *Header) Append(data []byte) []byte {
	start := len(data)
	data = append(data, make([]byte, fieldsAt)...)
	data, _ = binary.Append(data, be, h) // it cannot fail
	header := data[start:]
	be.PutUint16(header[lengthAt:], uint16(len(header)))
	be.PutUint16(header[versionAt:], version)
	be.PutUint64(header, xxhash.Sum64(header[lengthAt:]))
	return data
}

// ParseHeader takes the first bytes of a file, and its size. It reports a newer version as
// errors.ErrUnsupported.
func ParseHeader(data []byte, size int64) (h Header, err error) {
	if len(data) < fieldsAt {
		return h, ErrDamaged
	}
	length := int(be.Uint16(data[lengthAt:]))
	if length < fieldsAt || length > len(data) || be.Uint64(data) != xxhash.Sum64(data[lengthAt:length]) {
		return h, ErrDamaged
	}
	if found := be.Uint16(data[versionAt:]); found != version {
		return h, fmt.Errorf("%w: its format is version %d, and this one reads up to %d", errors.ErrUnsupported, found, version)
	}
	_, err = binary.Decode(data[fieldsAt:length], be, &h)
	if err != nil || min(h.Truncations, h.From, h.Resume, h.Entries, h.Homes) < 0 || h.To <= h.From || h.Resume > h.To ||
		max(h.Entries, h.Homes) > h.Slots || h.Slots > maxSlots || h.Size() != size {
		return Header{}, ErrDamaged
	}
	return h, nil
}

// Size returns that of the whole file.
func (h *Header) Size() int64 { return h.sumsAt() + h.blocks()*sumSize }

func (h *Header) sumsAt() int64 { return HeaderSize + h.Slots*slotSize }
func (h *Header) blocks() int64 { return (h.Slots + blockSlots - 1) / blockSlots }

func (h *Header) home(hash uint64) int64 {
	home, _ := bits.Mul64(hash, uint64(h.Homes))
	return int64(home)
}

func (h *Header) sum(n int64, block []byte) uint64 { return xxhash.Sum64(block) + h.Nonce + uint64(n) }

// A Table reads a file, whose bytes each call is given. It checks a block when that is first
// used. It is safe for concurrent use.
type Table struct {
	Header
	checked []atomic.Uint64 // a bit for each block
}

// NewTable returns the table of a file with that header.
func NewTable(h Header) *Table { return &Table{h, make([]atomic.Uint64, (h.blocks()+63)/64)} }

func (t *Table) check(data []byte, n int64) error {
	word, bit := &t.checked[n/64], uint64(1)<<(n%64)
	if word.Load()&bit != 0 {
		return nil
	}
	start := HeaderSize + n*blockSize
	if t.sum(n, data[start:min(start+blockSize, t.sumsAt())]) != be.Uint64(data[t.sumsAt()+n*sumSize:]) {
		return ErrDamaged
	}
	word.Or(bit)
	return nil
}

// entryAt has a negative offset if the slot is empty.
func entryAt(data []byte, slot int64) Entry {
	fields := data[HeaderSize+slot*slotSize:][:slotSize]
	return Entry{be.Uint64(fields), int64(be.Uint64(fields[8:])) - 1}
}

// Touch reads where Find will, so that the cache misses of several tables overlap.
func (t *Table) Touch(data []byte, hash uint64) byte {
	if t.Homes == 0 {
		return 0
	}
	return data[HeaderSize+t.home(hash)*slotSize]
}

// Find returns the offset for a hash, or -1.
func (t *Table) Find(data []byte, hash uint64) (int64, error) {
	home := t.home(hash)
	for slot := home; slot < t.Slots; slot++ {
		if slot == home || slot%blockSlots == 0 {
			if err := t.check(data, slot/blockSlots); err != nil {
				return -1, err
			}
		}
		switch e := entryAt(data, slot); {
		case e.Offset < 0 || e.Hash > hash:
			return -1, nil
		case e.Hash == hash:
			return e.Offset, nil
		}
	}
	return -1, nil
}

// A Reader goes through a table's entries in order.
type Reader struct {
	// Entry is the one that Next has come to.
	Entry
	// Err is why Next has returned false before the end.
	Err error

	table *Table
	data  []byte
	slot  int64
}

// Read returns a reader that is before the first entry.
func (t *Table) Read(data []byte) *Reader { return &Reader{table: t, data: data} }

// Next moves on, and reports whether there was an entry.
func (r *Reader) Next() bool {
	for r.slot < r.table.Slots {
		if r.slot%blockSlots == 0 {
			if r.Err = r.table.check(r.data, r.slot/blockSlots); r.Err != nil {
				return false
			}
		}
		r.Entry = entryAt(r.data, r.slot)
		r.slot++
		if r.Offset >= 0 {
			return true
		}
	}
	return false
}
