package brokertest

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// An Interceptor answers in a broker's place, or returns nil to hang up. It may change
// the request, and call forward for the broker's answer, which is nil if that has
// hung up. It is called from several goroutines at once, and never for ApiVersions.
// It sees the names of topics also where Produce and Fetch have only their ids.
type Interceptor func(req kmsg.Request, forward func() kmsg.Response) kmsg.Response

// Through is [Cluster.Seeds] for a client whose requests pass an interceptor.
func (c *Cluster) Through(intercept Interceptor) []kgo.Opt {
	intercept = withNames(intercept)
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		upstream, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		relayed := make(chan struct{})
		c.t.Cleanup(func() {
			upstream.Close()
			far.Close()
			<-relayed
		})
		go func() {
			defer close(relayed)
			relay(far, upstream, intercept)
		}()
		return near, nil
	}
	return append(c.Seeds(), kgo.Dialer(dial))
}

// withNames fills in the names that the client has learnt from Metadata.
func withNames(intercept Interceptor) Interceptor {
	var names sync.Map
	fill := func(name *string, id [16]byte) {
		if known, ok := names.Load(id); ok && *name == "" {
			*name = known.(string)
		}
	}
	return func(req kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		if produce, ok := req.(*kmsg.ProduceRequest); ok {
			for i, t := range produce.Topics {
				fill(&produce.Topics[i].Topic, t.TopicID)
			}
		}
		return intercept(req, func() kmsg.Response {
			resp := forward()
			switch resp := resp.(type) {
			case *kmsg.MetadataResponse:
				for _, t := range resp.Topics {
					if t.Topic != nil {
						names.Store(t.TopicID, *t.Topic)
					}
				}
			case *kmsg.FetchResponse:
				for i, t := range resp.Topics {
					fill(&resp.Topics[i].Topic, t.TopicID)
				}
			}
			return resp
		})
	}
}

func relay(client, upstream net.Conn, intercept Interceptor) {
	defer client.Close()
	defer upstream.Close()
	for frame := readFrame(client); frame != nil; frame = readFrame(client) {
		reply := answer(frame, upstream, intercept)
		if reply == nil {
			return
		}
		if _, err := client.Write(kbin.AppendBytes(nil, reply)); err != nil {
			return
		}
	}
}

func answer(frame []byte, upstream net.Conn, intercept Interceptor) []byte {
	header := kbin.Reader{Src: frame}
	req := kmsg.RequestForKey(header.Int16())
	if req.Key() == kmsg.ApiVersions.Int16() { // whose answer may be of another version
		return exchange(upstream, kbin.AppendBytes(nil, frame))
	}
	req.SetVersion(header.Int16())
	correlation := header.Int32()
	header.NullableString() // the client's id
	replyHeader := kbin.AppendInt32(nil, correlation)
	if req.IsFlexible() {
		kmsg.SkipTags(&header)
		replyHeader = append(replyHeader, 0)
	}
	if req.ReadFrom(header.Src) != nil {
		return nil
	}
	resp := intercept(req, func() kmsg.Response {
		reply := exchange(upstream, kmsg.NewRequestFormatter().AppendRequest(nil, req, correlation))
		resp := req.ResponseKind()
		if reply == nil || resp.ReadFrom(reply[len(replyHeader):]) != nil {
			return nil
		}
		return resp
	})
	if resp == nil {
		return nil
	}
	return resp.AppendTo(replyHeader)
}

func exchange(upstream net.Conn, request []byte) []byte {
	if _, err := upstream.Write(request); err != nil {
		return nil
	}
	return readFrame(upstream)
}

// readFrame returns nil once the connection has ended.
func readFrame(conn net.Conn) []byte {
	var size uint32
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return nil
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil
	}
	return frame
}
