package raftstore

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// version is the first byte of the key of every record in either log.
const version = 1

// An entry's record has the index for its offset and Data for its value. Its key
// has the other fields at these positions, big-endian.
const (
	typeAt        = 1
	termAt        = 2
	secondsAt     = 10 // of AppendedAt, since 1970
	nanosecondsAt = 18
	extensionsAt  = 22
)

// An encoder turns entries into batches, and reuses its memory.
type encoder struct {
	batches, key []byte
}

// encode returns one batch for each entry, valid until the next call.
func (e *encoder) encode(entries []*raft.Log) (batches []byte, err error) {
	encoding := record.Encoding{Now: time.Now().UnixMilli()}
	batches, key := e.batches[:0], e.key
	for i, entry := range entries {
		if entry.Index == 0 || entry.Index > maxIndex {
			return nil, fmt.Errorf("%w: index %d is not between 1 and %d", log.ErrUnexpectedOffset, entry.Index, uint64(maxIndex))
		}
		if i > 0 && entry.Index != entries[i-1].Index+1 {
			return nil, notNext(entry.Index, entries[i-1].Index)
		}
		start := len(batches)
		key = appendKey(key[:0], entry)
		if batches, err = record.AppendBatch(batches, encoding, record.Record{Key: key, Value: entry.Data}); err != nil {
			return nil, fmt.Errorf("entry %d: %w", entry.Index, err)
		}
		record.Batch(batches[start:]).SetBaseOffset(int64(entry.Index))
	}
	const maxKeptBuffer = 4 << 20
	if cap(batches) <= maxKeptBuffer {
		e.batches, e.key = batches, key
	}
	return batches, nil
}

func appendKey(key []byte, entry *raft.Log) []byte {
	key = append(key, version, byte(entry.Type))
	key = binary.BigEndian.AppendUint64(key, entry.Term)
	key = binary.BigEndian.AppendUint64(key, uint64(entry.AppendedAt.Unix()))
	key = binary.BigEndian.AppendUint32(key, uint32(entry.AppendedAt.Nanosecond()))
	return append(key, entry.Extensions...)
}

// decode makes an entry of a record, whose memory it takes over.
func decode(r *record.Record, entry *raft.Log) error {
	key := r.Key
	if err := checkKey(key, r.Offset, extensionsAt); err != nil {
		return err
	}
	*entry = raft.Log{
		Index: uint64(r.Offset),
		Term:  binary.BigEndian.Uint64(key[termAt:]),
		Type:  raft.LogType(key[typeAt]),
		Data:  r.Value,
	}
	seconds, nanoseconds := binary.BigEndian.Uint64(key[secondsAt:]), binary.BigEndian.Uint32(key[nanosecondsAt:])
	if at := time.Unix(int64(seconds), int64(nanoseconds)); !at.IsZero() {
		entry.AppendedAt = at
	}
	if len(key) > extensionsAt {
		entry.Extensions = key[extensionsAt:]
	}
	return nil
}

// checkKey requires a key of this version with at least size bytes.
func checkKey(key []byte, offset int64, size int) error {
	switch {
	case len(key) > 0 && key[0] > version:
		return fmt.Errorf("%w: the record at offset %d is of version %d", log.ErrNewerFormat, offset, key[0])
	case len(key) < size || key[0] != version:
		return fmt.Errorf("%w: the record at offset %d was not written by a Raft store", log.ErrCorrupt, offset)
	}
	return nil
}
