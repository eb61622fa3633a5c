package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

func isNodeDir(dir string) bool {
	return has(dir, filepath.Join(layout.InternalDir, layout.MemberFile))
}

// checkNoWholeCluster refuses the directory of "serve --nodes", which would pass for an empty one.
func checkNoWholeCluster(dir string) error {
	first := filepath.Join(dir, "node-1")
	if !isNodeDir(first) || isBrokerDir(dir) || isLogDir(dir) {
		return nil
	}
	return fmt.Errorf("%s has a whole cluster; name a node's directory, such as %s, or a partition in that", dir, first)
}

// findOwner returns the directory of the cluster's node that uses a path, or would if it existed,
// and the path's name in that. What the node has set aside is no longer its own.
func findOwner(path string) (nodeDir, name string, found bool) {
	given, err := filepath.Abs(path)
	if err != nil {
		return "", "", false
	}
	// A link may lead into the node's directory, or out of it to a partition on another disk.
	for _, path := range []string{given, vfs.At(given).Real().Path} {
		for dir := path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			name, _ := filepath.Rel(dir, path) // Both are absolute.
			isInternal := isWithin(name, layout.InternalDir) && !isWithin(name, filepath.Join(layout.InternalDir, layout.DamagedDir))
			if (isInternal || !strings.ContainsRune(name, filepath.Separator)) && isNodeDir(dir) {
				return dir, name, true
			}
		}
	}
	return "", "", false
}

// checkNoReplica refuses a change to a log of a cluster's node.
func checkNoReplica(path string) error {
	nodeDir, _, found := findOwner(path)
	if !found {
		return nil
	}
	return advised{
		fmt.Errorf("%s belongs to the cluster's node in %s, whose replicas must stay the same as the others", path, nodeDir),
		"Make the change through a Kafka client. Commands that only read work here, and so does 'strake repair'.",
	}
}

// checkRepairable refuses Raft's logs, since a voter must forget nothing.
func checkRepairable(path string) error {
	if _, name, found := findOwner(path); found && isWithin(name, filepath.Join(layout.InternalDir, layout.RaftDir)) {
		return advised{
			fmt.Errorf("%s has a node's votes and its part of the cluster's state, and a repair could lose some", path),
			"Remove the node with 'strake cluster remove', delete " + filepath.Join(layout.InternalDir, layout.RaftDir) + ", and start it with --join.",
		}
	}
	return nil
}

// markRepaired has a node copy a replica again that may have lost records. The node goes by the files
// with damaged bytes, and a loss such as that of a whole segment leaves none.
func markRepaired(path string) (isReplica bool, err error) {
	_, name, found := findOwner(path)
	if !found || name == filepath.Join(layout.InternalDir, "catalog") {
		return false, nil
	}
	dir := vfs.At(path)
	mark, err := dir.Open(layout.Name(0, "-0-0"+layout.Damaged), vfs.WriteOrMake)
	if err != nil {
		return true, err
	}
	return true, errors.Join(mark.Close(), dir.Sync())
}
