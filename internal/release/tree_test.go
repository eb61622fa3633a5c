package release_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/strake/strake"
)

// A source is a Go file that is no test.
type source struct {
	path string // from the root
	// nested says that it belongs to a module of its own, as the benchmarks do.
	nested bool
	syntax *ast.File
}

func (s source) dir() string { return path.Dir(s.path) }

func importPath(spec *ast.ImportSpec) string {
	imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
	return imported
}

// readSources parses the files of every platform and build tag.
func readSources(t *testing.T, tree fs.FS) []source {
	t.Helper()
	var (
		sources []source
		modules []string
	)
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		ignored := entry.Name() == "testdata" || strings.IndexAny(entry.Name(), "._") == 0
		switch {
		case entry.IsDir() && ignored:
			return fs.SkipDir
		case entry.IsDir():
			if _, err := fs.Stat(tree, name+"/go.mod"); err == nil {
				modules = append(modules, name)
			}
			return nil
		case ignored || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		text, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		syntax, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
		nested := slices.ContainsFunc(modules, func(dir string) bool { return within(name, dir) })
		sources = append(sources, source{name, nested, syntax})
		return err
	}))
	require.NotEmpty(t, sources)
	return sources
}

// checkout is read by the test itself even where the go command does the work,
// because only files that a test has opened make its cached result stale.
func checkout() fs.FS { return os.DirFS(root) }

// within reports whether name is dir or lies below it.
func within(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }

// local returns an import path from the module's root, if it lies there.
func local(imported string) (string, bool) { return strings.CutPrefix(imported, module+"/") }

func isInternal(pkg string) bool { return slices.Contains(strings.Split(pkg, "/"), "internal") }
