package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Part is a piece of a response that can write itself, such as stored batches.
type Part interface {
	io.WriterTo
	Size() int64
}

// Frame encodes the response to req, in its version, as parts to be written one
// after another. A version that is too new is answered in version 0.
func Frame(req Request, resp kmsg.Response) ([]Part, error) {
	version := req.Body.GetVersion()
	if !Supports(kmsg.Key(req.Body.Key()), version) {
		version = 0
	}
	resp.SetVersion(version)
	head := kbin.AppendInt32(make([]byte, 4, 128), req.CorrelationID)
	// A client reads ApiVersions before it knows what the broker speaks.
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		head = append(head, 0) // no tags
	}
	var rest []Part
	if fetch, ok := resp.(*FetchResponse); ok {
		var err error
		if head, rest, err = fetch.splice(head); err != nil {
			return nil, err
		}
	} else {
		head = resp.AppendTo(head)
	}
	size := int64(len(head)) - 4
	for _, part := range rest {
		size += part.Size()
	}
	if head == nil || size > math.MaxInt32 {
		return nil, fmt.Errorf("the %s response does not fit the protocol", kmsg.NameForKey(resp.Key()))
	}
	binary.BigEndian.PutUint32(head, uint32(size))
	return append([]Part{bytes.NewReader(head)}, rest...), nil
}
