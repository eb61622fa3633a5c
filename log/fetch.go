package log

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/strake/strake/index"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// A FetchRequest asks for stored batches.
type FetchRequest struct {
	// Offset may also be [Earliest] or [Latest].
	Offset    int64
	Isolation Isolation
	// MaxBytes is 1 MiB by default. A first batch that is larger is returned all
	// the same, so that a consumer can always move on, unless Strict is set.
	MaxBytes int64
	Strict   bool
}

// Fetched is whole batches of one segment, exactly as stored. Their bytes stay
// as they are, whatever happens to the log, until Close. It serves one goroutine.
type Fetched struct {
	// Offsets is the snapshot that the batches were chosen by.
	Offsets Offsets
	// NextOffset is where the next fetch should begin.
	NextOffset int64
	// Aborted lists, under [ReadCommitted], the aborted transactions that have
	// records among the batches. The receiver must drop those.
	Aborted []index.Aborted

	region segment.Region
}

// Fetch returns batches for a broker to pass on, starting with the one that
// holds the offset, or none if that is at the isolation level's bound. It does
// not wait: see [Log.Notify]. It checks the batches' headers, and leaves their
// CRCs to the receiver. The caller must close the result, whose fields stay valid.
func (l *Log) Fetch(ctx context.Context, req FetchRequest) (*Fetched, error) {
	f := new(Fetched)
	err := l.read(ctx, req.Isolation, func(now view.Snapshot) error {
		fetch := view.Fetch{Isolation: view.Isolation(req.Isolation), MaxBytes: cmp.Or(req.MaxBytes, 1<<20), Strict: req.Strict}
		err := fetch.From(ctx, now, req.Offset)
		*f = Fetched{Offsets: Offsets(now.Offsets), NextOffset: fetch.Next, Aborted: fetch.Aborted, region: fetch.Region}
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Size returns the number of bytes in the batches.
func (f *Fetched) Size() int64 { return f.region.Size() }

// WriteTo writes all the batches, by sendfile if w is a socket or a file. A read-only log
// copies those of its last segment, which their writer may yet cut.
func (f *Fetched) WriteTo(w io.Writer) (int64, error) { return f.region.WriteTo(w) }

// Bytes returns a copy of the batches.
func (f *Fetched) Bytes() ([]byte, error) {
	// ReadFrom would otherwise grow the buffer to look for more.
	buffer := bytes.NewBuffer(make([]byte, 0, f.Size()+bytes.MinRead))
	_, err := f.WriteTo(buffer)
	return buffer.Bytes(), err
}

// Close lets go of the batches, after which there are none.
func (f *Fetched) Close() error {
	region := f.region
	f.region = segment.Region{}
	return region.Close()
}
