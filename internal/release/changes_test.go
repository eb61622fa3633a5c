package release_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const specimenInternal = `package inner
type Aliased struct{ Depth int }
func (*Aliased) Dig(metres int) {}
type Base struct{ Lifted string }
func (Base) Lift() {}
type Returned struct{ Seen bool }
type Unreached struct{ Unseen bool }
`

const specimen = `package p
import "` + module + `/internal/inner"
const Limit = 10
const Fast Mode = 1
var Default Mode
type Mode int
type Alias = inner.Aliased
type Options struct {
	inner.Base
	Hook  *func(name string) error
	Sizes [4]byte
	spare int
}
func (o Options) Check() {}
type Store interface{ Get(key string) []byte }
type Event interface{ isEvent() }
type handle struct{}
func (handle) Release() {}
func Open(dir string, modes ...Mode) (a *Alias, r inner.Returned, h handle) { return }
func Watch[T ~int](changed chan<- map[string]T) {}
`

type importerOf struct{ pkg *types.Package }

func (i importerOf) Import(string) (*types.Package, error) { return i.pkg, nil }

// specimenFeatures lists the specimen after replacing texts in both its packages.
func specimenFeatures(t *testing.T, oldAndNew ...string) []string {
	files, edit := token.NewFileSet(), strings.NewReplacer(oldAndNew...)
	check := func(dir, text string, imported *types.Package) *types.Package {
		file, err := parser.ParseFile(files, dir, edit.Replace(text), 0)
		require.NoError(t, err)
		pkg, err := (&types.Config{Importer: importerOf{imported}}).Check(module+"/"+dir, files, []*ast.File{file}, nil)
		require.NoError(t, err)
		return pkg
	}
	return listFeatures([]*types.Package{check("p", specimen, check("internal/inner", specimenInternal, nil))})
}

func TestEveryFeatureThatAProgramCanReachHasALine(t *testing.T) {
	require.Equal(t, `pkg internal/inner, method (Base) Lift()
pkg internal/inner, type Base struct
pkg internal/inner, type Base struct, Lifted string
pkg internal/inner, type Base struct, comparable
pkg internal/inner, type Returned struct
pkg internal/inner, type Returned struct, Seen bool
pkg internal/inner, type Returned struct, comparable
pkg p, const Fast Mode = 1
pkg p, const Limit untyped int = 10
pkg p, func Open(string, ...Mode) (*Alias, internal/inner.Returned, handle)
pkg p, func Watch[$0 interface{~int}](chan<- map[string]$0)
pkg p, method (*Alias) Dig(int)
pkg p, method (Options) Check()
pkg p, method (Options) Lift()
pkg p, method (handle) Release()
pkg p, type Alias struct
pkg p, type Alias struct, Depth int
pkg p, type Alias struct, comparable
pkg p, type Event interface, unexported methods
pkg p, type Mode int
pkg p, type Options struct
pkg p, type Options struct, Hook *func(string) error
pkg p, type Options struct, Sizes [4]uint8
pkg p, type Options struct, comparable
pkg p, type Options struct, embedded Base internal/inner.Base
pkg p, type Options struct, promoted Lifted string
pkg p, type Store interface { Get }
pkg p, type Store interface, Get(string) []uint8
pkg p, type handle struct
pkg p, var Default Mode
`, marked("", specimenFeatures(t)))
}

func TestAnEditIsABreakAnAdditionOrNothing(t *testing.T) {
	file := recordOf(t, specimenFeatures(t))
	for _, c := range []struct {
		name, old, new string
		want           error
	}{
		{"a function goes", "func Watch", "func watch", errBreaking},
		{"a parameter's type", "dir string", "dir []byte", errBreaking},
		{"no longer variadic", "...Mode", "[]Mode", errBreaking},
		{"a channel's direction", "chan<-", "<-chan", errBreaking},
		{"a constraint", "~int", "int", errBreaking},
		{"a constant's value", "Limit = 10", "Limit = 11", errBreaking},
		{"a constant gets a type", "Limit = 10", "Limit int = 10", errBreaking},
		{"a variable's type", "Default Mode", "Default int", errBreaking},
		{"an underlying type", "Mode int", "Mode int8", errBreaking},
		{"an array's length", "[4]", "[5]", errBreaking},
		{"a receiver becomes a pointer", "(o Options)", "(o *Options)", errBreaking},
		{"a struct can no longer be compared", "spare int", "spare []int", errBreaking},
		{"an open interface gains a method", "interface{ Get", "interface{ Put(); Get", errBreaking},
		{"an open interface is sealed", "interface{ Get", "interface{ seal(); Get", errBreaking},
		{"a field behind an alias", "Depth int", "Depth uint", errBreaking},
		{"a method behind an alias", "Dig(", "dig(", errBreaking},
		{"a promoted field", "Lifted", "lifted", errBreaking},
		{"a promoted method", "Lift()", "Lift(int)", errBreaking},
		{"a field of a returned internal type", "Seen bool", "Seen int", errBreaking},
		{"a method of a returned unexported type", "Release", "release", errBreaking},

		{"a new field", "spare int", "Spare int", errUnrecorded},
		{"a new function", "type handle", "func New() {}\ntype handle", errUnrecorded},
		{"a sealed interface gains a method", "isEvent()", "isEvent(); Time() int", errUnrecorded},

		{"a parameter's name", "dir string", "path string", nil},
		{"a callback's parameter's name", "name string", "string", nil},
		{"another name for the same type", "[4]byte", "[4]uint8", nil},
		{"an unexported field", "spare int", "other bool", nil},
		{"an internal type out of reach", "Unseen bool", "Unseen int", nil},
		{"the name behind an alias", "Aliased", "Renamed", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			require.Contains(t, specimen+specimenInternal, c.old)
			require.ErrorIs(t, checkRecord(file, specimenFeatures(t, c.old, c.new), false), c.want)
		})
	}
}
