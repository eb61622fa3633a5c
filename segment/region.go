package segment

import (
	"bytes"
	"io"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A Region is a range of a segment's bytes that stays as it is until Close,
// whatever happens to the segment. It serves one goroutine.
type Region struct {
	position, size int64
	file           vfs.File
	lender         *handle // of file, unless the region opened it
	fetched        []byte  // instead of file, for a remote segment
}

// Region returns the bytes from an earlier position of the cursor up to its
// present one. Unlike the cursor it outlives the read.
func (c *Cursor) Region(from int64) (*Region, error) {
	r, s := &Region{position: from, size: c.position - from}, c.handle.segment
	var err error
	switch {
	case s.remote != nil:
		r.fetched = make([]byte, r.size)
		err = s.remote.ReadAt(c.ctx, layout.Log, r.fetched, from)
	case c.handle.file != nil:
		c.handle.references.Add(1)
		r.file, r.lender = c.handle.file, c.handle
	default:
		r.file, _, err = s.openData(vfs.Read)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Size returns the number of bytes.
func (r *Region) Size() int64 { return r.size }

// WriteTo writes all the bytes, by sendfile if w is a socket or a file.
func (r *Region) WriteTo(w io.Writer) (int64, error) {
	if r.file == nil {
		return bytes.NewReader(r.fetched).WriteTo(w)
	}
	return r.file.SendTo(w, r.position, r.size)
}

// Close lets go of the bytes. It must be the last call, and the only one.
func (r *Region) Close() error {
	switch {
	case r.lender != nil:
		r.lender.release()
	case r.file != nil:
		return r.file.Close()
	}
	return nil
}
