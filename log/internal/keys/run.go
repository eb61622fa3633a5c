package keys

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/strake/strake/internal/keyfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
)

// maxMappings bounds the runs that a process keeps mapped. Any other is mapped for each use.
const maxMappings = 8192

var mappings atomic.Int64

// A run is a table for a range of offsets, whose entries never change. It is safe for
// concurrent use.
type run struct {
	*keyfile.Table
	dir vfs.Dir
	// name is empty if the run is on the heap: in a read-only log, or for lack of room.
	name string
	// data is nil if the run is mapped for each use.
	data    []byte
	mapping vfs.Mapping
	// users counts the chain that has it, and a merge that reads it.
	users atomic.Int32
}

// A damagedRun is the error of one that has to be built again.
type damagedRun struct {
	run   *run
	cause error
}

func (d damagedRun) Error() string { return fmt.Sprintf("%s: %v", d.run.dir.Join(d.run.name), d.cause) }

// blame marks those errors of reading the run that no later attempt would be without.
func (r *run) blame(err error) error {
	if errors.Is(err, keyfile.ErrDamaged) || errors.Is(err, vfs.ErrFault) || errors.Is(err, fs.ErrNotExist) {
		return damagedRun{r, err}
	}
	return err
}

func readHeader(dir vfs.Dir, name string) (keyfile.Header, error) {
	file, err := dir.Open(name, vfs.Read)
	if err != nil {
		return keyfile.Header{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return keyfile.Header{}, err
	}
	data := make([]byte, keyfile.HeaderSize)
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return keyfile.Header{}, err
	}
	h, err := keyfile.ParseHeader(data[:n], info.Size)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		err = fmt.Errorf("%s: %w: %w", dir.Join(name), state.ErrNewer, err)
	case err == nil && name != layout.KeysFile(h.To, h.Nonce):
		err = keyfile.ErrDamaged
	}
	return h, err
}

func newRun(dir vfs.Dir, name string, h keyfile.Header) *run {
	r := &run{Table: keyfile.NewTable(h), dir: dir, name: name}
	r.users.Store(1)
	return r
}

// openRun maps a file if it can. If not, its first use says why.
func openRun(dir vfs.Dir, name string, h keyfile.Header) *run {
	r := newRun(dir, name, h)
	if mappings.Add(1) <= maxMappings {
		r.mapping, _ = r.mapFile()
	}
	if r.mapping == nil {
		mappings.Add(-1)
	} else {
		r.data = r.mapping.Bytes()
	}
	return r
}

func (r *run) mapFile() (vfs.Mapping, error) {
	file, err := r.dir.Open(r.name, vfs.Read)
	if err != nil {
		return nil, r.blame(err)
	}
	defer file.Close()
	return file.Map(r.Size(), false)
}

// use lends the run's bytes, and turns a fault in any mapping into an error.
func (r *run) use(read func(data []byte) error) error {
	data := r.data
	if data == nil {
		mapping, err := r.mapFile()
		if err != nil {
			return err
		}
		defer mapping.Unmap() //nolint:errcheck // Nothing was written to it.
		data = mapping.Bytes()
	}
	return r.blame(vfs.Guard(func() error { return read(data) }))
}

// release ends a use, and with the last one the mapping.
func (r *run) release() {
	if r.users.Add(-1) == 0 && r.mapping != nil {
		_ = r.mapping.Unmap() // nothing was written to it
		mappings.Add(-1)
	}
}

// restamp records that the run is still right. That is not synced, since a header which is
// old or torn only has the run built again.
func (r *run) restamp(truncations int64) error {
	file, err := r.dir.Open(r.name, vfs.Write)
	if err != nil {
		return err
	}
	h := r.Header
	h.Truncations = truncations
	_, err = file.WriteAt(h.Append(nil), 0)
	return errors.Join(err, file.Close())
}

// A filler adds a run's entries.
type filler func(*keyfile.Writer) error

// writeRun makes a run's file. That is never synced, since every block has a checksum.
func writeRun(dir vfs.Dir, h keyfile.Header, entries int64, fill filler) (*run, error) {
	h.Nonce = rand.Uint64()
	name := layout.KeysFile(h.To, h.Nonce)
	file, err := dir.Open(name, vfs.WriteNewFile)
	if err != nil {
		return nil, err
	}
	h, err = encode(file, h, entries, fill)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = dir.Remove(name) // or else the next load does
		return nil, err
	}
	return openRun(dir, name, h), nil
}

func heapRun(dir vfs.Dir, h keyfile.Header, entries int64, fill filler) (*run, error) {
	var file heapFile
	h, err := encode(&file, h, entries, fill)
	if err != nil {
		return nil, err
	}
	r := newRun(dir, "", h)
	r.data = file
	return r, nil
}

func encode(file io.WriterAt, h keyfile.Header, entries int64, fill filler) (keyfile.Header, error) {
	w := keyfile.NewWriter(file, h, entries)
	if err := fill(w); err != nil {
		return h, err
	}
	return w.Finish()
}

type heapFile []byte

func (f *heapFile) WriteAt(data []byte, position int64) (int, error) {
	if end := int(position) + len(data); end > len(*f) {
		*f = slices.Grow(*f, end-len(*f))[:end]
	}
	return copy((*f)[position:], data), nil
}
