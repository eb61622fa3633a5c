// Package budget limits the memory that the requests and responses of all a
// server's connections hold together.
//
// The budget is divided into shares, so that one kind of request cannot keep the
// others waiting. It cannot deadlock: a request takes all that it needs of a share
// at once, and its holder never waits for another request. Only a fetch takes from
// a second share, Large, whose holders take from no other.
package budget

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// Free is what a connection may hold without asking. It covers heartbeats and
	// most other requests that carry no records, which therefore never wait.
	Free = 32 << 10
	// largeBytes is above the requests that clients send at their defaults.
	largeBytes = 2 << 20
)

// A Budget is safe for concurrent use.
type Budget struct {
	// Responses is for those that are waiting to be read.
	Responses *Share
	// Large is for large requests, and for records from an object store.
	Large *Share
	// Small is for the other requests.
	Small *Share
	// Fetches is for fetch requests. They wait for records, so they must not hold room
	// that Produce requests need.
	Fetches *Share
	// HTTP is for bodies, whose handlers may be clients of Kafka's port.
	HTTP *Share
}

// New divides a number of bytes into shares.
func New(bytes int64) *Budget {
	return &Budget{
		Responses: newShare(bytes / 8),
		Large:     newShare(bytes / 2),
		Small:     newShare(bytes / 8),
		Fetches:   newShare(bytes / 8),
		HTTP:      newShare(bytes / 8),
	}
}

// BySize returns the share for a request that is no fetch.
func (b *Budget) BySize(bytes int64) *Share {
	if bytes > largeBytes {
		return b.Large
	}
	return b.Small
}

// A Share serves those who wait in the order of their arrival. What is larger than
// the whole share takes all of it.
type Share struct {
	size int64
	room *semaphore.Weighted
}

func newShare(size int64) *Share {
	size = max(size, 1)
	return &Share{size: size, room: semaphore.NewWeighted(size)}
}

// Take waits for room. Release is never nil, and may be called again.
func (s *Share) Take(ctx context.Context, bytes int64) (release func(), err error) {
	if bytes <= Free {
		return func() {}, nil
	}
	bytes = min(bytes, s.size)
	if err := s.room.Acquire(ctx, bytes); err != nil {
		return func() {}, err
	}
	return s.releaser(bytes), nil
}

// TryTake is Take without the wait. It is for memory that is allocated already, so
// that waiting would not reduce what is in use.
func (s *Share) TryTake(bytes int64) (release func(), ok bool) {
	if bytes <= Free {
		return func() {}, true
	}
	bytes = min(bytes, s.size)
	if !s.room.TryAcquire(bytes) {
		return func() {}, false
	}
	return s.releaser(bytes), true
}

func (s *Share) releaser(bytes int64) func() {
	return sync.OnceFunc(func() { s.room.Release(bytes) })
}
