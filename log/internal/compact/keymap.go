// Package compact decides which records a compaction keeps. It does no I/O.
package compact

import (
	"encoding/binary"
	"math"

	"github.com/cespare/xxhash/v2"
)

// A KeyMap maps keys to their latest offsets within a bound on memory. It keeps
// the keys themselves, so a collision of hashes costs time and nothing else.
type KeyMap struct {
	// Hash is xxhash unless replaced before the first Put.
	Hash func([]byte) uint64

	limit, used int64
	len         int
	// slots is an open-addressed table. A slot is the high half of a key's hash,
	// and one more than its address among the chunks; zero is free.
	slots []uint64
	// chunks hold an offset, a length and a key for each entry. An address is a
	// chunk's index times chunkSize plus a position, so a larger key has a chunk
	// of its own.
	chunks [][]byte
}

const (
	chunkSize  = 64 << 10
	maxChunks  = math.MaxUint32 / chunkSize
	firstSlots = 16
	slotBytes  = 8
)

// NewKeyMap returns an empty map that grows to about limit bytes.
func NewKeyMap(limit int64) *KeyMap {
	return &KeyMap{Hash: xxhash.Sum64, limit: limit, used: firstSlots * slotBytes, slots: make([]uint64, firstSlots)}
}

// Get returns the offset that was last put for key.
func (m *KeyMap) Get(key []byte) (offset int64, ok bool) {
	if _, stored := m.find(key, uint32(m.Hash(key)>>32)); stored != nil {
		return int64(binary.LittleEndian.Uint64(stored)), true
	}
	return 0, false
}

// Put reports false if there is no room for a new key. The first always fits.
func (m *KeyMap) Put(key []byte, offset int64) bool {
	tag := uint32(m.Hash(key) >> 32)
	slot, stored := m.find(key, tag)
	if stored != nil {
		binary.LittleEndian.PutUint64(stored, uint64(offset))
		return true
	}
	if 4*(m.len+1) > 3*len(m.slots) {
		if !m.grow() {
			return false
		}
		slot, _ = m.find(key, tag)
	}
	address, ok := m.store(key, offset)
	if ok {
		m.slots[slot] = uint64(tag)<<32 | uint64(address+1)
		m.len++
	}
	return ok
}

// find returns the slot of key and its stored offset, or else a free slot.
func (m *KeyMap) find(key []byte, tag uint32) (slot int, offset []byte) {
	mask := len(m.slots) - 1
	for slot = int(tag) & mask; m.slots[slot] != 0; slot = (slot + 1) & mask {
		if uint32(m.slots[slot]>>32) != tag {
			continue
		}
		address := uint32(m.slots[slot]) - 1
		entry := m.chunks[address/chunkSize][address%chunkSize:]
		length, n := binary.Uvarint(entry[8:])
		if string(entry[8+n:][:length]) == string(key) {
			return slot, entry[:8]
		}
	}
	return slot, nil
}

// grow counts the old table too, since both exist for a moment.
func (m *KeyMap) grow() bool {
	size := int64(len(m.slots)) * slotBytes
	if m.used+2*size > m.limit {
		return false
	}
	old := m.slots
	m.slots = make([]uint64, 2*len(old))
	m.used += size
	mask := len(m.slots) - 1
	for _, entry := range old {
		if entry != 0 {
			slot := int(entry>>32) & mask
			for m.slots[slot] != 0 {
				slot = (slot + 1) & mask
			}
			m.slots[slot] = entry
		}
	}
	return true
}

func (m *KeyMap) store(key []byte, offset int64) (address uint32, ok bool) {
	size, last := 8+binary.MaxVarintLen32+len(key), len(m.chunks)-1
	if last < 0 || len(m.chunks[last])+size > min(cap(m.chunks[last]), chunkSize) {
		capacity := max(size, int(min(chunkSize, m.limit/4)))
		if m.len > 0 && m.used+int64(capacity) > m.limit || len(m.chunks) == maxChunks {
			return 0, false
		}
		m.chunks = append(m.chunks, make([]byte, 0, capacity))
		m.used += int64(capacity)
		last++
	}
	chunk := m.chunks[last]
	address = uint32(last*chunkSize + len(chunk))
	chunk = binary.LittleEndian.AppendUint64(chunk, uint64(offset))
	m.chunks[last] = append(binary.AppendUvarint(chunk, uint64(len(key))), key...)
	return address, true
}
