package stream

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

const (
	// maxAnswerBytes is how much of one log goes out before the others get their turn.
	maxAnswerBytes = 1 << 20
	// watermarkDelay is how long a new high watermark waits for batches to travel with.
	watermarkDelay = 100 * time.Millisecond
	writeBuffer    = 64 << 10
)

// A feed is a leader's end of one follower's connection. One goroutine reads the fetches, and
// another answers them.
type feed struct {
	hub      *Hub
	follower int32
	conn     net.Conn
	due      *queue

	mu sync.Mutex
	// waiting has the fetches that have not been answered. One that cannot be served stays, since
	// this node may be about to learn that it leads.
	waiting map[Key]*replica.Fetch

	// The rest belongs to the goroutine that answers.
	out     *bufio.Writer
	watched map[Key]watch
}

// A watch has a log's changes make its key due.
type watch struct {
	log  *log.Log
	stop func()
	// told is when the follower was last sent the high watermark.
	told time.Time
}

// Feed serves a follower's connection until that ends, or the follower makes another.
func (h *Hub) Feed(conn net.Conn, follower int32) {
	f := &feed{
		hub: h, follower: follower, conn: conn, due: newQueue(), waiting: map[Key]*replica.Fetch{},
		out: bufio.NewWriterSize(patientWriter{conn}, writeBuffer), watched: map[Key]watch{},
	}
	h.mu.Lock()
	old := h.feeds[follower]
	h.feeds[follower] = f
	h.mu.Unlock()
	if old != nil {
		old.conn.Close()
	}
	ctx, cancel := context.WithCancel(h.ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		defer cancel()
		f.readFetches()
	})
	f.answerFetches(ctx)
	conn.Close()
	reading.Wait()
	for _, w := range f.watched {
		w.stop()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.feeds[follower] == f {
		delete(h.feeds, follower)
	}
}

func (f *feed) touch(key Key) { f.due.add(key) }

func (f *feed) readFetches() {
	in := bufio.NewReaderSize(f.conn, writeBuffer)
	var keys []Key
	for {
		frame, err := readFrame(in, fetchBytes)
		if err != nil {
			return
		}
		key, fetch := parseFetch(&frame, f.follower, f.hub.Self)
		f.mu.Lock()
		if fetch.Epoch == noEpoch {
			delete(f.waiting, key)
		} else {
			f.waiting[key] = &fetch
		}
		f.mu.Unlock()
		keys = append(keys, key)
		if in.Buffered() < fetchBytes {
			f.due.add(keys...)
			keys = keys[:0]
		}
	}
}

// answerFetches leaves errors to the writer, which keeps the first and returns it from Flush.
func (f *feed) answerFetches(ctx context.Context) {
	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	var keys []Key
	for f.out.Flush() == nil {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			f.send(Key{}, replica.Answer{Fetch: replica.Fetch{Epoch: noEpoch}})
		case <-f.due.ready:
			keys = f.due.take(keys)
			now := time.Now()
			for _, key := range keys {
				f.answer(ctx, key, now)
			}
		}
	}
}

func (f *feed) answer(ctx context.Context, key Key, now time.Time) {
	r, leads := f.hub.ledBy(key, f.hub.Self)
	w := f.watched[key]
	if w.log != nil && (!leads || w.log != r.Log) {
		w.stop()
		delete(f.watched, key)
		w = watch{}
	}
	f.mu.Lock()
	fetch := f.waiting[key]
	f.mu.Unlock()
	if fetch == nil || !leads {
		return
	}
	// The high watermark would wait for a follower that is level, though this one cannot join the
	// in-sync set, and may be about to stop.
	if !f.hub.IsUp(f.follower) {
		f.due.addLater(key, retryDelay)
		return
	}
	if w.log == nil {
		w = watch{log: r.Log, stop: r.Log.Watch(func() { f.due.add(key) })}
		f.watched[key] = w
	}
	a, err := r.Partition.Serve(ctx, *fetch, maxAnswerBytes)
	switch {
	case errors.Is(err, log.ErrNotLeader) || ctx.Err() != nil:
	case err != nil:
		f.hub.Trouble(key, r.Log, err)
		f.due.addLater(key, retryDelay)
	case !a.IsUrgent() && a.HighWatermark <= fetch.HighWatermark:
	case !a.IsUrgent() && now.Sub(w.told) < watermarkDelay:
		f.due.addLater(key, watermarkDelay)
	default:
		f.settle(key, fetch)
		f.send(key, a)
		w.told = now
		f.watched[key] = w
	}
}

// settle forgets a fetch, unless the follower has replaced it meanwhile.
func (f *feed) settle(key Key, fetch *replica.Fetch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waiting[key] == fetch {
		delete(f.waiting, key)
	}
}

func (f *feed) send(key Key, a replica.Answer) {
	_, _ = f.out.Write(appendAnswer(f.out.AvailableBuffer(), key, a))
	_, _ = f.out.Write(a.Batches)
}

// A patientWriter gives each write its own deadline.
type patientWriter struct{ conn net.Conn }

func (w patientWriter) Write(p []byte) (int, error) {
	if err := w.conn.SetWriteDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	return w.conn.Write(p)
}
