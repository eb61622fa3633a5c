package release_test

import (
	"fmt"
	"go/ast"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// A rule returns a line for each way in which the sources break it.
type rule func(table, []source) (violations []string)

var rules = map[string]rule{
	"every package has one place":                 placeEveryPackage,
	"imports point down the table":                importDownwards,
	"only its adapter imports a heavy dependency": confineHeavyDependencies,
	"the engine touches files only through vfs":   confineFiles,
}

func TestTheTreeFollowsTheDesign(t *testing.T) {
	places, sources := readTable(t, checkout()), readSources(t, checkout())
	for name, check := range rules {
		t.Run(name, func(t *testing.T) {
			for _, violation := range check(places, sources) {
				t.Error(violation)
			}
		})
	}
}

func placeEveryPackage(places table, sources []source) (violations []string) {
	unused := slices.Clone(places)
	for _, s := range sources {
		p, found := places.find(s.dir())
		if !found {
			violations = append(violations, s.dir()+" has no place in DESIGN.md's table")
		}
		if i := slices.Index(unused, p); i >= 0 {
			unused = slices.Delete(unused, i, i+1)
		}
	}
	for _, p := range unused {
		violations = append(violations, "DESIGN.md's table names "+p.dir+" twice, or there is no such package")
	}
	return slices.Compact(violations)
}

func importDownwards(places table, sources []source) (violations []string) {
	for _, s := range sources {
		from, placed := places.find(s.dir())
		for _, spec := range s.syntax.Imports {
			imported, ours := local(importPath(spec))
			if to, found := places.find(imported); ours && placed && found && to != from && to.row <= from.row {
				violations = append(violations, fmt.Sprintf("%s imports %s, which is not below it in DESIGN.md's table", s.path, imported))
			}
		}
	}
	return violations
}

// adapters has the folders that may import the modules of each owner.
var adapters = map[string][]string{
	"github.com/hashicorp":  {"log/raftstore", "broker/internal/quorum"},
	"github.com/minio":      {"log/s3store"},
	"github.com/prometheus": {"log/prom"},
}

func confineHeavyDependencies(_ table, sources []source) (violations []string) {
	for _, s := range sources {
		for _, spec := range s.syntax.Imports {
			for owner, folders := range adapters {
				isAdapter := slices.ContainsFunc(folders, func(folder string) bool { return within(s.dir(), folder) })
				if !s.nested && within(importPath(spec), owner) && !isAdapter {
					violations = append(violations, fmt.Sprintf("%s imports %s, which is for %s alone", s.path, importPath(spec), strings.Join(folders, " and ")))
				}
			}
		}
	}
	return violations
}

const vfs = "internal/vfs"

var (
	// filePackages reach files, with all that lies below them.
	filePackages = []string{"os", "syscall", "io/ioutil", "golang.org/x/sys", "github.com/tysonmote/gommap"}
	// fileFunctions are those of path/filepath that do more than work on strings.
	fileFunctions = []string{"EvalSymlinks", "Glob", "Walk", "WalkDir"}
)

// confineFiles checks the engine, which is log and the rows below. Where the
// table says "no I/O", even vfs is out of bounds.
func confineFiles(places table, sources []source) (violations []string) {
	top, found := places.find("log")
	if !found {
		return []string{"DESIGN.md's table does not say where the engine begins"}
	}
	for _, s := range sources {
		p, _ := places.find(s.dir())
		if p.row < top.row || s.dir() == vfs {
			continue
		}
		for _, spec := range s.syntax.Imports {
			switch imported := importPath(spec); {
			case slices.ContainsFunc(filePackages, func(dir string) bool { return within(imported, dir) }):
				violations = append(violations, fmt.Sprintf("%s imports %s instead of %s", s.path, imported, vfs))
			case imported == module+"/"+vfs && strings.Contains(p.job, "no I/O"):
				violations = append(violations, fmt.Sprintf("%s imports %s, but is to do no I/O", s.path, vfs))
			case imported == "path/filepath":
				for _, function := range fileFunctionsUsed(s.syntax, spec) {
					violations = append(violations, fmt.Sprintf("%s uses filepath.%s instead of %s", s.path, function, vfs))
				}
			}
		}
	}
	return violations
}

func fileFunctionsUsed(file *ast.File, filepath *ast.ImportSpec) (used []string) {
	name := "filepath"
	if filepath.Name != nil {
		name = filepath.Name.Name
	}
	for node := range ast.Preorder(file) {
		if selector, ok := node.(*ast.SelectorExpr); ok && slices.Contains(fileFunctions, selector.Sel.Name) {
			if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Name == name {
				used = append(used, selector.Sel.Name)
			}
		}
	}
	return used
}

func TestEachRuleNamesWhatBreaksIt(t *testing.T) {
	file := func(text string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("package p\n" + strings.ReplaceAll(text, `"./`, `"`+module+"/"))}
	}
	design := strings.ReplaceAll(`
| Package | Job |
|---|---|
| 'bench', 'app/…' | on top |
| 'app', 'log/prom' | between |
| 'log' | the engine |
| 'record' | no I/O |
| 'internal/vfs' | files |
`, "'", "`")
	sound := fstest.MapFS{
		"DESIGN.md":           {Data: []byte(design)},
		"bench/go.mod":        {},
		"bench/a.go":          file(`import ("./log"; "github.com/hashicorp/raft")`),
		"app/a.go":            file(`import ("./log"; "os")`),
		"app/one/a.go":        file(`import ("./app"; "./app/two")`),
		"app/two/a.go":        file(``),
		"log/prom/a.go":       file(`import "github.com/prometheus/client_golang/prometheus"`),
		"log/a.go":            file(`import ("./record"; "./internal/vfs"; "path/filepath"); var _ = filepath.Join`),
		"log/a_test.go":       file(`import ("./app"; "os")`),
		"log/testdata/old.go": file(`import "os"`),
		"record/a.go":         file(``),
		"internal/vfs/a.go":   file(`import "os"`),
	}
	violationsIn := func(tree fstest.MapFS) (all []string) {
		for _, check := range rules {
			all = append(all, check(readTable(t, tree), readSources(t, tree))...)
		}
		return all
	}
	require.Empty(t, violationsIn(sound))

	for _, c := range []struct {
		path string
		file *fstest.MapFile
		want string
	}{
		{"stray/a.go", file(``), "stray has no place"},
		{"DESIGN.md", &fstest.MapFile{Data: []byte(design + "| `gone` | |\n")}, "names gone"},
		{"DESIGN.md", &fstest.MapFile{Data: []byte(design + "| `record` | |\n")}, "names record twice"},
		{"record/b.go", file(`import "./log"`), "record/b.go imports log, which is not below"},
		{"app/b.go", file(`import "./log/prom"`), "imports log/prom, which is not below"},
		{"app/b.go", file(`import "./app/two"`), "imports app/two, which is not below"},
		{"app/b.go", file(`import "github.com/prometheus/common"`), "for log/prom alone"},
		{"log/prom/b.go", file(`import "github.com/minio/minio-go/v7"`), "for log/s3store alone"},
		{"log/b_darwin.go", file(`import "golang.org/x/sys/unix"`), "imports golang.org/x/sys/unix instead"},
		{"record/b.go", file(`import "os"`), "imports os instead"},
		{"record/b.go", file(`import "./internal/vfs"`), "is to do no I/O"},
		{"log/b.go", file(`import fp "path/filepath"; var _ = fp.Glob`), "uses filepath.Glob"},
	} {
		tree := maps.Clone(sound)
		tree[c.path] = c.file
		violations := violationsIn(tree)
		require.Len(t, violations, 1, c.want)
		require.Contains(t, violations[0], c.want)
	}
}
