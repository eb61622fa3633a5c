// Package checkpoint reads and writes Kafka's small text files.
package checkpoint

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrMalformed means that a file does not have its format.
var ErrMalformed = errors.New("malformed checkpoint")

// Parse returns the entries of a checkpoint: a version, a count, and that many
// lines. An empty file has none.
func Parse(data []byte) ([]string, error) {
	if len(data) == 0 {
		return nil, nil
	}
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\r' || r == '\n' })
	if len(lines) > 0 && lines[0] != "0" {
		return nil, fmt.Errorf("%w: unknown version %.20q", ErrMalformed, lines[0])
	}
	if len(lines) < 2 || lines[1] != strconv.Itoa(len(lines)-2) {
		return nil, fmt.Errorf("%w: the count does not match the entries", ErrMalformed)
	}
	return lines[2:], nil
}

// Format is the inverse of Parse.
func Format(entries []string) []byte {
	data := fmt.Appendf(nil, "0\n%d\n", len(entries))
	for _, entry := range entries {
		data = append(append(data, entry...), '\n')
	}
	return data
}
