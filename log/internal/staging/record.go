package staging

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
)

// A Record says that a directory is a backup, of what, and where that ended.
type Record struct {
	Source Origin `json:"source"`
	// Alone says that it was copied by itself, and not as one of a directory's logs.
	Alone bool `json:"alone,omitempty"`
	// SourceTruncations is the source's count, and Safe the offset below which only a
	// truncation takes its records back.
	SourceTruncations int64 `json:"source_truncations"`
	Safe              int64 `json:"safe"`

	// ID and Truncations are as in the copy's superblock.
	ID          int64 `json:"id"`
	Truncations int64 `json:"truncations"`
	// Cut is where the source's batches end, and End where the backup's own do.
	Cut int64 `json:"cut"`
	End int64 `json:"end"`
	// LastCRC is that of the batch which ends at Cut, or -1.
	LastCRC int64 `json:"last_crc"`
	// Tail is the last segment that came from the source.
	Tail  Prefix `json:"tail"`
	Bytes int64  `json:"bytes"`
	// Cursors is a hash of their names and positions.
	Cursors uint64 `json:"cursors"`

	Switch SwitchPlan `json:"switch"`
}

// A Prefix is the first bytes of a segment.
type Prefix struct {
	Base int64 `json:"base"`
	Size int64 `json:"size"`
}

// A SwitchPlan is what a switch does besides moving the staged files into place.
type SwitchPlan struct {
	// Extend, unless its size is 0, stays, and is followed by the bytes of a staged file.
	Extend Prefix   `json:"extend"`
	Drop   []string `json:"drop,omitempty"`
	// Restore says that the log is to be no backup, and so does not keep the record.
	Restore bool `json:"restore,omitempty"`
}

// A record's file is an xxhash of the rest, a version, and JSON.
const (
	recordVersion   = 1
	recordVersionAt = 8
	recordFieldsAt  = 10
)

var errBadRecord = errors.New("the backup's record is damaged")

// Encode returns the contents of the record's file.
func (r *Record) Encode() []byte {
	fields, _ := json.Marshal(r) // it cannot fail
	data := binary.BigEndian.AppendUint16(make([]byte, recordVersionAt), recordVersion)
	data = append(data, fields...)
	binary.BigEndian.PutUint64(data, xxhash.Sum64(data[recordVersionAt:]))
	return data
}

func parseRecord(data []byte) (*Record, error) {
	if len(data) < recordFieldsAt || binary.BigEndian.Uint64(data) != xxhash.Sum64(data[recordVersionAt:]) {
		return nil, errBadRecord
	}
	if version := binary.BigEndian.Uint16(data[recordVersionAt:]); version != recordVersion {
		return nil, fmt.Errorf("%w: its format is version %d, and this one reads up to %d", state.ErrNewer, version, recordVersion)
	}
	r := new(Record)
	if err := json.Unmarshal(data[recordFieldsAt:], r); err != nil {
		return nil, errBadRecord
	}
	plan := &r.Switch
	isForeign := func(name string) bool { return !layout.IsLogFile(name) }
	if min(r.Cut, r.End-r.Cut, r.Tail.Base, r.Tail.Size, plan.Extend.Base, plan.Extend.Size) < 0 || slices.ContainsFunc(plan.Drop, isForeign) {
		return nil, errBadRecord
	}
	return r, nil
}

// ReadRecord returns the record in a directory, or nil if that has none.
func ReadRecord(dir vfs.Dir) (*Record, error) {
	data, err := dir.ReadFile(layout.BackupFile)
	if err != nil {
		return nil, vfs.IgnoreMissing(err)
	}
	r, err := parseRecord(data)
	if errors.Is(err, errBadRecord) {
		return nil, Refuse(dir, fmt.Sprintf("its file %s is damaged, so nothing says whose backup it is", layout.BackupFile))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir.Join(layout.BackupFile), err)
	}
	return r, nil
}
