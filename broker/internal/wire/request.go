// Package wire frames Kafka's requests and responses. Package kmsg encodes their
// fields. This one limits what a sender can make the broker allocate, and leaves
// fetched batches in their files for sendfile.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/budget"
)

// Limits on one request.
const (
	MaxProduceBytes = 100 << 20
	MaxRequestBytes = 1 << 20
	// MaxProduceEntries counts topics, partitions and tagged fields together. An entry takes
	// a few bytes to send and many times that to decode and answer. It lets one request
	// reach every partition of a volume's default limit, each in a topic of its own.
	MaxProduceEntries = 200_000
)

// Errors after which the rest of a connection cannot be understood.
var (
	ErrMalformed   = errors.New("malformed request")
	ErrTooLarge    = errors.New("request too large")
	ErrUnsupported = errors.New("unsupported request")
)

// A Request is a decoded request with its header.
type Request struct {
	CorrelationID int32
	ClientID      string
	// Body of an ApiVersions request that is too new has only its version.
	Body kmsg.Request
	// lent, unless nil, is the memory that a Produce request's batches lie in.
	lent *[]byte
}

// Recycle lets a later request have the memory of this one's batches, which nothing may use any more.
func (r Request) Recycle() {
	if r.lent != nil {
		recycle(r.lent)
	}
}

// PrefixBytes is what [ParsePrefix] needs.
const PrefixBytes = 6

// ParsePrefix returns a request's kind, and the bytes that it declares with its size.
func ParsePrefix(prefix []byte) (key kmsg.Key, size int64) {
	return kmsg.Key(binary.BigEndian.Uint16(prefix[4:])), 4 + int64(binary.BigEndian.Uint32(prefix))
}

// ReadRequest reads one request, with at most 64 times the memory of the bytes that
// arrive or 32 KiB, whatever sizes they declare. It returns [io.EOF] between requests.
//
// Unless admit is nil, it is asked before more than [budget.Free] bytes are read, and
// not sooner, so that a client which only declares a size holds no room.
func ReadRequest(r io.Reader, admit func(key kmsg.Key, size int64) error) (Request, error) {
	var prefix [12]byte
	if _, err := io.ReadFull(r, prefix[:4]); err != nil {
		return Request{}, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix[:])))
	if size < 10 {
		return Request{}, fmt.Errorf("%w: a size of %d bytes", ErrMalformed, size)
	}
	if _, err := io.ReadFull(r, prefix[4:]); err != nil {
		return Request{}, midRequest(err)
	}
	header := kbin.Reader{Src: prefix[4:]}
	key, version, correlationID := kmsg.Key(header.Int16()), header.Int16(), header.Int32()
	if !Supports(key, version) && (key != kmsg.ApiVersions || version < 0) {
		return Request{}, fmt.Errorf("%w: %s (key %d) version %d", ErrUnsupported, key.Name(), key, version)
	}
	limit := MaxRequestBytes
	if key == kmsg.Produce {
		limit = MaxProduceBytes
	}
	if size > limit {
		return Request{}, fmt.Errorf("%w: %d bytes, and the limit for %s is %d", ErrTooLarge, size, key.Name(), limit)
	}
	size -= 8 // which have been read
	req := Request{CorrelationID: correlationID, Body: key.Request()}
	rest, err := readGrowing(r, req.borrow(nil, min(size, budget.Free)), min(size, budget.Free))
	if err != nil {
		return Request{}, err
	}
	if admit != nil && size > budget.Free {
		if err := admit(key, int64(size)); err != nil {
			return Request{}, err
		}
	}
	rest, err = readGrowing(r, req.borrow(rest, size), size)
	if err != nil {
		return Request{}, err
	}
	req.Body.SetVersion(version)
	if !Supports(key, version) {
		return req, nil
	}
	return req, req.decode(rest)
}

// readGrowing reads until data has n bytes, and grows it only as it fills.
func readGrowing(r io.Reader, data []byte, n int) ([]byte, error) {
	const firstStep, growth = budget.Free, 3
	for len(data) < n {
		filled := len(data)
		step := min(n-filled, max(firstStep, growth*filled))
		data = slices.Grow(data, step)[:filled+step]
		if _, err := io.ReadFull(r, data[filled:]); err != nil {
			return nil, midRequest(err)
		}
	}
	return data, nil
}

func midRequest(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (r *Request) decode(data []byte) error {
	in := kbin.Reader{Src: data}
	if id := in.NullableString(); id != nil {
		r.ClientID = *id
	}
	if r.Body.IsFlexible() {
		kmsg.SkipTags(&in)
	}
	if produce, ok := r.Body.(*kmsg.ProduceRequest); ok {
		if err := skimProduce(in, produce); err != nil {
			return err
		}
	}
	if !in.Ok() || r.Body.ReadFrom(in.Src) != nil {
		return malformed(r.Body)
	}
	return nil
}

func malformed(req kmsg.Request) error {
	return fmt.Errorf("%w: %s version %d", ErrMalformed, kmsg.NameForKey(req.Key()), req.GetVersion())
}
