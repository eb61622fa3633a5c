package kafka238

import (
	"encoding/binary"
	"fmt"
	"math"
	"unicode/utf8"
)

type integer interface {
	int8 | int16 | int32 | int64
}

const sizeBytes = 4

// An encoder builds a frame, and remembers an error until the end.
type encoder struct {
	bytes []byte
	err   error
}

func newEncoder() *encoder { return &encoder{bytes: make([]byte, sizeBytes)} }

func (e *encoder) frame() ([]byte, error) {
	size := len(e.bytes) - sizeBytes
	if size > math.MaxInt32 {
		return nil, fmt.Errorf("%w: %d bytes", ErrTooLarge, size)
	}
	if e.err != nil {
		return nil, e.err
	}
	binary.BigEndian.PutUint32(e.bytes, uint32(size))
	return e.bytes, nil
}

func put[T integer](e *encoder, n T) {
	for i := binary.Size(T(0)) - 1; i >= 0; i-- {
		e.bytes = append(e.bytes, byte(int64(n)>>(8*i)))
	}
}

func putFlag[T integer](e *encoder, set bool) bool {
	if set {
		put[T](e, 1)
	} else {
		put[T](e, 0)
	}
	return set
}

func putLength[T integer](e *encoder, n int) {
	if int(T(n)) != n {
		e.err = fmt.Errorf("%w: a length of %d in an %T", ErrTooLarge, n, T(0))
	}
	put(e, T(n))
}

func putList[T integer, E any](e *encoder, list []E, element func(*encoder, E)) {
	putLength[T](e, len(list))
	for _, item := range list {
		element(e, item)
	}
}

func (e *encoder) string(s string) {
	if !utf8.ValidString(s) {
		e.err = fmt.Errorf("%w: %.100q is not UTF-8", ErrMalformed, s)
	}
	putLength[int16](e, len(s))
	e.bytes = append(e.bytes, s...)
}

// A decoder reads a frame. After its first error it returns only zeros.
type decoder struct {
	bytes    []byte
	position int
	err      error
}

func newDecoder(frame []byte) *decoder {
	d := &decoder{bytes: frame}
	if size := get[int32](d); int(size) != len(frame)-sizeBytes {
		d.failf("the size is %d, but %d bytes follow", size, len(frame)-sizeBytes)
	}
	return d
}

func (d *decoder) failf(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%w: at byte %d: %s", ErrMalformed, d.position, fmt.Sprintf(format, args...))
	}
}

func (d *decoder) finish() error {
	if left := len(d.bytes) - d.position; left > 0 {
		d.failf("%d bytes are left over", left)
	}
	return d.err
}

func (d *decoder) take(n int) []byte {
	if left := len(d.bytes) - d.position; n > left {
		d.failf("%d bytes are needed, and %d left", n, left)
	}
	if d.err != nil {
		return nil
	}
	d.position += n
	return d.bytes[d.position-n : d.position]
}

func get[T integer](d *decoder) T {
	var n int64
	for _, b := range d.take(binary.Size(T(0))) {
		n = n<<8 | int64(b)
	}
	return T(n)
}

func getFlag[T integer](d *decoder, name string) bool {
	n := get[T](d)
	if n != 0 && n != 1 {
		d.failf("%s is %d, not 0 or 1", name, n)
	}
	return n == 1
}

func getLength[T integer](d *decoder) int {
	n := get[T](d)
	if n < 0 {
		d.failf("a length is %d", n)
	}
	return int(max(n, 0))
}

// getList allocates for the elements that are there, not those that are declared.
func getList[T integer, E any](d *decoder, element func(*decoder) E) (list []E) {
	for n := getLength[T](d); n > 0 && d.err == nil; n-- {
		list = append(list, element(d))
	}
	return list
}

func (d *decoder) string() string {
	s := d.take(getLength[int16](d))
	if !utf8.Valid(s) {
		d.failf("a string is not UTF-8")
	}
	return string(s)
}
