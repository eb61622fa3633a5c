package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/hashicorp/raft"
)

const maxLineBytes = 64 << 10

func (n *node) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /entries", n.appendLine)
	routes.HandleFunc("GET /entries", n.listLines)
	routes.HandleFunc("GET /status", n.showStatus)
	return routes
}

// appendLine answers with the line's index once a majority has it on disk.
func (n *node) appendLine(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxLineBytes))
	if err != nil || bytes.ContainsRune(text, '\n') {
		http.Error(w, "the body must be one line of at most 64 KiB", http.StatusBadRequest)
		return
	}
	if _, leader := n.raft.LeaderWithID(); n.raft.State() != raft.Leader {
		if id, err := strconv.Atoi(string(leader)); err == nil {
			http.Redirect(w, r, "http://"+n.cluster.httpAddress(id)+"/entries", http.StatusTemporaryRedirect)
			return
		}
	}
	applied := n.raft.Apply(text, timeout)
	if err := applied.Error(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, applied.Index())
}

// listLines shows this node's copy, which on a follower may lag.
func (n *node) listLines(w http.ResponseWriter, _ *http.Request) {
	all, _ := n.lines.read()
	w.Header().Set("Content-Type", "text/plain")
	out := bufio.NewWriter(w)
	defer out.Flush()
	for _, l := range all {
		fmt.Fprintln(out, l.Index, l.Text)
	}
}

type status struct {
	State      string `json:"state"`
	FirstIndex uint64 `json:"first_index"`
	LastIndex  uint64 `json:"last_index"`
	// SnapshotsInstalled counts those that a leader has sent to this process.
	SnapshotsInstalled int `json:"snapshots_installed"`
}

func (n *node) showStatus(w http.ResponseWriter, _ *http.Request) {
	first, err := n.store.FirstIndex()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, restores := n.lines.read()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(status{ // if that fails, the client has gone
		State: n.raft.State().String(), FirstIndex: first, LastIndex: n.raft.LastIndex(),
		SnapshotsInstalled: restores - n.restoresAtStart,
	})
}
