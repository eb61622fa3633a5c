package release_test

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// listFeatures returns a sorted line for each thing that a program can rely on,
// in the manner of Go's own api/*.txt.
func listFeatures(public []*types.Package) []string {
	l := &lister{names: make(map[*types.TypeName]types.Object)}
	for _, pkg := range public {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				l.adopt(object)
				l.pending = append(l.pending, object)
			}
		}
	}
	for len(l.pending) > 0 {
		next := l.pending[0]
		l.pkg, l.pending = next.Pkg(), l.pending[1:]
		l.object(next)
	}
	slices.Sort(l.lines)
	return l.lines
}

type lister struct {
	pending []types.Object
	// names has what each hidden type that a program can reach is listed as: a
	// public alias, so that the type itself may move, or else its own name.
	names map[*types.TypeName]types.Object
	pkg   *types.Package // of the object being listed
	lines []string
}

// isHidden reports whether a type is this module's, and no program can name it.
func isHidden(name *types.TypeName) bool {
	if name.Pkg() == nil {
		return false
	}
	pkg, ours := local(name.Pkg().Path())
	return ours && (isInternal(pkg) || !name.Exported())
}

// adopt makes object the name of a hidden type, if it is the first alias of one.
func (l *lister) adopt(object types.Object) {
	if _, isType := object.(*types.TypeName); !isType {
		return
	}
	named, ok := types.Unalias(object.Type()).(*types.Named)
	if ok && named.TypeArgs() == nil && isHidden(named.Obj()) && l.names[named.Obj()] == nil {
		l.names[named.Obj()] = object
	}
}

func (l *lister) add(format string, args ...any) {
	pkg, _ := local(l.pkg.Path())
	l.lines = append(l.lines, "pkg "+pkg+", "+fmt.Sprintf(format, args...))
}

func (l *lister) object(object types.Object) {
	name := object.Name()
	switch object := object.(type) {
	case *types.Const:
		l.add("const %s %s = %s", name, l.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add("var %s %s", name, l.spell(object.Type()))
	case *types.Func:
		l.add("func %s%s", name, l.signature(object.Signature()))
	case *types.TypeName:
		named, ok := types.Unalias(object.Type()).(*types.Named)
		if alias, isAlias := object.Type().(*types.Alias); isAlias && (!ok || l.names[named.Obj()] != object) {
			l.add("type %s%s = %s", name, l.typeParams(alias.TypeParams()), l.spell(alias))
		} else {
			l.definition(name, named)
		}
	}
}

func (l *lister) definition(name string, t *types.Named) {
	head := "type " + name + l.typeParams(t.TypeParams())
	switch underlying := t.Underlying().(type) {
	case *types.Interface:
		l.contract(head+" interface", underlying)
		return
	case *types.Struct:
		l.fields(head+" struct", t)
	default:
		l.add("%s %s", head, l.spell(underlying))
	}
	ofValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f := method.Obj().(*types.Func); f.Exported() {
			receiver := name
			if ofValue.Lookup(f.Pkg(), f.Name()) == nil {
				receiver = "*" + name
			}
			l.add("method (%s) %s%s", receiver, f.Name(), l.signature(f.Signature()))
		}
	}
}

// contract puts all the names in one line if a program can implement the
// interface, so that another method is a change and not an addition.
func (l *lister) contract(head string, t *types.Interface) {
	var names []string
	for method := range t.Methods() {
		if method.Exported() {
			names = append(names, method.Name())
			l.add("%s, %s%s", head, method.Name(), l.signature(method.Signature()))
		}
	}
	if len(names) < t.NumMethods() {
		l.add("%s, unexported methods", head)
	} else {
		l.add("%s { %s }", head, strings.Join(append(names, l.terms(t)...), ", "))
	}
}

func (l *lister) fields(head string, t *types.Named) {
	l.add("%s", head)
	names := fieldNames(t, make(map[types.Type]bool))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		object, route, _ := types.LookupFieldOrMethod(t, true, nil, name)
		field, ok := object.(*types.Var)
		switch {
		case !ok: // ambiguous, or hidden by a method
		case len(route) > 1: // which a literal cannot set
			l.add("%s, promoted %s %s", head, name, l.spell(field.Type()))
		case field.Embedded():
			l.add("%s, embedded %s %s", head, name, l.spell(field.Type()))
		default:
			l.add("%s, %s %s", head, name, l.spell(field.Type()))
		}
	}
	// A struct with no exported field is a handle, and used by pointer.
	if len(names) > 0 && types.Comparable(t) {
		l.add("%s, comparable", head)
	}
}

// fieldNames returns the exported fields of t and of all that it embeds.
func fieldNames(t types.Type, seen map[types.Type]bool) (names []string) {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		t = pointer.Elem()
	}
	fields, ok := t.Underlying().(*types.Struct)
	if !ok || seen[t] {
		return nil
	}
	seen[t] = true
	for field := range fields.Fields() {
		if field.Exported() {
			names = append(names, field.Name())
		}
		if field.Embedded() {
			names = append(names, fieldNames(field.Type(), seen)...)
		}
	}
	return names
}
