package simfs

import "slices"

// SectorSize is the unit that a disk writes either whole or not at all.
const SectorSize = 512

// A sector is never changed once an image holds it, so images share them.
type sector [SectorSize]byte

var zeroSector sector

// An image is the contents of a file. Sectors that are nil or beyond the slice
// hold zeros, as does everything past size.
type image struct {
	size    int64
	sectors []*sector
}

func sectorsIn(size int64) int { return int((size + SectorSize - 1) / SectorSize) }

func sectorStart(index int) int64 { return int64(index) * SectorSize }

func (m *image) clone() image { return image{size: m.size, sectors: slices.Clone(m.sectors)} }

func (m *image) sector(index int) *sector {
	if index >= len(m.sectors) || m.sectors[index] == nil {
		return &zeroSector
	}
	return m.sectors[index]
}

func (m *image) set(index int, data *sector) {
	if missing := index + 1 - len(m.sectors); missing > 0 {
		m.sectors = append(m.sectors, make([]*sector, missing)...)
	}
	m.sectors[index] = data
}

// resize sets the size and forgets whatever lies past it.
func (m *image) resize(size int64) {
	m.size = size
	count := sectorsIn(size)
	if count > len(m.sectors) {
		return
	}
	m.sectors = m.sectors[:count]
	if used := size % SectorSize; used > 0 {
		if last := m.sector(count - 1); string(last[used:]) != string(zeroSector[used:]) {
			m.sectors[count-1] = newSector(last[:used])
		}
	}
}

func (m *image) read(p []byte, position int64) {
	for len(p) > 0 {
		n := copy(p, m.sector(int(position / SectorSize))[position%SectorSize:])
		p, position = p[n:], position+int64(n)
	}
}

func newSector(prefix []byte) *sector {
	data := new(sector)
	copy(data[:], prefix)
	return data
}
