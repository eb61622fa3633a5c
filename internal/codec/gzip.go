package codec

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

type gzipEncoder struct {
	stream *gzip.Writer
	dst    []byte
}

func (e *gzipEncoder) Write(p []byte) (int, error) {
	e.dst = append(e.dst, p...)
	return len(p), nil
}

type gzipDecoder struct {
	stream gzip.Reader
	src    bytes.Reader
}

var (
	gzipEncoders = sync.Pool{New: func() any { return &gzipEncoder{stream: gzip.NewWriter(nil)} }}
	gzipDecoders = sync.Pool{New: func() any { return new(gzipDecoder) }}
)

// AppendGzip appends src as one gzip member.
func AppendGzip(dst, src []byte) ([]byte, error) {
	e := gzipEncoders.Get().(*gzipEncoder)
	e.dst = dst
	e.stream.Reset(e)
	_, err := e.stream.Write(src)
	err = errors.Join(err, e.stream.Close())
	dst, e.dst = e.dst, nil
	gzipEncoders.Put(e)
	return dst, err
}

// DecodeGzip decodes one or more gzip members.
func DecodeGzip(buf, src []byte, limit int) ([]byte, error) {
	out := newOutput(buf, limit)
	out.reserveGuess(src)
	d := gzipDecoders.Get().(*gzipDecoder)
	d.src.Reset(src)
	err := d.decode(&out)
	d.src.Reset(nil)
	gzipDecoders.Put(d)
	return out.finish(err)
}

func (d *gzipDecoder) decode(out *output) error {
	if err := d.stream.Reset(&d.src); errors.Is(err, io.EOF) {
		return errTruncated
	} else if err != nil {
		return err
	}
	for {
		out.reserve(1)
		n, err := d.stream.Read(out.room())
		if err := out.advance(n); err != nil {
			return err
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
