package release_test

import (
	"flag"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "add what is newly exported to testdata/api.txt")

func TestTheExportedAPIIsTheRecordedOne(t *testing.T) {
	var public []string
	for _, s := range readSources(t, checkout()) {
		if !s.nested && !isInternal(s.dir()) && s.syntax.Name.Name != "main" {
			public = append(public, "./"+s.dir())
		}
	}
	slices.Sort(public)
	features := listFeatures(compile(t, slices.Compact(public)))
	if err := checkRecord("testdata/api.txt", features, *update); err != nil {
		t.Fatal(err)
	}
}

// compile returns the packages in dirs as the compiler exports them.
func compile(t *testing.T, dirs []string) []*types.Package {
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, dirs...)...)
	var diagnostics strings.Builder
	list.Dir, list.Stderr = root, &diagnostics
	listed, err := list.Output()
	require.NoError(t, err, diagnostics.String())

	archives := make(map[string]string)
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(archives[path])
	})
	var packages []*types.Package
	for line := range strings.Lines(string(listed)) {
		path, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		archives[path] = archive
		pkg, err := compiled.Import(path)
		require.NoError(t, err)
		packages = append(packages, pkg)
	}
	require.Len(t, packages, len(dirs))
	return packages
}
