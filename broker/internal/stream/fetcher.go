package stream

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log/replica"
)

const (
	// retryDelay is the pause after an error of a log, and redialDelay that after one of a connection.
	retryDelay  = 250 * time.Millisecond
	redialDelay = 50 * time.Millisecond
	readBuffer  = 256 << 10
	// maxRoundBytes is how much a follower takes in before it waits for its disk.
	maxRoundBytes = 8 << 20
)

// A fetcher follows one leader, over one connection after another.
type fetcher struct {
	hub    *Hub
	leader int32
	// due has the replicas that must fetch though they have had no answer.
	due *queue
}

func (f *fetcher) touch(key Key) { f.due.add(key) }

func (f *fetcher) run() {
	ctx := f.hub.ctx
	for delay := redialDelay; ctx.Err() == nil; delay = min(2*delay, pulse) {
		if len(f.hub.allLedBy(f.leader)) == 0 {
			f.due.take(nil)
			delay = redialDelay
			select {
			case <-f.due.ready:
			case <-ctx.Done():
			}
			continue
		}
		if conn, err := f.hub.Dial(ctx, f.leader); err == nil {
			f.follow(ctx, conn)
			delay = redialDelay
		}
		_ = pause.For(ctx, delay)
	}
}

// follow returns when the connection has failed.
func (f *fetcher) follow(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { conn.Close() })
	s := &session{fetcher: f, conn: conn}
	f.due.add(f.hub.allLedBy(f.leader)...)
	var asking sync.WaitGroup
	asking.Go(func() {
		defer cancel()
		s.askWhenDue(ctx)
	})
	s.takeAnswers()
	cancel()
	asking.Wait()
}

// A session is a fetcher's connection.
type session struct {
	*fetcher
	conn net.Conn
	// asking is held from the making of fetches until they are sent, so that none overtakes a later
	// one for the same replica.
	asking sync.Mutex
	out    []byte
}

func (s *session) askWhenDue(ctx context.Context) {
	var keys []Key
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.due.ready:
		}
		keys = s.due.take(keys)
		if s.ask(keys) != nil {
			return
		}
	}
}

// ask sends a fetch for each replica, once that has stored what it was given.
func (s *session) ask(keys []Key) error {
	s.asking.Lock()
	defer s.asking.Unlock()
	s.out = s.out[:0]
	for _, key := range keys {
		s.out = appendFetch(s.out, key, s.nextFetch(key))
	}
	_, err := patientWriter{s.conn}.Write(s.out)
	return err
}

func (s *session) nextFetch(key Key) replica.Fetch {
	if r, follows := s.hub.ledBy(key, s.leader); follows {
		fetch, err := r.Partition.NextFetch()
		if err == nil && fetch.Leader == s.leader {
			return fetch
		}
		s.retryAfter(r, err)
	}
	return replica.Fetch{Epoch: noEpoch}
}

func (s *session) retryAfter(r Replica, err error) {
	if err != nil && !errors.Is(err, replica.ErrNotFollower) {
		s.hub.Trouble(r.Key, r.Log, err)
		s.due.addLater(r.Key, retryDelay)
	}
}

// takeAnswers works in rounds. Each hands the logs all that has arrived before it waits for any of
// them, so that they share a sync.
func (s *session) takeAnswers() {
	in := bufio.NewReaderSize(s.conn, readBuffer)
	var keys []Key
	for roundBytes := 0; ; {
		if s.conn.SetReadDeadline(time.Now().Add(patience)) != nil {
			return
		}
		key, a, err := readAnswer(in, s.hub.Self, s.leader)
		if err != nil {
			return
		}
		if r, follows := s.hub.ledBy(key, s.leader); follows && a.Fetch.Epoch != noEpoch {
			if err := r.Partition.Receive(a); err != nil {
				s.retryAfter(r, err)
			} else {
				keys = append(keys, key)
			}
		}
		roundBytes += len(a.Batches)
		if len(keys) == 0 || in.Buffered() > 0 && roundBytes < maxRoundBytes {
			continue
		}
		if s.ask(keys) != nil {
			return
		}
		keys, roundBytes = keys[:0], 0
	}
}
