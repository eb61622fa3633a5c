package nodes

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

//go:embed profiler/profiler.go
var profiler string

// ProfilerFlag writes files under dir, and returns the flag with which "go build", in the
// library's root, adds a profiler to the command. So the product needs no flag or route for one.
func ProfilerFlag(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	source, overlay := filepath.Join(dir, "profiler.go"), filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(source, []byte(strings.TrimPrefix(profiler, "//go:build ignore")), 0o644); err != nil {
		return "", err
	}
	text, err := json.Marshal(map[string]any{"Replace": map[string]string{"cmd/strake/benchprofiler.go": source}})
	if err != nil {
		return "", err
	}
	return "-overlay=" + overlay, os.WriteFile(overlay, text, 0o644)
}

// Profile has nodes that were built with [ProfilerFlag] write CPU profiles of the time that work
// takes, to files whose paths begin with prefix. A node that work stops leaves none.
func (s *Set) Profile(prefix string, work func() error) error {
	runs := make([]*run, len(s.Nodes))
	path := func(i int) string { return fmt.Sprintf("%s.node-%d", prefix, i+1) }
	for i, n := range s.Nodes {
		runs[i] = n.(*strakeNode).run
		if err := runs[i].tell(path(i)); err != nil {
			return err
		}
	}
	if err := work(); err != nil {
		return err
	}
	for i, n := range s.Nodes {
		var err error
		if n.(*strakeNode).run == runs[i] {
			err = runs[i].tell("")
		} else {
			err = os.Remove(path(i))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) tell(line string) error {
	_, err := fmt.Fprintln(r.stdin, line)
	if err == nil {
		_, err = io.ReadFull(r.stdout, make([]byte, 1))
	}
	if err != nil {
		return fmt.Errorf("the profiler: %w", err)
	}
	return nil
}
