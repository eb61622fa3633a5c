// Package sample gives tests the records that a release stored. A sample is what
// "strake consume --key-separator ' '" prints of a log, and is never changed.
package sample

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// Parse returns the record on a line. A key alone is a tombstone.
func Parse(line string) record.Record {
	key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
	r := record.Record{Key: []byte(key)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

// Read returns the records in a file.
func Read(t *testing.T, path string) (records []record.Record) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		records = append(records, Parse(line))
	}
	return records
}

// Write makes a log of records in dir.
func Write(t *testing.T, dir string, records ...record.Record) {
	l, err := log.Open(dir, log.Options{})
	require.NoError(t, err)
	_, err = l.Append(records...)
	require.NoError(t, err)
	require.NoError(t, l.Close())
}
