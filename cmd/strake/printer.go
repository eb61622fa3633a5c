package main

import (
	"io"

	"github.com/strake/strake/record"
)

// flushBytes is how much a printer gathers for one write.
const flushBytes = 64 << 10

// A lineFormat appends a record's line, with its ending.
type lineFormat interface {
	Append(dst []byte, r record.Record) []byte
}

// A printer writes records as whole lines, and so knows which have left the process.
// After its first error it writes nothing more.
type printer struct {
	out    io.Writer
	format lineFormat
	// written, unless nil, gets the offset of the last record of each write that succeeds.
	written func(offset int64) error

	lines []byte
	last  int64
	err   error
}

func (p *printer) print(r record.Record) error {
	p.lines, p.last = p.format.Append(p.lines, r), r.Offset
	if len(p.lines) < flushBytes {
		return p.err
	}
	return p.flush()
}

func (p *printer) isEmpty() bool { return len(p.lines) == 0 }

func (p *printer) flush() error {
	if p.err != nil || p.isEmpty() {
		return p.err
	}
	_, p.err = p.out.Write(p.lines)
	p.lines = p.lines[:0]
	if p.err == nil && p.written != nil {
		p.err = p.written(p.last)
	}
	return p.err
}
