package stream

import (
	"sync"
	"time"
)

// A queue has the keys that one goroutine must look at, each once and in the order in which they
// came. It is safe for concurrent use, and its lock is taken under those of logs.
type queue struct {
	// ready has a value after a key has been added.
	ready chan struct{}

	mu     sync.Mutex
	keys   []Key
	queued map[Key]bool
	// later has those that a timer is going to add.
	later map[Key]bool
}

func newQueue() *queue {
	return &queue{ready: make(chan struct{}, 1), queued: map[Key]bool{}, later: map[Key]bool{}}
}

func (q *queue) add(keys ...Key) {
	q.mu.Lock()
	for _, key := range keys {
		q.addLocked(key)
	}
	q.mu.Unlock()
	q.signal()
}

func (q *queue) addLocked(key Key) {
	if !q.queued[key] {
		q.queued[key] = true
		q.keys = append(q.keys, key)
	}
}

func (q *queue) signal() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// addLater adds a key within a delay, with one timer for all that are waiting.
func (q *queue) addLater(key Key, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.later) == 0 {
		time.AfterFunc(delay, q.addDelayed)
	}
	q.later[key] = true
}

func (q *queue) addDelayed() {
	q.mu.Lock()
	for key := range q.later {
		q.addLocked(key)
	}
	clear(q.later)
	q.mu.Unlock()
	q.signal()
}

// take returns the keys, and takes over the slice that it returned last.
func (q *queue) take(spare []Key) []Key {
	q.mu.Lock()
	defer q.mu.Unlock()
	keys := q.keys
	q.keys = spare[:0]
	for _, key := range keys {
		delete(q.queued, key)
	}
	return keys
}
