package kafka

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/budget"
	"github.com/strake/strake/broker/internal/inbound"
	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

// maxRun is above the five requests that a producer has in flight.
const maxRun = 8

// A run is the Produce requests that have arrived on a connection one after another. All are submitted
// before any is waited for, so that they share a sync and a round of replication, and one write
// answers them. A run never waits for a request, so a lone one is not held up.
type run struct {
	requests []runRequest
	corks    corks
	answers  bytes.Buffer
}

// corks hold back the logs that a run submits to. The first batch for a log would otherwise take a
// sync by itself, and the others wait for the next. They are released before the run waits for
// anything. With a nil receiver nothing is held.
type corks struct{ uncork []func() }

func (c *corks) add(l *log.Log) {
	if c == nil {
		return
	}
	if uncork := seam.Cork(l); uncork != nil {
		c.uncork = append(c.uncork, uncork)
	}
}

func (c *corks) release() {
	if c == nil {
		return
	}
	held := c.uncork
	c.uncork = c.uncork[:0]
	for _, uncork := range held {
		uncork()
	}
	clear(held)
}

type runRequest struct {
	wire.Request
	production
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *connection) mayRun(req wire.Request) bool {
	if req.Body.Key() != kmsg.Produce.Int16() {
		return false
	}
	readOnly, err := c.login.ReadOnly()
	return err == nil && !readOnly
}

// produceRun answers the requests before one that fails the connection.
func (c *connection) produceRun(ctx context.Context, first wire.Request) (err error) {
	r := &c.run
	defer r.clear()
	for req, more := first, true; more; {
		limited, cancel := c.node.scope.limit(ctx, req.Body)
		r.requests = append(r.requests, runRequest{Request: req, ctx: limited, cancel: cancel})
		req, more, err = c.readArrived()
	}
	r.begin(c.node)
	var failure error
	for _, req := range r.requests {
		resp, err := req.finish(req.ctx)
		req.Recycle()
		if failure == nil {
			failure = cmp.Or(err, r.addAnswer(req.Request, resp))
		}
	}
	c.held.release()
	return cmp.Or(c.sendAnswers(), failure, err)
}

func (r *run) begin(n *Node) {
	var held *corks
	if len(r.requests) > 1 {
		held = &r.corks
	}
	defer held.release()
	for i := range r.requests {
		req := &r.requests[i]
		req.production = n.beginProduce(req.ctx, req.Body.(*kmsg.ProduceRequest), held)
	}
}

func (r *run) addAnswer(req wire.Request, resp kmsg.Response) error {
	if resp == nil {
		return nil
	}
	parts, err := wire.Frame(req, resp)
	for _, part := range parts {
		_, _ = part.WriteTo(&r.answers) // A buffer takes all.
	}
	return err
}

func (r *run) clear() {
	for _, req := range r.requests {
		req.cancel()
	}
	clear(r.requests)
	r.requests = r.requests[:0]
	r.answers.Reset()
	if r.answers.Cap() > budget.Free {
		r.answers = bytes.Buffer{}
	}
}

func (c *connection) sendAnswers() error {
	answers := c.run.answers.Bytes()
	if len(answers) == 0 {
		return nil
	}
	release, ok := c.memory.Responses.TryTake(int64(len(answers)))
	if !ok {
		return errNoRoom
	}
	defer release()
	return c.send([]wire.Part{bytes.NewReader(answers)})
}

// readArrived reads the next request if it is for Produce, has arrived whole, and finds room at once.
// To wait for room while the run holds some could deadlock.
func (c *connection) readArrived() (req wire.Request, ok bool, err error) {
	if len(c.run.requests) == maxRun {
		return req, false, nil
	}
	size, ok := c.arrivedProduce()
	if !ok {
		return req, false, nil
	}
	// Only a connection's first request may be too small to count.
	release, ok := c.memory.BySize(size).TryTake(max(size, budget.Free+1))
	if !ok {
		return req, false, nil
	}
	c.held.add(release)
	req, err = wire.ReadRequest(c.in, nil)
	return req, err == nil, err
}

func (c *connection) arrivedProduce() (size int64, ok bool) {
	arrived := int64(c.in.Buffered())
	if secured, isTLS := c.socket.(*tls.Conn); isTLS {
		// That counts TLS's own bytes too, so a read may wait for the last few of a request.
		arrived += inbound.Waiting(secured.NetConn())
	} else if !c.isDrained {
		arrived += inbound.Waiting(c.socket)
	}
	const tlsOverhead = 64
	if arrived < wire.PrefixBytes+tlsOverhead {
		return 0, false
	}
	c.request = startPace(time.Now(), c.stall)
	prefix, err := c.in.Peek(wire.PrefixBytes)
	if err != nil {
		return 0, false
	}
	key, size := wire.ParsePrefix(prefix)
	return size, key == kmsg.Produce && 0 < size && size <= arrived
}
