package main

import (
	"context"
	"io"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/record"
)

// readAhead reads its source on a goroutine of its own, so that it knows when
// nothing more is ready and can stop waiting when its context is done.
type readAhead struct {
	ctx    context.Context
	chunks chan chunk
	rest   chunk
	// beforeWait is called when all that has arrived has been read.
	beforeWait func() error
}

type chunk struct {
	data []byte
	err  error
}

func newReadAhead(ctx context.Context, source io.Reader, beforeWait func() error) *readAhead {
	const chunkBytes, chunksAhead = 64 << 10, 16
	r := &readAhead{ctx: ctx, chunks: make(chan chunk, chunksAhead), beforeWait: beforeWait}
	go func() {
		buffer := make([]byte, chunkBytes)
		for {
			n, err := source.Read(buffer)
			select {
			case r.chunks <- chunk{append([]byte(nil), buffer[:n]...), err}:
			case <-ctx.Done():
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return r
}

func (r *readAhead) Read(p []byte) (int, error) {
	for len(r.rest.data) == 0 {
		if r.rest.err != nil {
			return 0, r.rest.err
		}
		r.rest = r.next()
	}
	n := copy(p, r.rest.data)
	r.rest.data = r.rest.data[n:]
	return n, nil
}

func (r *readAhead) next() chunk {
	if len(r.chunks) == 0 {
		if err := r.beforeWait(); err != nil {
			return chunk{err: err}
		}
	}
	if err := r.ctx.Err(); err != nil {
		return chunk{err: err}
	}
	select {
	case c := <-r.chunks:
		return c
	case <-r.ctx.Done():
		return chunk{err: r.ctx.Err()}
	}
}

// A peekingReader can show its next record ahead of time.
type peekingReader struct {
	*recordio.Reader
	peeked bool
	next   record.Record
	err    error
}

func (r *peekingReader) peek() (record.Record, error) {
	r.next, r.err = r.Read()
	r.peeked = true
	return r.next, r.err
}

func (r *peekingReader) Read() (record.Record, error) {
	if !r.peeked {
		return r.Reader.Read()
	}
	next := r.next
	r.peeked, r.next = false, record.Record{}
	return next, r.err
}
