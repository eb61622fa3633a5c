package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

const membershipVersion = 1

// A membership is what a node must know of itself and the others before Raft starts.
type membership struct {
	Version int           `json:"version"`
	Self    link.Identity `json:"self"`
	// Listen is where it last listened for other nodes.
	Listen string `json:"listen"`
	// FirstVoters is empty for a node that has joined.
	FirstVoters []int32                 `json:"first_voters,omitempty"`
	Nodes       map[int32]link.Identity `json:"nodes"`
	// Registered says that it has taken part, so that Raft's directory cannot be empty.
	Registered bool `json:"registered,omitempty"`
	// Unsynced says that a run may have acknowledged records without syncing them, and has not
	// closed their logs.
	Unsynced bool `json:"unsynced,omitempty"`
	// Refusal is why the cluster has turned the directory away. Only joining again clears it.
	Refusal string `json:"refusal,omitempty"`
}

// A memberFile keeps a membership in a data directory. It is safe for concurrent use.
type memberFile struct {
	dir vfs.Dir

	mu      sync.Mutex // is held across the file's write
	current membership
}

func internalDir(dataDir string) vfs.Dir { return vfs.At(filepath.Join(dataDir, layout.InternalDir)) }

// readMembership returns nil for a directory that is no member's.
func readMembership(dataDir string) (*membership, error) {
	dir := internalDir(dataDir)
	data, err := dir.ReadFile(layout.MemberFile)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	stored := new(membership)
	if err == nil {
		err = table.UnmarshalUpTo(membershipVersion, data, stored)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", dir.Join(layout.MemberFile), err)
	}
	return stored, nil
}

// change is durable if it succeeds. Otherwise the next one carries it.
func (f *memberFile) change(change func(*membership)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.current)
	f.current.Version = membershipVersion
	data, err := json.MarshalIndent(f.current, "", "  ")
	if err != nil {
		return err
	}
	return f.dir.Replace(layout.MemberFile, append(data, '\n'))
}
