package fetch

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/log"
)

// An exchange is one request on its way to its response.
type exchange struct {
	sessions *Sessions
	session  *session
	req      *kmsg.FetchRequest
	reserve  Reserve
	// kept says that the session outlives the request.
	kept     bool
	reserved bool
}

// run reads what is due. If that is too little it waits, holding no batches, and reads once more.
func (x *exchange) run(ctx context.Context) *wire.FetchResponse {
	wait := min(time.Duration(x.req.MaxWaitMillis)*time.Millisecond, x.sessions.limits.Wait)
	looks, ready := x.readDue(ctx)
	if !ready && wait > 0 && len(x.session.entries) > 0 {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		x.wait(waiting, looks)
		looks, _ = x.readDue(ctx)
	}
	resp := x.respond(looks)
	if x.kept {
		x.settle(looks)
	}
	return resp
}

func (x *exchange) maxBytes() int64 { return min(int64(x.req.MaxBytes), x.sessions.limits.Bytes) }

// find begins a look.
func (x *exchange) find(e *entry) look {
	leader, err := x.sessions.find(e.topic.Topic, e.partition, e.leaderEpoch)
	return look{entry: e, leader: leader, err: err}
}

// readDue also reports whether the response is worth sending before the time is up.
func (x *exchange) readDue(ctx context.Context) (looks []look, ready bool) {
	due := x.session.dueInTurn()
	if !isIncremental(x.req) {
		looks = make([]look, 0, len(due))
	}
	room, taken := x.maxBytes(), int64(0)
	parts, full := 0, false
	for i, e := range due {
		if full && e.starved {
			continue // there is no news of it, and no room
		}
		l := x.find(e)
		if !x.reserved && l.isRemote(ctx) {
			x.reserved = true
			if x.reserve(ctx, min(x.remoteBytes(ctx, due[i:]), max(room, 1))) != nil {
				l.err = context.Canceled
				room = 0
			}
		}
		l.read(ctx, log.FetchRequest{
			Offset:    e.offset,
			Isolation: x.session.isolation,
			MaxBytes:  max(min(int64(e.maxBytes), room), 1),
			Strict:    taken > 0, // only the response's first batch may exceed a limit
		})
		full = full || l.cutShort && l.size == 0 && room < int64(e.maxBytes)
		taken += l.size
		room -= l.size
		if l.size > 0 {
			parts++
		}
		if parts == x.sessions.limits.Parts {
			room = 0
		}
		ready = ready || l.urgent()
		looks = append(looks, l)
	}
	// What was reserved must not be held through a wait, since Produce requests need it too.
	return looks, ready || x.reserved || taken >= int64(x.req.MinBytes)
}

// remoteBytes returns how much some entries may read from object stores.
func (x *exchange) remoteBytes(ctx context.Context, entries []*entry) (bytes int64) {
	for _, e := range entries {
		if l := x.find(e); l.isRemote(ctx) {
			bytes += max(int64(e.maxBytes), 1)
		}
	}
	return bytes
}

// wait returns when the response is worth sending, or ctx is done. It closes the looks, and
// from there on reads only the partitions that change, and only their new batches.
func (x *exchange) wait(ctx context.Context, looks []look) {
	type progress struct{ next, bytes int64 }
	gathered, total := map[*entry]progress{}, int64(0)
	gather := func(l *look) {
		l.close()
		if l.size > 0 {
			gathered[l.entry] = progress{l.fetched.NextOffset, gathered[l.entry].bytes + l.size}
			total += l.size
		}
	}
	for i := range looks {
		gather(&looks[i])
		x.arm(&looks[i])
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-x.session.wake:
		}
		for _, e := range x.session.takeFired() {
			so := gathered[e]
			l := x.find(e)
			l.read(ctx, log.FetchRequest{
				Offset:    max(e.offset, so.next),
				Isolation: x.session.isolation,
				MaxBytes:  max(min(int64(e.maxBytes)-so.bytes, x.maxBytes()-total), 1),
				Strict:    true,
			})
			gather(&l)
			if l.urgent() || total >= int64(x.req.MinBytes) || l.offsets.LogStart > e.offset {
				return
			}
			x.arm(&l)
		}
	}
}

// arm has an entry fire as soon as its partition is no longer what a look found, which may
// be at once.
func (x *exchange) arm(l *look) {
	x.session.watches.arm(l.entry, l.leader)
	if !l.isCurrent(x.find(l.entry)) {
		x.session.fire(l.entry)
	}
}

// settle notes what the client is being told, and which entries the next fetch must read.
func (x *exchange) settle(looks []look) {
	for i := range looks {
		l := &looks[i]
		e := l.entry
		e.highWatermark, e.logStart = l.offsets.HighWatermark, l.offsets.LogStart
		e.starved = false
		switch {
		case l.failed():
			// It stays due, since nothing would say when the trouble has passed.
			e.highWatermark = -1
			x.session.watches.leave(e)
		case l.size > 0:
			// It stays due, since a client that does not move on gets the same records again.
			if isIncremental(x.req) {
				e.turn = x.session.nextTurn()
			}
		default:
			e.due, e.starved = l.cutShort, l.cutShort
			x.arm(l)
		}
	}
	x.session.dropSettled()
}
