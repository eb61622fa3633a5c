package release_test

import (
	"fmt"
	"go/types"
	"iter"
	"strings"
)

// spell writes a type without what a program cannot depend on: the names of
// parameters, and the choice among aliases. It has the hidden types that it
// meets listed too.
func (l *lister) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Basic:
		return types.Typ[t.Kind()].String()
	case *types.Named:
		return l.nameOf(t.Obj()) + bracketed(each(t.TypeArgs().Types(), l.spell))
	case *types.TypeParam:
		return fmt.Sprintf("$%d", t.Index())
	case *types.Pointer:
		return "*" + l.spell(t.Elem())
	case *types.Slice:
		return "[]" + l.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.spell(t.Elem()))
	case *types.Map:
		return "map[" + l.spell(t.Key()) + "]" + l.spell(t.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + l.spell(t.Elem())
	case *types.Signature:
		return "func" + l.signature(t)
	case *types.Struct:
		fields := each(t.Fields(), func(f *types.Var) string { return f.Name() + " " + l.spell(f.Type()) })
		return "struct{" + strings.Join(fields, "; ") + "}"
	case *types.Interface:
		methods := each(t.Methods(), func(m *types.Func) string { return m.Name() + l.signature(m.Signature()) })
		return "interface{" + strings.Join(append(methods, l.terms(t)...), "; ") + "}"
	default: // a union of a constraint
		return t.String()
	}
}

func (l *lister) nameOf(name *types.TypeName) string {
	var object types.Object = name
	if isHidden(name) {
		if l.names[name] == nil {
			l.names[name] = name
			l.pending = append(l.pending, name)
		}
		object = l.names[name]
	}
	if object.Pkg() == nil || object.Pkg() == l.pkg {
		return object.Name()
	}
	pkg, _ := local(object.Pkg().Path())
	return pkg + "." + object.Name()
}

func (l *lister) signature(s *types.Signature) string {
	typeOf := func(v *types.Var) string { return l.spell(v.Type()) }
	params, results := each(s.Params().Variables(), typeOf), each(s.Results().Variables(), typeOf)
	if s.Variadic() {
		params[len(params)-1] = "..." + strings.TrimPrefix(params[len(params)-1], "[]")
	}
	text := l.typeParams(s.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	switch len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	}
	return text + " (" + strings.Join(results, ", ") + ")"
}

func (l *lister) typeParams(params *types.TypeParamList) string {
	return bracketed(each(params.TypeParams(), func(p *types.TypeParam) string { return l.spell(p) + " " + l.spell(p.Constraint()) }))
}

// terms returns what a constraint asks for besides methods.
func (l *lister) terms(t *types.Interface) []string {
	if t.IsMethodSet() {
		return nil
	}
	return each(t.EmbeddedTypes(), l.spell)
}

func each[T any](items iter.Seq[T], spell func(T) string) (spelled []string) {
	for item := range items {
		spelled = append(spelled, spell(item))
	}
	return spelled
}

func bracketed(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "[" + strings.Join(items, ", ") + "]"
}
