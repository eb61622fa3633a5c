package tier

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/state"
)

const labelVersion = 1

// A Label says which log a folder belongs to, with what its copies cannot.
type Label struct {
	Version    int    `json:"version"`
	ID         int64  `json:"id,string"`
	LogStart   int64  `json:"log_start_offset"`
	Replicated bool   `json:"replicated"`
	TopicID    []byte `json:"topic_id,omitempty"`
}

// A storedLabel has a checksum, since a changed digit would cost a restore records.
type storedLabel struct {
	Label
	Checksum uint64 `json:"checksum,string"`
}

func (l *Label) checksum() uint64 {
	return xxhash.Sum64(fmt.Appendf(nil, "%d %d %t %x", l.ID, l.LogStart, l.Replicated, l.TopicID))
}

// Label returns nil if the folder has none.
func (f *Folder) Label(ctx context.Context) (*Label, error) {
	data, err := f.readAll(ctx, labelObject)
	if data == nil || err != nil {
		return nil, err
	}
	var label storedLabel
	err = json.Unmarshal(data, &label)
	switch {
	case label.Version > labelVersion:
		return nil, fmt.Errorf("%s: %w: its format is version %d", f.url(labelObject), state.ErrNewer, label.Version)
	case err != nil || label.Version != labelVersion || label.LogStart < 0 || label.Checksum != label.checksum():
		return nil, fmt.Errorf("%w: %s is damaged", ErrStore, f.url(labelObject))
	}
	return &label.Label, nil
}

// SetLabel replaces the folder's label.
func (f *Folder) SetLabel(ctx context.Context, label Label) error {
	label.Version = labelVersion
	data, err := json.Marshal(storedLabel{label, label.checksum()})
	if err != nil {
		return err
	}
	return f.putBytes(ctx, labelObject, data)
}
