package link

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
)

// An Identity is who a node says it is.
type Identity struct {
	Node    int32  `json:"node"`
	Address string `json:"address"`
	// Cluster is empty until the node has first registered or joined. Till then it knows its
	// cluster by Voters, which are the first ones as the node was told them.
	Cluster string `json:"cluster,omitempty"`
	Voters  string `json:"voters,omitempty"`
	// Directory tells its data directory from any other. Admitted is greater for a directory that
	// joined later.
	Directory string `json:"directory,omitempty"`
	Admitted  uint64 `json:"admitted,omitempty"`
	// Run counts the directory's starts. Nonce is drawn at each, and tells copies of it apart.
	Run   int64  `json:"run,omitempty"`
	Nonce string `json:"nonce,omitempty"`
	// Lineage has the beginnings of the nonces of its last runs, the latest first. It gives away an
	// older copy that has been started so often that its Run has caught up.
	Lineage string `json:"lineage,omitempty"`
	// Removed is set only in a roster.
	Removed bool `json:"removed,omitempty"`
}

// A lineage has so many letters of each nonce, for so many runs.
const lineageLetters, lineageRuns = 4, 64

// NextRun returns the identity for the directory's next start.
func (id Identity) NextRun() Identity {
	lineage := id.Nonce[:min(len(id.Nonce), lineageLetters)] + id.Lineage
	id.Lineage = lineage[:min(len(lineage), lineageLetters*lineageRuns)]
	id.Run++
	id.Nonce = rand.Text()
	return id
}

// follows reports whether a run is an earlier one of the same directory or goes on from it, as far
// as can be told.
func (id Identity) follows(earlier Identity) bool {
	switch since := id.Run - earlier.Run; {
	case id.Run < earlier.Run || since < 0:
		return false
	case earlier.Nonce == "" || since > int64(len(id.Lineage)/lineageLetters):
		return true
	case since == 0:
		return id.Nonce == earlier.Nonce
	default:
		return strings.HasPrefix(earlier.Nonce, id.Lineage[(since-1)*lineageLetters:][:lineageLetters])
	}
}

// A Roster remembers each node as it was last met. Raft is safe only if a voter never forgets, so
// the roster keeps out a node that comes with an empty directory, an older copy of its own, or a
// second one. It must do so before Raft has started, and is therefore stored apart from Raft's
// state. It is safe for concurrent use.
type Roster struct {
	// save is called under the lock, with a copy of the nodes.
	save func(map[int32]Identity)

	mu    sync.Mutex
	self  Identity
	nodes map[int32]Identity
}

// NewRoster takes the nodes that were saved. One that has only an address has yet to be met.
func NewRoster(self Identity, nodes map[int32]Identity, save func(map[int32]Identity)) *Roster {
	r := &Roster{self: self, nodes: map[int32]Identity{}, save: save}
	maps.Copy(r.nodes, nodes)
	return r
}

// Self returns this node.
func (r *Roster) Self() Identity {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.self
}

// SetCluster records the cluster that this node has become a member of.
func (r *Roster) SetCluster(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.self.Cluster = id
}

// Address returns where a node listens for others.
func (r *Roster) Address(node int32) (address string, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	address = r.nodes[node].Address
	return address, address != ""
}

// Others returns the ids of the other members, in order.
func (r *Roster) Others() (ids []int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, node := range r.nodes {
		if id != r.self.Node && !node.Removed {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Learn takes what the cluster's state says of a node, unless that is older than what is known.
func (r *Roster) Learn(stated Identity) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.nodes[stated.Node]
	switch {
	case stated.Node == r.self.Node || stated.Admitted < known.Admitted:
	case stated.Admitted > known.Admitted || stated.Run > known.Run || known.Address == "":
		stated.Removed = stated.Removed || known.Removed && stated.Admitted == known.Admitted
		r.putLocked(stated)
	case stated.Removed:
		known.Removed = true
		r.putLocked(known)
	}
}

func (r *Roster) putLocked(node Identity) {
	node.Cluster, node.Voters, node.Lineage = "", "", ""
	if r.nodes[node.Node] != node {
		r.nodes[node.Node] = node
		r.save(maps.Clone(r.nodes))
	}
}

// ownID is the remedy for a second node with an id.
const ownID = "a new node needs an empty directory, a --node-id of its own, and --join"

// meet remembers a node, or returns a [*Refusal]. If the node has moved, isRunning, unless it is
// nil, is asked whether it is still at its old address too.
func (r *Roster) meet(other Identity, isRunning func(Identity) bool) error {
	other.Removed = false
	r.mu.Lock()
	self, known := r.self, r.nodes[other.Node]
	r.mu.Unlock()
	if refused := checkSameCluster(self, other); refused != nil {
		return refused
	}
	hasMoved := known.Nonce != "" && known.Nonce != other.Nonce && known.Address != other.Address
	if other.Node == self.Node || hasMoved && isRunning != nil && isRunning(known) {
		return refusal(true, "another node with the id %d is running; %s", other.Node, ownID)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if refused := checkSuccessor(r.nodes[other.Node], other); refused != nil {
		return refused
	}
	r.putLocked(other)
	return nil
}

func checkSameCluster(self, other Identity) *Refusal {
	switch {
	case self.Cluster != "" && other.Cluster != "":
		if self.Cluster != other.Cluster {
			return refusal(false, "node %d belongs to cluster %.30s, and node %d to cluster %.30s", other.Node, other.Cluster, self.Node, self.Cluster)
		}
	case self.Voters != other.Voters:
		return refusal(false, "node %d belongs to a cluster whose first voters were %.300q, and node %d to one with %.300q",
			other.Node, other.Voters, self.Node, self.Voters)
	}
	return nil
}

// checkSuccessor refuses a node that does not go on from the one that was known.
func checkSuccessor(known, other Identity) *Refusal {
	const remedy = "remove it with 'strake cluster remove', and then start it with --join"
	switch {
	case other.Admitted > known.Admitted:
		return nil
	case known.Removed || other.Admitted < known.Admitted:
		return refusal(true, "node %d has been removed from the cluster; start it with --join to bring it back", other.Node)
	case known.Directory == "":
		return nil
	case known.Directory != other.Directory:
		return refusal(true, "node %d is known with another data directory. If it has been wiped, it has forgotten its votes: %s. Otherwise %s",
			other.Node, remedy, ownID)
	case !other.follows(known):
		return refusal(true, "node %d has an older copy of its data directory, and has forgotten its votes; %s", other.Node, remedy)
	}
	return nil
}

// stillAdmits reports whether a node that was met has been neither removed nor succeeded since.
func (r *Roster) stillAdmits(met Identity) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return checkSuccessor(r.nodes[met.Node], met) == nil
}
