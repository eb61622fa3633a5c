package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/index"
	"github.com/strake/strake/record"
)

// A Summary says what a segment holds, and vouches for the parts that no CRC
// covers: its index files and the first bytes of each batch. Times are in
// milliseconds.
type Summary struct {
	Base int64
	End  int64 // the offset after the last batch, or Base
	Next int64 // the base of the segment that follows, once this one is finished
	Size int64 // of the batches, without reserved space

	// FirstTimestamp is the greatest in the first batch, and MaxTimestamp in
	// any. Either may be [record.NoTimestamp].
	FirstTimestamp, MaxTimestamp int64
	ModTime                      int64

	// Stable is an offset below which no transaction is still open at End, or -1.
	Stable int64
	// MinEpoch and MaxEpoch span the leader epochs of the batches.
	MinEpoch, MaxEpoch int32
	// HasProducers says that some batch has a producer id, and HasAborts that a
	// transaction may be aborted here.
	HasProducers, HasAborts bool
	// Partial says that damage kept some batches out of the summary.
	Partial bool

	gaps       bool  // or legacy batches, which do not say where they begin
	largest    int64 // the size of the largest batch, or 0 while there is none
	headerHash uint64
	indexHash  uint64
	indexSizes [3]int64
}

// Overflows reports whether the segment is beyond the reach of the 32 bits in
// its indexes, as some that Kafka wrote before 2.0 are.
func (s *Summary) Overflows() bool { return s.End-1-s.Base > math.MaxInt32 || s.Size > math.MaxInt32 }

// IndexSizes returns the sizes of a sealed segment's offset and time indexes.
//
// Deprecated: [Segment.Indexes] returns the indexes themselves.
func (s *Summary) IndexSizes() (offsets, times int64) { return s.indexSizes[0], s.indexSizes[1] }

// Fingerprint tells this segment from one with other batches.
//
// Deprecated: It only names the copies of a tiered log.
func (s *Summary) Fingerprint() uint64 { return s.headerHash }

// regular reports whether each batch's offset and epoch follow from the batch
// before it, so that a reader can check them as it goes.
func (s *Summary) regular() bool { return !s.gaps && s.MinEpoch == s.MaxEpoch }

// An encoded summary starts with an xxhash of the rest and a version, which
// every version keeps in place. Bytes 10 to 15 are free. The last eight are zero here,
// and package log fills them in its list of copies.
const (
	summarySize      = 128
	summaryVersion   = 1
	summaryVersionAt = 8
	summaryFlagsAt   = 9
	summaryFieldsAt  = 16
)

var be = binary.BigEndian

func (s *Summary) flags() [3]*bool { return [...]*bool{&s.HasProducers, &s.HasAborts, &s.gaps} }

func (s *Summary) wideFields() [8]*int64 {
	return [...]*int64{&s.Base, &s.End, &s.Next, &s.Size, &s.FirstTimestamp, &s.MaxTimestamp, &s.ModTime, &s.Stable}
}

func (s *Summary) narrowFields() [4]*int64 {
	return [...]*int64{&s.largest, &s.indexSizes[0], &s.indexSizes[1], &s.indexSizes[2]}
}

// AppendBinary appends the summary with a checksum, in the same number of bytes
// for every summary. It never fails.
func (s *Summary) AppendBinary(dst []byte) ([]byte, error) {
	var entry [summarySize]byte
	entry[summaryVersionAt] = summaryVersion
	for bit, flag := range s.flags() {
		if *flag {
			entry[summaryFlagsAt] |= 1 << bit
		}
	}
	fields := entry[:summaryFieldsAt]
	for _, n := range s.wideFields() {
		fields = be.AppendUint64(fields, uint64(*n))
	}
	for _, n := range s.narrowFields() {
		fields = be.AppendUint32(fields, uint32(*n))
	}
	fields = be.AppendUint32(be.AppendUint32(fields, uint32(s.MinEpoch)), uint32(s.MaxEpoch))
	be.AppendUint64(be.AppendUint64(fields, s.headerHash), s.indexHash)
	be.PutUint64(entry[:], xxhash.Sum64(entry[summaryVersionAt:]))
	return append(dst, entry[:]...), nil
}

// UnmarshalBinary is the inverse of AppendBinary. The error for a later format
// matches [errors.ErrUnsupported].
func (s *Summary) UnmarshalBinary(entry []byte) error {
	if len(entry) != summarySize || be.Uint64(entry) != xxhash.Sum64(entry[summaryVersionAt:]) {
		return errors.New("segment summary fails its checksum")
	}
	if version := entry[summaryVersionAt]; version != summaryVersion {
		return fmt.Errorf("%w: segment summary in format version %d", errors.ErrUnsupported, version)
	}
	*s = Summary{}
	for bit, flag := range s.flags() {
		*flag = entry[summaryFlagsAt]&(1<<bit) != 0
	}
	fields := entry[summaryFieldsAt:]
	for _, n := range s.wideFields() {
		*n, fields = int64(be.Uint64(fields)), fields[8:]
	}
	for _, n := range s.narrowFields() {
		*n, fields = int64(be.Uint32(fields)), fields[4:]
	}
	s.MinEpoch, s.MaxEpoch = int32(be.Uint32(fields)), int32(be.Uint32(fields[4:]))
	s.headerHash, s.indexHash = be.Uint64(fields[8:]), be.Uint64(fields[16:])
	if s.Base < 0 || s.End < s.Base || s.Next < s.End || s.Size < 0 {
		return errors.New("segment summary contradicts itself")
	}
	return nil
}

// uncheckedSize is the size of a batch's start up to the end of its CRC.
const uncheckedSize = record.PrefixSize + 4

// A tally grows a summary and indexes batch by batch. A copy is a snapshot.
type tally struct {
	Summary
	indexes index.Builder
}

func emptySummary(base int64) Summary {
	return Summary{Base: base, End: base, Stable: -1, FirstTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp}
}

// publishLocked shows readers a growing segment's state.
func (s *Segment) publishLocked(t *tally) {
	s.summary = t.Summary
	*s.indexes = t.indexes
	if s.reach.Load() != 0 {
		s.reach.Store(0)
	}
}

// published is the reverse.
func (s *Segment) published() tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	return tally{s.summary, *s.indexes}
}

// add needs only the batch's header.
func (t *tally) add(b record.Batch) {
	size, epoch, timestamp := b.Size(), b.LeaderEpoch(), b.MaxTimestamp()
	if t.largest == 0 {
		t.FirstTimestamp, t.MinEpoch, t.MaxEpoch = timestamp, epoch, epoch
	}
	t.MinEpoch, t.MaxEpoch = min(t.MinEpoch, epoch), max(t.MaxEpoch, epoch)
	t.MaxTimestamp, t.largest = max(t.MaxTimestamp, timestamp), max(t.largest, size)
	t.gaps = t.gaps || b.BaseOffset() != t.End || b.Magic() < 2
	t.HasProducers = t.HasProducers || b.ProducerID() >= 0

	t.headerHash = mix(mix(mix(t.headerHash, be.Uint64(b)),
		uint64(be.Uint32(b[8:]))<<32|uint64(be.Uint32(b[12:]))),
		uint64(b[16])<<32|uint64(be.Uint32(b[17:])))

	t.End = b.LastOffset() + 1
	t.indexes.Add(t.End-1-t.Base, timestamp, t.Size, size)
	t.Size += size
}

// mix is the round function of xxhash, without a call for each batch. It is one to
// one in each argument, so a change to any one word always changes the result.
func mix(hash, word uint64) uint64 {
	const prime1, prime2 = 0x9e3779b185ebca87, 0xc2b2ae3d27d4eb4f
	return bits.RotateLeft64(hash+word*prime2, 31) * prime1
}

func (t *tally) abort(a index.Aborted) {
	t.indexes.Aborts = t.indexes.Aborts.Append(a)
	t.HasAborts = true
}

// skip passes over damage, which may have been anything.
func (s *Summary) skip(damage *CorruptionError) {
	s.Size, s.End = damage.Position+damage.Length, max(s.End, damage.EndOffset)
	s.Partial, s.HasProducers, s.HasAborts, s.Stable = true, true, true, -1
}
