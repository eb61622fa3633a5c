package log

import (
	"context"
	"iter"
	"math"
	"runtime"
	"sync"
	"weak"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
)

// Records yields the records from an offset, [Earliest] or [Latest], up to where
// the isolation level's bound was when the loop began. They are copies, safe to
// keep, and the loop's body may do anything with the log. An error ends the
// sequence, and an offset outside the log is [ErrOffsetOutOfRange]. A read from a
// store is bounded by [Tier.Timeout].
//
// Records read together share their memory, up to 64 KiB or one batch, so clone
// the few that are to be kept for long. Reads of over 16 MiB share 8 MiB of heap while they
// last, which spares a small program most of its garbage collections.
func (l *Log) Records(from int64, isolation Isolation) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		c := copier{log: l, ctx: context.Background(), Reader: view.Reader{Isolation: view.Isolation(isolation), Next: from, Until: -1}}
		err := l.begin(c.ctx, isolation)
		if err == nil {
			_, err = c.drain(yield)
		}
		if err != nil {
			yield(record.Record{}, err)
		}
	}
}

// Follow is [Log.Records] that waits for more at the bound. It ends with the
// error of ctx, or [ErrClosed].
func (l *Log) Follow(ctx context.Context, from int64, isolation Isolation) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		changed := make(chan struct{}, 1)
		defer l.Notify(changed)()
		c := copier{log: l, ctx: ctx, Reader: view.Reader{Isolation: view.Isolation(isolation), Next: from, Until: math.MaxInt64}}
		// From here on, whatever brings a read-only log up to date also sends on changed.
		if err := l.begin(ctx, isolation); err != nil {
			yield(record.Record{}, err)
			return
		}
		for {
			stopped, err := c.drain(yield)
			if err != nil {
				yield(record.Record{}, err)
			}
			if stopped || err != nil {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// Scan shows visit each record that [Log.Records] would yield, until it returns
// false, without copying or allocating. The view and its bytes lie in the log's
// mapping: they are read-only, last only until visit returns, and must not be
// handed to another goroutine. Visit may do anything with the log.
func (l *Log) Scan(ctx context.Context, from int64, isolation Isolation, visit func(*record.View) bool) error {
	r := view.Reader{Isolation: view.Isolation(isolation), Next: from, Until: -1}
	if err := l.begin(ctx, isolation); err != nil {
		return err
	}
	d := l.borrowDecoder()
	defer appender.Decoders.Put(d)
	var (
		stopped   bool
		decodeErr error
		offset    int64
	)
	visitBatch := func(b record.Batch) bool {
		offset = b.BaseOffset()
		decodeErr = d.Reset(b)
		if decodeErr != nil {
			return false
		}
		for v := d.Next(); v != nil; v = d.Next() {
			if v.Offset >= r.Floor && !visit(v) {
				stopped = true
				return false
			}
		}
		decodeErr = d.Err()
		return decodeErr == nil
	}
	for {
		more, err := l.step(ctx, &r, visitBatch)
		if decodeErr != nil {
			return l.view.Current().Undecodable(ctx, offset, decodeErr)
		}
		if !more || stopped || err != nil {
			return err
		}
	}
}

// maxChunk is how much a copier reads ahead.
const maxChunk = 64 << 10

// A copier reads batches into memory of their own, a chunk at a time, and
// yields their records once it has let go of the segment.
type copier struct {
	view.Reader
	log     *Log
	ctx     context.Context
	decoder record.Decoder
}

// drain yields the records up to the bound.
func (c *copier) drain(yield func(record.Record, error) bool) (stopped bool, err error) {
	c.decoder.Retain, c.decoder.MaxDecompressedBytes = true, c.log.options().readLimit()
	// The first chunk is one batch, which is all that a look-up or a tail needs.
	var pace pacer
	defer runtime.KeepAlive(&pace)
	for size, more := 0, true; more && err == nil; {
		var chunk []byte
		more, err = c.log.step(c.ctx, &c.Reader, func(b record.Batch) bool {
			if chunk == nil {
				chunk = make([]byte, 0, max(size, len(b)))
			}
			chunk = append(chunk, b...)
			return cap(chunk)-len(chunk) >= len(b)
		})
		size = min(2*len(chunk), maxChunk)
		pace.copied(len(chunk))
		switch outcome, deliverErr := c.deliver(chunk, yield); {
		case deliverErr != nil:
			return false, deliverErr
		case outcome == refused:
			return true, nil
		case outcome == outdated:
			more, err = true, nil
		}
	}
	return false, err
}

// A pacer keeps a long read from starting a garbage collection every few megabytes, as it
// would in a program with a small heap, where those take a third of its time. It holds
// memory that is never touched, which the collector counts as live until the read ends.
type pacer struct {
	bytes   int
	ballast *ballast
}

type ballast [8 << 20]byte

// sharedBallast serves all the long reads that are under way.
var sharedBallast struct {
	sync.Mutex
	weak.Pointer[ballast]
}

func (p *pacer) copied(bytes int) {
	p.bytes += bytes
	if p.ballast != nil || p.bytes < 2*len(p.ballast) {
		return
	}
	sharedBallast.Lock()
	defer sharedBallast.Unlock()
	if p.ballast = sharedBallast.Value(); p.ballast == nil {
		p.ballast = new(ballast)
		sharedBallast.Pointer = weak.Make(p.ballast)
	}
}

type delivery int

const (
	delivered delivery = iota
	refused            // by the caller, who has left the loop
	outdated           // by a truncation, so the rest is to be read again
)

func (c *copier) deliver(chunk []byte, yield func(record.Record, error) bool) (delivery, error) {
	d, unseen := &c.decoder, c.Floor
	for b := range view.Batches(chunk) {
		if err := d.Reset(b); err != nil {
			return delivered, c.log.view.Current().Undecodable(c.ctx, b.BaseOffset(), err)
		}
		for v := d.Next(); v != nil; v = d.Next() {
			if v.Offset < unseen {
				continue
			}
			if !c.Truncation.IsLast() {
				c.Next = unseen
				return outdated, nil
			}
			if !yield(v.Record(), nil) {
				return refused, nil
			}
			unseen = v.Offset + 1
			c.Floor = unseen
		}
		if err := d.Err(); err != nil {
			return delivered, c.log.view.Current().Undecodable(c.ctx, b.BaseOffset(), err)
		}
	}
	if len(chunk) == 0 || c.Truncation.IsLast() {
		c.Floor = max(c.Floor, c.Next)
	}
	return delivered, nil
}
