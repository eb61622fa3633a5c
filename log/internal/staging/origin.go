package staging

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
)

// An Origin tells one log from another.
type Origin struct {
	// ID is 0 in a log that Kafka wrote last.
	ID      int64  `json:"id"`
	TopicID string `json:"topic_id,omitempty"`
	Path    string `json:"path"`
}

// NewOrigin returns the origin of the log in dir, which has those ids.
func NewOrigin(dir vfs.Dir, id int64, topicID [16]byte) Origin {
	o := Origin{ID: id, Path: strings.ToValidUTF8(dir.Real().Path, "?")}
	if topicID != [16]byte{} {
		o.TopicID = fmt.Sprintf("%x", topicID)
	}
	return o
}

// ReadOrigin returns that of the log in dir. It leaves what it cannot read to whoever opens the log.
func ReadOrigin(dir vfs.Dir) Origin {
	stored, _, _ := state.ReadOwned(dir)
	data, _ := dir.ReadFile(layout.TopicIDFile)
	topicID, _ := checkpoint.ParseTopicID(data)
	return NewOrigin(dir, stored.ID, topicID)
}

// Is reports whether both are the same log, by the best evidence that both have.
func (o Origin) Is(other Origin) bool {
	switch {
	case o.ID != 0 && other.ID != 0:
		return o.ID == other.ID
	case o.TopicID != "" && other.TopicID != "":
		return o.TopicID == other.TopicID && filepath.Base(o.Path) == filepath.Base(other.Path)
	}
	return o.Path == other.Path
}
