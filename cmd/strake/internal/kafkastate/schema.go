// Package kafkastate reads the records in which a Kafka broker keeps its groups, its
// transactions and its topics. Their layouts are those of Kafka 4.4.
package kafkastate

import "math"

type kind int

const (
	int8Kind kind = iota
	enumKind
	int16Kind
	uint16Kind
	int32Kind
	int64Kind
	uuidKind
	stringKind
	bytesKind
	listKind
	structKind
)

// A shape is the type of a field.
type shape struct {
	kind     kind
	nullable bool
	element  *shape   // of a list
	fields   []field  // of a struct
	names    []string // of an enum, by number
}

var (
	i8   = shape{kind: int8Kind}
	i16  = shape{kind: int16Kind}
	u16  = shape{kind: uint16Kind}
	i32  = shape{kind: int32Kind}
	i64  = shape{kind: int64Kind}
	uuid = shape{kind: uuidKind}
	text = shape{kind: stringKind}
	blob = shape{kind: bytesKind}
)

func listOf(element shape) shape     { return shape{kind: listKind, element: &element} }
func structOf(fields ...field) shape { return shape{kind: structKind, fields: fields} }

// enumOf is an int8 that is shown by its name.
func enumOf(names ...string) shape { return shape{kind: enumKind, names: names} }

func orNull(s shape) shape {
	s.nullable = true
	return s
}

// A field has the name that Kafka's tools print.
type field struct {
	name  string
	shape shape
	// first and last are the versions that have it.
	first, last int16
	// A tagged field follows the others, and is left out when it has its default.
	isTagged bool
	tag      uint32
}

func (s shape) named(name string) field { return field{name: name, shape: s, last: math.MaxInt16} }

func (f field) since(version int16) field {
	f.first = version
	return f
}

func (f field) until(version int16) field {
	f.last = version
	return f
}

func (f field) tagged(tag uint32) field {
	f.isTagged, f.tag = true, tag
	return f
}

func (f field) isIn(version int16) bool { return f.first <= version && version <= f.last }

// A recordType is the layout of one kind of record.
type recordType struct {
	name       string
	key, value shape
	// newest is the last version of the value that is known, and flexible the first
	// with compact lengths and tagged fields. A key has neither versions nor those.
	newest, flexible int16
}
