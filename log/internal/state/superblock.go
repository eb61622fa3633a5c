// Package state keeps Strake's own files in a partition directory: the superblock,
// which cannot be rebuilt from batches, the summaries, which can, and the lock.
package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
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

	Membership Membership
}

// A Membership ties a log to the journal that may have its last records, and to the
// lock that guards it while it is parked. It is zero in a plain log. Its fields are in
// their stored order.
type Membership struct {
	// Volume is the journal's id. Incarnation is drawn whenever the log joins, and is
	// what entries know it by.
	Volume, Incarnation int64
	// Name is a hash of the name under which it joined, which tells it from its copies.
	Name int64
}

// A Claim is what a log has recorded of its claims to its folder in the store. Its
// fields are in their stored order.
type Claim struct {
	// Number and Nonce name the last claim that it knows all about.
	Number, Nonce int64
	// Holder stands for the directory that made it, which is not this one in a copy
	// or a restored log.
	Holder int64
	// Pending is the nonce of the next claim once that may have been put, or 0.
	Pending int64
}

// Truncated notes a truncation, and that files are about to change.
func (s *Superblock) Truncated(to int64) {
	s.RecentCuts[s.Truncations%int64(len(s.RecentCuts))] = to
	s.Truncations++
	s.BeginChange()
}

// Void notes that every segment is void, and that the log starts afresh at offset.
func (s *Superblock) Void(offset int64) {
	s.Resetting = 1
	s.LogStart, s.LocalStart, s.HighWatermark, s.Durable = offset, offset, offset, offset
	s.GapsBelow, s.CleanedEnd, s.TieredEnd, s.NextHorizon = 0, 0, 0, 0
}

// BeginChange makes the generation odd.
func (s *Superblock) BeginChange() { s.Generation |= 1 }

// EndChange moves to the next even generation, and clears what was under way.
func (s *Superblock) EndChange() {
	s.Generation = s.Generation | 1 + 1
	s.Resetting, s.SwapBase, s.SwapNext = 0, 0, 0
}

// Changing reports whether the generation is odd.
func (s *Superblock) Changing() bool { return s.Generation&1 != 0 }

// numbers lists the fields in their stored order.
func (s *Superblock) numbers() [26]*int64 {
	c := &s.RecentCuts
	return [...]*int64{
		&s.ID, (*int64)(&s.Mode), &s.LogStart, &s.LocalStart, &s.HighWatermark, &s.Durable, &s.GapsBelow,
		&s.TieredEnd, &s.CleanedEnd, &s.NextHorizon, &s.Epoch, &s.EpochHashes[0], &s.EpochHashes[1],
		&s.Generation, &s.Truncations, &c[0], &c[1], &c[2], &c[3], &c[4], &c[5], &c[6], &c[7],
		&s.Resetting, &s.SwapBase, &s.SwapNext,
	}
}

// A slot is an xxhash of the rest, a length, a version and a sequence number,
// which every version keeps in place, and then the fields. Version 2 adds the
// claim, and version 3 the membership. A log is written in the lowest that it can be,
// so that earlier releases read it whenever that is safe.
const (
	slotVersion = 3
	slotSize    = 4096

	lengthAt   = 8
	versionAt  = 10
	sequenceAt = 12
	fieldsAt   = 20

	// MaxStoreBytes bounds StoreURL and StoreName together, to fit a slot.
	MaxStoreBytes = 2048
)

var be = binary.BigEndian

func appendSlot(slot []byte, sequence uint64, s *Superblock) []byte {
	var header [fieldsAt]byte
	slot = append(slot[:0], header[:]...)
	for _, n := range s.numbers() {
		slot = be.AppendUint64(slot, uint64(*n))
	}
	for _, text := range [...]string{s.StoreURL, s.StoreName} {
		slot = append(be.AppendUint16(slot, uint16(len(text))), text...)
	}
	version := uint16(1)
	isMember := s.Membership != Membership{}
	if isMember || s.Claim != (Claim{}) {
		version = 2
		slot, _ = binary.Append(slot, be, s.Claim) // it cannot fail
	}
	if isMember {
		version = 3
		slot, _ = binary.Append(slot, be, s.Membership)
	}
	be.PutUint16(slot[lengthAt:], uint16(len(slot)))
	be.PutUint16(slot[versionAt:], version)
	be.PutUint64(slot[sequenceAt:], sequence)
	be.PutUint64(slot, xxhash.Sum64(slot[lengthAt:]))
	return slot
}

// openSlot checks the part that every slot begins with.
func openSlot(slot []byte, supported int) (sequence uint64, version int, fields []byte, err error) {
	if len(slot) < fieldsAt {
		return 0, 0, nil, ErrLost
	}
	length := int(be.Uint16(slot[lengthAt:]))
	if length < fieldsAt || length > len(slot) || be.Uint64(slot) != xxhash.Sum64(slot[lengthAt:length]) {
		return 0, 0, nil, ErrLost
	}
	version = int(be.Uint16(slot[versionAt:]))
	if version < 1 || version > supported {
		return 0, 0, nil, newerError(version, supported)
	}
	return be.Uint64(slot[sequenceAt:]), version, slot[fieldsAt:length], nil
}

func parseSlot(slot []byte) (sequence uint64, s Superblock, err error) {
	sequence, version, data, err := openSlot(slot, slotVersion)
	if err != nil {
		return 0, s, err
	}
	fields := bytes.NewReader(data)
	read := func(field any) { err = cmp.Or(err, binary.Read(fields, be, field)) }
	for _, n := range s.numbers() {
		read(n)
	}
	for _, text := range [...]*string{&s.StoreURL, &s.StoreName} {
		var size uint16
		read(&size)
		data := make([]byte, size)
		read(data)
		*text = string(data)
	}
	if version >= 2 {
		read(&s.Claim)
	}
	if version >= 3 {
		read(&s.Membership)
	}
	if err != nil || min(s.LogStart, s.LocalStart, s.Durable, s.Truncations) < 0 {
		return 0, s, ErrLost
	}
	return sequence, s, nil
}

func newerError(version, supported int) error {
	return fmt.Errorf("%w: its format is version %d, and this one reads up to %d", ErrNewer, version, supported)
}

// HashEpochs returns what EpochHashes has for an epoch checkpoint.
func HashEpochs(data []byte) int64 { return int64(xxhash.Sum64(data)) }
