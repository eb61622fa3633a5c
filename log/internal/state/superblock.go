// Package state keeps Strake's own files in a partition directory: the superblock,
// which cannot be rebuilt from batches, the summaries, which can, and the lock.
package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/segment"
)

var (
	// ErrNewer means that a file has a format that a later release introduced.
	ErrNewer = errors.New("written by a newer version of Strake")
	// ErrLost means that no intact copy of the superblock is left.
	ErrLost = errors.New("no intact copy of the log's state")
)

// Mode says what moves the high watermark.
type Mode int64

// The modes, as stored.
const (
	Standalone Mode = iota // it follows the log's end
	Replicated             // the embedder moves it
	Held                   // it stays where Kafka left it, until the first append
)

// A Superblock is what a log knows that its batches do not say.
type Superblock struct {
	ID            int64 // random; tells this log from another at the same path or URL
	Mode          Mode
	LogStart      int64
	LocalStart    int64 // above LogStart once tiering has removed local copies
	HighWatermark int64 // means nothing when Standalone
	Durable       int64 // may lag behind the syncs, but never leads them
	GapsBelow     int64 // offsets are contiguous from here on
	TieredEnd     int64 // segments below it are in the store
	CleanedEnd    int64 // keys below it are unique
	NextHorizon   int64 // when compaction can next drop a tombstone or marker, or 0
	Epoch         int64 // the greatest leader epoch so far

	// EpochHashes vouch for leader-epoch-checkpoint. There are two so that the
	// file can be replaced.
	EpochHashes [2]int64

	// Generation rises whenever files are replaced, and is odd meanwhile.
	// Readers in other processes watch it.
	Generation int64
	// Truncations counts them, and truncation n was to RecentCuts[n%8].
	Truncations int64
	RecentCuts  [8]int64

	// Resetting, if not 0, says that every segment is void.
	Resetting int64
	// SwapBase and SwapNext, if they differ, say that a compacted segment is
	// replacing all those from the one offset up to the other.
	SwapBase, SwapNext int64

	StoreURL  string
	StoreName string // of this log's folder in the store
	Claim     Claim
}

// A Claim is what a log has recorded of its claims to its folder in the store.
type Claim struct {
	// Number and Nonce name the last claim that it knows all about.
	Number, Nonce int64
	// Holder stands for the directory that made it, which is not this one in a copy
	// or a restored log.
	Holder int64
	// Pending is the nonce of the next claim once that may have been put, or 0.
	Pending int64
}

func (c *Claim) numbers() [4]*int64 { return [...]*int64{&c.Number, &c.Nonce, &c.Holder, &c.Pending} }

// Truncated notes a truncation, and that files are about to change.
func (f *Superblock) Truncated(to int64) {
	f.RecentCuts[f.Truncations%int64(len(f.RecentCuts))] = to
	f.Truncations++
	f.BeginChange()
}

// Void notes that every segment is void, and that the log starts afresh at offset.
func (f *Superblock) Void(offset int64) {
	f.Resetting, f.LogStart, f.LocalStart, f.HighWatermark, f.Durable = 1, offset, offset, offset, offset
	f.GapsBelow, f.CleanedEnd, f.TieredEnd, f.NextHorizon = 0, 0, 0, 0
}

// LowestCutSince returns the lowest offset to which the log was truncated after
// it had seen count truncations, or 0 if that is forgotten.
func (f *Superblock) LowestCutSince(count int64) int64 {
	kept := int64(len(f.RecentCuts))
	if count >= f.Truncations || f.Truncations-count > kept {
		return 0
	}
	lowest := f.RecentCuts[count%kept]
	for n := count; n < f.Truncations; n++ {
		lowest = min(lowest, f.RecentCuts[n%kept])
	}
	return lowest
}

// BeginChange makes the generation odd.
func (f *Superblock) BeginChange() { f.Generation |= 1 }

// EndChange moves to the next even generation, and clears what was under way.
func (f *Superblock) EndChange() {
	f.Generation = f.Generation | 1 + 1
	f.Resetting, f.SwapBase, f.SwapNext = 0, 0, 0
}

// Changing reports whether the generation is odd.
func (f *Superblock) Changing() bool { return f.Generation&1 != 0 }

// numbers lists the fields in their stored order.
func (f *Superblock) numbers() [26]*int64 {
	c := &f.RecentCuts
	return [...]*int64{
		&f.ID, (*int64)(&f.Mode), &f.LogStart, &f.LocalStart, &f.HighWatermark, &f.Durable, &f.GapsBelow,
		&f.TieredEnd, &f.CleanedEnd, &f.NextHorizon, &f.Epoch, &f.EpochHashes[0], &f.EpochHashes[1],
		&f.Generation, &f.Truncations, &c[0], &c[1], &c[2], &c[3], &c[4], &c[5], &c[6], &c[7],
		&f.Resetting, &f.SwapBase, &f.SwapNext,
	}
}

// A slot is an xxhash of the rest, a length, a version and a sequence number,
// which every version keeps in place, and then the fields. Version 2 adds the
// claim. A log that has none is written in version 1, which every release reads.
const (
	slotVersion = 2
	slotSize    = 4096

	lengthAt   = 8
	versionAt  = 10
	sequenceAt = 12
	fieldsAt   = 20

	// MaxStoreBytes bounds StoreURL and StoreName together, to fit a slot.
	MaxStoreBytes = 2048
)

var be = binary.BigEndian

func appendSlot(slot []byte, sequence uint64, f *Superblock) []byte {
	var header [fieldsAt]byte
	slot = append(slot[:0], header[:]...)
	for _, n := range f.numbers() {
		slot = be.AppendUint64(slot, uint64(*n))
	}
	for _, text := range [...]string{f.StoreURL, f.StoreName} {
		slot = append(be.AppendUint16(slot, uint16(len(text))), text...)
	}
	version := uint16(1)
	if f.Claim != (Claim{}) {
		version = 2
		for _, n := range f.Claim.numbers() {
			slot = be.AppendUint64(slot, uint64(*n))
		}
	}
	be.PutUint16(slot[lengthAt:], uint16(len(slot)))
	be.PutUint16(slot[versionAt:], version)
	be.PutUint64(slot[sequenceAt:], sequence)
	be.PutUint64(slot, xxhash.Sum64(slot[lengthAt:]))
	return slot
}

func parseSlot(slot []byte) (sequence uint64, f Superblock, err error) {
	if len(slot) < fieldsAt {
		return 0, f, ErrLost
	}
	length := int(be.Uint16(slot[lengthAt:]))
	if length < fieldsAt || length > len(slot) || be.Uint64(slot) != xxhash.Sum64(slot[lengthAt:length]) {
		return 0, f, ErrLost
	}
	version := be.Uint16(slot[versionAt:])
	if version < 1 || version > slotVersion {
		return 0, f, newerError(int(version), slotVersion)
	}
	rest := slot[fieldsAt:length]
	for _, n := range f.numbers() {
		if len(rest) < 8 {
			return 0, f, ErrLost
		}
		*n, rest = int64(be.Uint64(rest)), rest[8:]
	}
	for _, text := range [...]*string{&f.StoreURL, &f.StoreName} {
		if len(rest) < 2 || len(rest)-2 < int(be.Uint16(rest)) {
			return 0, f, ErrLost
		}
		end := 2 + int(be.Uint16(rest))
		*text, rest = string(rest[2:end]), rest[end:]
	}
	if version >= 2 {
		for _, n := range f.Claim.numbers() {
			if len(rest) < 8 {
				return 0, f, ErrLost
			}
			*n, rest = int64(be.Uint64(rest)), rest[8:]
		}
	}
	if min(f.LogStart, f.LocalStart, f.Durable, f.Truncations) < 0 {
		return 0, f, ErrLost
	}
	return be.Uint64(slot[sequenceAt:]), f, nil
}

func newerError(version, supported int) error {
	return fmt.Errorf("%w: its format is version %d, and this one reads up to %d", ErrNewer, version, supported)
}

// Damage places damage in a file that holds no records.
func Damage(path, reason string) *segment.CorruptionError {
	return &segment.CorruptionError{Path: path, Offset: -1, EndOffset: -1, Reason: reason}
}

// IndexDamage cannot say which of a segment's indexes it is, since one hash vouches for all.
func IndexDamage(s *segment.Segment) *segment.CorruptionError {
	path := strings.TrimSuffix(s.Path(), filepath.Ext(s.Path())) + layout.Index
	return Damage(path, "it or another of the segment's indexes is missing or damaged")
}

// HashEpochs returns what EpochHashes has for an epoch checkpoint.
func HashEpochs(data []byte) int64 { return int64(xxhash.Sum64(data)) }
