package kafkastate

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kbin"
)

// An object is a decoded struct. A member's value is nil, an int64, a string, a []byte,
// a [16]byte, an []any or an object, and shares no memory with its record.
type object []member

type member struct {
	name  string
	value any
}

// get returns the zero value for a member that is absent or null.
func get[T any](o object, name string) (value T) {
	for _, m := range o {
		if m.name == name {
			value, _ = m.value.(T)
		}
	}
	return value
}

// An entry is as much of a record as could be decoded.
type entry struct {
	number int16
	name   string
	// key is nil if it could not be decoded, and value also in a tombstone.
	key, value object
	version    int16
}

var (
	errUnknownType = errors.New("unknown record type")
	errShort       = errors.New("it ends too soon")
)

func (t *Topic) decode(key, value []byte) (e entry, err error) {
	if len(key) < 2 {
		return e, errors.New("the key has no record type")
	}
	keys := decoder{Reader: kbin.Reader{Src: key}}
	e.number = keys.Int16()
	layout, known := t.types[e.number]
	if !known {
		return e, fmt.Errorf("%w %d", errUnknownType, e.number)
	}
	e.name = layout.name
	e.key, err = keys.message(layout.key)
	if err != nil {
		return e, fmt.Errorf("the key is no %s: %w", e.name, err)
	}
	if value == nil {
		return e, nil
	}
	values := decoder{Reader: kbin.Reader{Src: value}}
	e.version = values.Int16()
	if e.version < 0 || e.version > layout.newest {
		return e, fmt.Errorf("unknown version %d of %s", e.version, e.name)
	}
	values.version, values.flexible = e.version, e.version >= layout.flexible
	e.value, err = values.message(layout.value)
	if err != nil {
		return e, fmt.Errorf("the value is no %s: %w", e.name, err)
	}
	return e, nil
}

// A decoder reads one version of a message. Its loops end with the bytes, whatever
// count those declare.
type decoder struct {
	kbin.Reader
	version  int16
	flexible bool
	err      error
}

func (d *decoder) message(s shape) (object, error) {
	o := d.object(s.fields)
	if err := d.finish(); err != nil {
		return nil, err
	}
	return o, nil
}

func (d *decoder) finish() error {
	switch {
	case d.err != nil:
		return d.err
	case !d.Ok():
		return errShort
	case len(d.Src) > 0:
		return errors.New("it has bytes left over")
	}
	return nil
}

func (d *decoder) isSound() bool { return d.Ok() && d.err == nil }

func (d *decoder) fail(err error) {
	if d.isSound() {
		d.err = err
	}
}

func (d *decoder) value(s shape) any {
	switch s.kind {
	case int8Kind:
		return int64(d.Int8())
	case enumKind:
		number := int(d.Int8())
		if number < 0 || number >= len(s.names) {
			return strconv.Itoa(number)
		}
		return s.names[number]
	case int16Kind:
		return int64(d.Int16())
	case uint16Kind:
		return int64(d.Uint16())
	case int32Kind:
		return int64(d.Int32())
	case int64Kind:
		return d.Int64()
	case uuidKind:
		return d.Uuid()
	case structKind:
		// Null is -1, or 0 in a tagged field.
		if s.nullable && d.Int8() <= 0 {
			return nil
		}
		return d.object(s.fields)
	}
	return d.sequence(s)
}

// sequence reads a string, bytes or a list.
func (d *decoder) sequence(s shape) any {
	length := d.length(s.kind)
	switch {
	case length < 0:
		if !s.nullable {
			d.fail(errors.New("a field is null that may not be"))
		}
		return nil
	case s.kind == bytesKind:
		return bytes.Clone(d.Span(length))
	case s.kind == stringKind:
		encoded := d.Span(length)
		if !utf8.Valid(encoded) {
			d.fail(errors.New("a string is not UTF-8"))
		}
		return string(encoded)
	}
	var list []any
	for len(list) < length && d.isSound() {
		list = append(list, d.value(*s.element))
	}
	return list
}

func (d *decoder) length(of kind) int {
	switch {
	case d.flexible:
		return int(d.Uvarint()) - 1
	case of == stringKind:
		return int(d.Int16())
	}
	return int(d.Int32())
}

func (d *decoder) object(fields []field) object {
	o := make(object, 0, len(fields))
	for _, f := range fields {
		if !f.isTagged && f.isIn(d.version) {
			o = append(o, member{f.name, d.value(f.shape)})
		}
	}
	if d.flexible {
		o = d.appendTagged(o, fields)
	}
	return o
}

// appendTagged keeps the bytes of the fields that a later Kafka has added.
func (d *decoder) appendTagged(o object, fields []field) object {
	var unknown object
	previous := int64(-1)
	for count := d.Uvarint(); count > 0 && d.isSound(); count-- {
		tag := d.Uvarint()
		data := d.Span(int(d.Uvarint()))
		if int64(tag) <= previous {
			d.fail(errors.New("its tags are out of order"))
		}
		previous = int64(tag)
		i := slices.IndexFunc(fields, func(f field) bool { return f.isTagged && f.tag == tag })
		if i < 0 {
			unknown = append(unknown, member{fmt.Sprint(tag), bytes.Clone(data)})
			continue
		}
		inner := decoder{Reader: kbin.Reader{Src: data}, version: d.version, flexible: true}
		o = append(o, member{fields[i].name, inner.value(fields[i].shape)})
		if err := inner.finish(); err != nil {
			d.fail(fmt.Errorf("%s: %w", fields[i].name, err))
		}
	}
	if unknown != nil {
		o = append(o, member{"unknownTags", unknown})
	}
	return o
}
