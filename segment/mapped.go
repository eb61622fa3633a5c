package segment

import (
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/vfs"
)

const (
	chunkSize = 128 << 10
	// warmFor is the longest that a chunk is assumed to stay in memory.
	warmFor = time.Minute
)

// mappedData is a read-only mapping of a data file.
//
// A page fault that waits for the disk blocks a thread without the Go scheduler
// knowing, and so stalls other goroutines. Each chunk is therefore brought in
// by a system call before it is first touched.
type mappedData struct {
	mapping vfs.Mapping
	bytes   []byte
	warmed  []atomic.Uint64 // a bit for each chunk
	era     atomic.Int64    // in which the bits were set
}

// eras counts the periods of warmFor in which chunks have been brought in. A timer ends
// each, since reading the clock would cost a read by offset a twentieth of its time.
var eras struct {
	present atomic.Int64
	ending  atomic.Bool
}

func endEraInTime() {
	if !eras.ending.Load() && !eras.ending.Swap(true) {
		time.AfterFunc(warmFor, func() {
			eras.ending.Store(false)
			eras.present.Add(1)
		})
	}
}

func mapData(file vfs.File, length int64) (*mappedData, error) {
	mapping, err := file.Map(length, false)
	if err != nil {
		return nil, err
	}
	m := &mappedData{mapping: mapping, bytes: mapping.Bytes(), warmed: make([]atomic.Uint64, length/chunkSize/64+1)}
	return m, nil
}

// warm returns the bytes from one position to at least another, up to size.
func (m *mappedData) warm(from, to, size int64) []byte {
	if era := eras.present.Load(); era != m.era.Load() {
		m.era.Store(era)
		for i := range m.warmed {
			m.warmed[i].Store(0)
		}
	}
	end := from
	for chunk := from / chunkSize; end < to; chunk++ {
		end = min((chunk+1)*chunkSize, size)
		if word, bit := &m.warmed[chunk/64], uint64(1)<<(chunk%64); word.Load()&bit == 0 {
			m.mapping.Populate(chunk*chunkSize, end)
			word.Or(bit)
			endEraInTime()
		}
	}
	return m.bytes[from:end:end]
}

// ReadAt copies bytes that the file is known to have had.
func (m *mappedData) ReadAt(p []byte, position int64) (n int, err error) {
	err = vfs.Guard(func() error {
		n = copy(p, m.warm(position, position+int64(len(p)), int64(len(m.bytes))))
		return nil
	})
	return n, err
}
