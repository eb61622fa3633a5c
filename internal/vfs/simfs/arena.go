package simfs

import (
	"math"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxSize bounds files and mappings. It is the largest segment.
	maxSize = math.MaxInt32

	// remapAbove is the length from which fresh pages cost less than clearing.
	remapAbove = 256 << 10

	arenaProtection = unix.PROT_READ | unix.PROT_WRITE
	arenaFlags      = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
)

// An arena is address space for all mappings of one file. It is as long as any
// mapping can be, so it never has to move, and only touched pages cost memory.
// Like a real mapping it is out of the race detector's sight, which lets a sync
// read it while another goroutine stores.
type arena struct {
	bytes []byte
	reach int64 // all is zero from here on
}

// arenas holds only arenas that are all zeros.
var arenas sync.Pool

func newArena(contents *image) (*arena, error) {
	a, ok := arenas.Get().(*arena)
	if !ok {
		bytes, err := unix.Mmap(-1, 0, maxSize, arenaProtection, arenaFlags)
		if err != nil {
			return nil, err
		}
		a = &arena{bytes: bytes}
		// This also frees the mappings of an incarnation that was abandoned.
		runtime.AddCleanup(a, func(bytes []byte) { _ = unix.Munmap(bytes) }, bytes)
	}
	for index, data := range contents.sectors {
		if data != nil {
			start := sectorStart(index)
			a.store(data[:min(SectorSize, contents.size-start)], start)
		}
	}
	return a, nil
}

func (a *arena) lend(length int64) []byte {
	a.reach = max(a.reach, length)
	return a.bytes[:length:length]
}

func (a *arena) store(p []byte, position int64) {
	copy(a.lend(position + int64(len(p)))[position:], p)
}

func (a *arena) zero(from, to int64) {
	to = min(to, a.reach)
	if to-from > remapAbove {
		page := int64(os.Getpagesize())
		first, end := (from+page-1)/page*page, to/page*page
		_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&a.bytes[first]), uintptr(end-first), arenaProtection, arenaFlags|unix.MAP_FIXED)
		if err == nil {
			clear(a.bytes[from:first])
			from = end
		}
	}
	if from < to {
		clear(a.bytes[from:to])
	}
}

func (a *arena) free() {
	a.zero(0, a.reach)
	a.reach = 0
	arenas.Put(a)
}
