// Package recordio reads and writes records as text, one to a line: either the
// bare value, or a JSON object that holds all of the record.
package recordio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/strake/strake/record"
)

// A Format says what a line holds. The zero value is a record's value.
type Format struct {
	JSON bool
	// KeySeparator, unless empty, ends the key with which a plain line begins.
	KeySeparator string
}

var (
	// ErrTooLong means that a line cannot hold a record within the reader's limit.
	ErrTooLong = errors.New("the record is too large")

	errUTF16  = errors.New("the input is UTF-16 or UTF-32 text; convert it first, as with iconv -f UTF-16 -t UTF-8")
	errBareCR = errors.New(`the lines end in CR alone; convert them first, as with tr '\r' '\n'`)
)

// A LineError is a line that holds no record.
type LineError struct {
	Line int64
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

const (
	byteOrderMark = "\uFEFF"
	// maxEscape is the most that JSON makes of one byte, as in \u0000.
	maxEscape = 6
)

// A Reader parses lines that end in LF or CRLF, or with the input.
type Reader struct {
	in      *bufio.Reader
	format  Format
	maxLine int64
	line    int64
	ended   bool
}

// NewReader returns a reader that gives up on a line once it is too long for a
// record of maxRecordBytes.
func NewReader(in io.Reader, format Format, maxRecordBytes int64) *Reader {
	r := &Reader{in: bufio.NewReaderSize(in, 64<<10), format: format, maxLine: maxRecordBytes}
	if format.JSON {
		r.maxLine *= maxEscape
	}
	return r
}

// Line returns the number of the line that was read last, counting from 1.
func (r *Reader) Line() int64 { return r.line }

// Read returns the next record, which is the caller's to keep. The error is
// [io.EOF], a [*LineError], or the input's own.
func (r *Reader) Read() (record.Record, error) {
	for {
		line, err := r.readLine()
		if err != nil {
			return record.Record{}, err
		}
		if !r.format.JSON {
			plain := r.splitKey(line)
			// Where lines have keys, even an empty record has its separator.
			if r.format.KeySeparator != "" && plain.Key == nil && isBlank(line) {
				continue
			}
			return plain, nil
		}
		// Files that were joined have a byte-order mark each.
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
		if isBlank(line) {
			continue
		}
		parsed, err := parseJSON(line)
		if err != nil {
			return record.Record{}, &LineError{r.line, err}
		}
		return parsed, nil
	}
}

func isBlank(line []byte) bool { return len(bytes.TrimSpace(line)) == 0 }

func (r *Reader) splitKey(line []byte) record.Record {
	if r.format.KeySeparator != "" {
		if key, value, found := bytes.Cut(line, []byte(r.format.KeySeparator)); found {
			return record.Record{Key: key, Value: value}
		}
	}
	return record.Record{Value: line}
}

// readLine returns a line of its own memory, without the ending and never nil.
func (r *Reader) readLine() ([]byte, error) {
	if r.ended {
		return nil, io.EOF
	}
	r.line++
	var line []byte
	for more := true; more; {
		part, err := r.in.ReadSlice('\n')
		more, r.ended = errors.Is(err, bufio.ErrBufferFull), errors.Is(err, io.EOF)
		if err != nil && !more && !r.ended {
			return nil, err
		}
		if line = append(line, part...); int64(len(line)) > r.maxLine {
			return nil, &LineError{r.line, ErrTooLong}
		}
	}
	if r.line == 1 {
		if isWideText(line) {
			return nil, &LineError{r.line, errUTF16}
		}
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
	}
	if len(line) == 0 {
		return nil, io.EOF
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	if r.line == 1 && r.ended && bytes.ContainsRune(line, '\r') && utf8.Valid(line) {
		return nil, &LineError{r.line, errBareCR}
	}
	return line, nil
}

// isWideText recognises UTF-16 and UTF-32 by their byte-order marks, and UTF-16
// without one by its start: ASCII letters with a zero beside each.
func isWideText(line []byte) bool {
	for _, mark := range []string{"\xff\xfe", "\xfe\xff", "\x00\x00\xfe\xff"} {
		if bytes.HasPrefix(line, []byte(mark)) {
			return true
		}
	}
	const fewest, most = 2, 8
	units := min(len(line)/2, most)
	if units < fewest {
		return false
	}
	letter := 0
	if line[0] == 0 {
		letter = 1
	}
	for i := range units {
		if c, zero := line[2*i+letter], line[2*i+1-letter]; zero != 0 || c < '\t' {
			return false
		}
	}
	return true
}
