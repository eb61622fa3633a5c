package recordio

import "github.com/strake/strake/record"

// Append appends the line for a record to dst. A plain line shows a null key or
// value as an empty one, and leaves line breaks inside them as they are.
func (f Format) Append(dst []byte, r record.Record) []byte {
	if f.JSON {
		return append(appendJSON(dst, r), '\n')
	}
	if f.KeySeparator != "" {
		dst = append(append(dst, r.Key...), f.KeySeparator...)
	}
	return append(append(dst, r.Value...), '\n')
}
