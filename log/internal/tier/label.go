package tier

import (
	"context"
	"encoding/json"
	"fmt"
	"math"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/log/internal/state"
)

const (
	labelObject  = "strake-log"
	labelVersion = 2
)

// A Label says which log a folder belongs to, with what its copies cannot. It is
// the contents of each claim, and of the folder's own label.
type Label struct {
	Version    int    `json:"version"`
	ID         int64  `json:"id,string"`
	LogStart   int64  `json:"log_start_offset"`
	Replicated bool   `json:"replicated"`
	TopicID    []byte `json:"topic_id,omitempty"`

	// The rest came with version 2.

	// End is the offset up to which copies count.
	End int64 `json:"end_offset"`
	// Number counts the folder's claims, and Nonce tells rivals for one number apart.
	Number int64 `json:"claim"`
	Nonce  int64 `json:"nonce,string"`
	// Holder tells the directory that made the claim from any copy of it.
	Holder int64 `json:"holder,string"`
	// Since is the number of the last claim that changed the holder or the copies.
	Since int64 `json:"unchanged_since"`
}

// A storedLabel has a checksum, since a changed digit would cost a restore records.
type storedLabel struct {
	Label
	Checksum uint64 `json:"checksum,string"`
}

func (l *Label) checksum() uint64 {
	text := fmt.Appendf(nil, "%d %d %t %x", l.ID, l.LogStart, l.Replicated, l.TopicID)
	if l.Version > 1 {
		text = fmt.Appendf(text, " %d %d %d %d %d", l.End, l.Number, l.Nonce, l.Holder, l.Since)
	}
	return xxhash.Sum64(text)
}

func (l Label) encode() []byte {
	l.Version = labelVersion
	data, _ := json.Marshal(storedLabel{l, l.checksum()}) // numbers and bytes cannot fail
	return data
}

// parseLabel names the object in its errors.
func (f *Folder) parseLabel(name string, data []byte) (*Label, error) {
	var stored storedLabel
	err := json.Unmarshal(data, &stored)
	label := stored.Label
	switch {
	case label.Version > labelVersion:
		return nil, fmt.Errorf("%s: %w: its format is version %d", f.url(name), state.ErrNewer, label.Version)
	case err != nil || label.Version < 1 || label.LogStart < 0 || stored.Checksum != label.checksum():
		return nil, fmt.Errorf("%w: %s is damaged", ErrStore, f.url(name))
	}
	return &label, nil
}

// Label returns nil if the folder has none.
func (f *Folder) Label(ctx context.Context) (*Label, error) {
	data, err := f.readAll(ctx, labelObject)
	if data == nil || err != nil {
		return nil, err
	}
	label, err := f.parseLabel(labelObject, data)
	if err != nil {
		return nil, err
	}
	// It is not written for each copy, so it does not say which of them count.
	return &Label{
		Version: label.Version, ID: label.ID, LogStart: label.LogStart, Replicated: label.Replicated, TopicID: label.TopicID,
		End: math.MaxInt64,
	}, nil
}

// SetLabel replaces the folder's label.
func (f *Folder) SetLabel(ctx context.Context, label Label) error {
	return f.putBytes(ctx, labelObject, label.encode())
}
