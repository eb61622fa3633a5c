package segment

import (
	"bytes"
	"io"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A Region is a range of a segment's bytes that stays as it is until Close,
// whatever happens to the segment. It shares the segment's descriptor or mapping,
// and has none of its own but during WriteTo. It serves one goroutine, and its zero
// value is empty.
type Region struct {
	position, size int64
	lender         *handle
	// copies says that another process may cut the file once this one has closed it.
	copies  bool
	fetched []byte // instead of lender, for a remote segment
}

// Region returns the bytes from an earlier position of the cursor up to its
// present one. Unlike the cursor it outlives the read.
func (c *Cursor) Region(from int64) (*Region, error) {
	r, s := &Region{position: from, size: c.position - from}, c.handle.segment
	if s.remote == nil {
		c.handle.references.Add(1)
		r.lender, r.copies = c.handle, s.dir.Unmapped && c.growing
		return r, nil
	}
	r.fetched = make([]byte, r.size)
	if err := s.remote.ReadAt(c.ctx, layout.Log, r.fetched, from); err != nil {
		return nil, err
	}
	return r, nil
}

// Size returns the number of bytes.
func (r *Region) Size() int64 { return r.size }

// WriteTo writes all the bytes, by sendfile if w is a socket or a file.
func (r *Region) WriteTo(w io.Writer) (int64, error) {
	switch {
	case r.lender == nil || r.size == 0:
		return bytes.NewReader(r.fetched).WriteTo(w)
	case r.copies:
		return vfs.CopyTo(w, r.lender.file, r.position, r.size)
	}
	if vfs.TakesPages(w) {
		r.lender.segment.noteSent(r.position + r.size)
	}
	if r.lender.file != nil {
		return r.lender.file.SendTo(w, r.position, r.size)
	}
	file, _, err := r.lender.segment.openData(vfs.Read)
	if err != nil { // the file is gone, or no descriptor is left
		return vfs.CopyTo(w, r.lender.data, r.position, r.size)
	}
	defer file.Close()
	return file.SendTo(w, r.position, r.size)
}

// Close lets go of the bytes. It must be the last call, and the only one.
func (r *Region) Close() error {
	if r.lender != nil {
		r.lender.release()
	}
	return nil
}
