package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// maxCallTime bounds the work on a call, whose caller may have gone.
	maxCallTime = time.Minute
	maxIdle     = 16
)

// A Method is a call from one node to another, by name. It may be carried out though the caller
// gets an error, and more than once.
type Method[Request, Response any] string

type method func(ctx context.Context, from Identity, request json.RawMessage) (any, error)

type call struct {
	Method  string          `json:"method"`
	Timeout time.Duration   `json:"timeout_ns"`
	Request json.RawMessage `json:"request"`
}

type reply struct {
	Response json.RawMessage `json:"response,omitempty"`
	Failure  *Failure        `json:"failure,omitempty"`
}

// A Failure is a handler's error on another node. It matches the *kerr.Error that this had, if any.
type Failure struct {
	Code    int16  `json:"code,omitempty"`
	Message string `json:"message"`
}

func (f *Failure) Error() string { return f.Message }

func (f *Failure) Unwrap() error { return kerr.ErrorForCode(f.Code) }

func newFailure(err error) *Failure {
	f := &Failure{Message: err.Error()}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		f.Code = code.Code
	}
	return f
}

// Handle makes a function answer the method. It comes before [Link.Serve].
func (m Method[Request, Response]) Handle(l *Link, handle func(ctx context.Context, from Identity, request Request) (Response, error)) {
	l.methods[string(m)] = func(ctx context.Context, from Identity, encoded json.RawMessage) (any, error) {
		var request Request
		if err := json.Unmarshal(encoded, &request); err != nil {
			return nil, err
		}
		return handle(ctx, from, request)
	}
}

// Call asks a node, which may be this one.
func (m Method[Request, Response]) Call(ctx context.Context, l *Link, to int32, request Request) (response Response, err error) {
	c, err := newCall(ctx, string(m), request)
	if err != nil {
		return response, err
	}
	r, err := l.call(ctx, to, c)
	if err == nil {
		err = r.decode(&response)
	}
	return response, err
}

func newCall(ctx context.Context, name string, request any) (c call, err error) {
	c = call{Method: name, Timeout: maxCallTime}
	if deadline, ok := ctx.Deadline(); ok {
		c.Timeout = time.Until(deadline)
	}
	c.Request, err = json.Marshal(request)
	return c, err
}

func (r reply) decode(response any) error {
	if r.Failure != nil {
		return r.Failure
	}
	return json.Unmarshal(r.Response, response)
}

func (l *Link) call(ctx context.Context, to int32, c call) (reply, error) {
	if self := l.Roster.Self(); to == self.Node {
		return l.answer(ctx, self, c), nil
	}
	if caller := l.idle.take(to); caller != nil {
		r, err := caller.exchange(ctx, c)
		if err == nil {
			l.idle.put(to, caller)
			return r, nil
		}
		// The node may have restarted, which has broken all of its connections.
		l.idle.drop(to)
	}
	conn, err := l.Dial(ctx, to, calls)
	if err != nil {
		return reply{}, err
	}
	caller := newCaller(conn)
	r, err := caller.exchange(ctx, c)
	if err != nil {
		return reply{}, fmt.Errorf("calling node %d: %w", to, err)
	}
	l.idle.put(to, caller)
	return r, nil
}

func (l *Link) answer(ctx context.Context, from Identity, c call) (r reply) {
	ctx, cancel := context.WithTimeout(ctx, min(c.Timeout, maxCallTime))
	defer cancel()
	handle := l.methods[c.Method]
	if handle == nil {
		return reply{Failure: &Failure{Message: fmt.Sprintf("the method %.40q is unknown", c.Method)}}
	}
	response, err := handle(ctx, from, c.Request)
	if err == nil {
		r.Response, err = json.Marshal(response)
	}
	if err != nil {
		r.Failure = newFailure(err)
	}
	return r
}

// answerCalls serves a connection until the caller has gone, or has been removed from the cluster.
func (l *Link) answerCalls(ctx context.Context, conn net.Conn, from Identity) {
	in, out := json.NewDecoder(conn), json.NewEncoder(conn)
	for {
		var c call
		if in.Decode(&c) != nil || !l.Roster.stillAdmits(from) || out.Encode(l.answer(ctx, from, c)) != nil {
			return
		}
	}
}

// A caller is a connection that carries one call at a time.
type caller struct {
	conn net.Conn
	in   *json.Decoder
}

func newCaller(conn net.Conn) *caller { return &caller{conn, json.NewDecoder(conn)} }

// exchange closes the connection if it fails.
func (c *caller) exchange(ctx context.Context, request call) (r reply, err error) {
	stop := context.AfterFunc(ctx, func() { c.conn.Close() })
	err = json.NewEncoder(c.conn).Encode(request)
	if err == nil {
		err = c.in.Decode(&r)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		c.conn.Close()
	}
	return r, err
}

// A pool has the callers that are idle, by node.
type pool struct {
	mu      sync.Mutex
	callers map[int32][]*caller
	closed  bool
}

func (p *pool) take(node int32) *caller {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.callers[node]
	if len(idle) == 0 {
		return nil
	}
	p.callers[node] = idle[:len(idle)-1]
	return idle[len(idle)-1]
}

func (p *pool) put(node int32, c *caller) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.callers[node]) == maxIdle {
		c.conn.Close()
		return
	}
	if p.callers == nil {
		p.callers = map[int32][]*caller{}
	}
	p.callers[node] = append(p.callers[node], c)
}

func (p *pool) drop(node int32) {
	for c := p.take(node); c != nil; c = p.take(node) {
		c.conn.Close()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, idle := range p.callers {
		for _, c := range idle {
			c.conn.Close()
		}
	}
	p.callers = nil
}
