package release_test

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A place is one name in the package table of DESIGN.md.
type place struct {
	dir string
	// tree says that it was written "dir/…", and stands for the packages below
	// dir that have no place of their own. Those may import each other.
	tree bool
	row  int
	job  string
}

type table []place

var quoted = regexp.MustCompile("`([^`]+)`")

func readTable(t *testing.T, tree fs.FS) (places table) {
	t.Helper()
	design, err := fs.ReadFile(tree, "DESIGN.md")
	require.NoError(t, err)
	_, rows, _ := strings.Cut(string(design), "\n| Package |")
	rows, _, _ = strings.Cut(rows, "\n\n")
	for row, line := range strings.Split(rows, "\n")[1:] {
		names, job, _ := strings.Cut(strings.TrimPrefix(line, "|"), "|")
		for _, name := range quoted.FindAllStringSubmatch(names, -1) {
			dir, isTree := strings.CutSuffix(name[1], "/…")
			places = append(places, place{dir, isTree, row, job})
		}
	}
	require.NotEmpty(t, places, "DESIGN.md has no table that begins with | Package |")
	return places
}

// find returns the place that names a package most closely.
func (places table) find(pkg string) (best place, found bool) {
	for _, p := range places {
		switch {
		case !p.tree && p.dir == pkg:
			return p, true
		case p.tree && strings.HasPrefix(pkg, p.dir+"/") && len(p.dir) > len(best.dir):
			best, found = p, true
		}
	}
	return best, found
}
