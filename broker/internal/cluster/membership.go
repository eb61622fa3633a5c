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
	"github.com/strake/strake/log"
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
	dir   vfs.Dir
	spare spare

	mu      sync.Mutex // is held across the file's write
	current membership
}

func internalDir(dataDir string) vfs.Dir { return vfs.At(filepath.Join(dataDir, layout.InternalDir)) }

// replaceNode is the remedy for a directory that has lost what makes it a member.
const replaceNode = "remove the node with 'strake cluster remove', and have it --join with an empty directory"

// readMembership returns nil for a directory that is no member's.
func readMembership(dataDir string) (*membership, error) {
	dir := internalDir(dataDir)
	path := dir.Join(layout.MemberFile)
	data, err := dir.ReadFile(layout.MemberFile)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		// This directory is made only after the file has been written.
		if hasRaft, _ := dir.Has(filepath.Join(layout.RaftDir, "snapshots")); hasRaft {
			return nil, fmt.Errorf("%s is missing from a node's directory; %s", path, replaceNode)
		}
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	stored, err := decodeMembership(data)
	switch {
	case errors.Is(err, log.ErrNewerFormat):
		return nil, fmt.Errorf("read %s: %w", path, err)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged (%w); %s", path, err, replaceNode)
	}
	return stored, nil
}

func decodeMembership(data []byte) (*membership, error) {
	s := new(membership)
	if err := table.UnmarshalUpTo(membershipVersion, data, s); err != nil {
		return nil, err
	}
	if s.Version < 1 || s.Self.Node < 0 || s.Self.Directory == "" || s.Self.Run < 1 || s.Self.Nonce == "" || s.Listen == "" || s.Nodes == nil {
		return nil, errors.New("a field is missing or out of range")
	}
	for id, n := range s.Nodes {
		if n.Node != id {
			return nil, fmt.Errorf("the entry of node %d is that of node %d", id, n.Node)
		}
	}
	return s, nil
}

// CountFirstVoters returns how many nodes have founded the cluster with a directory, or 0.
func CountFirstVoters(dataDir string) int {
	if stored, _ := readMembership(dataDir); stored != nil { // Opening the directory says what is wrong.
		return len(stored.FirstVoters)
	}
	return 0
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
	return f.spare.spendOn(func() error { return f.dir.Replace(layout.MemberFile, append(data, '\n')) })
}
