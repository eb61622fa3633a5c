package host

import (
	"context"
	"sync"
)

// A signal wakes one goroutine. Raising it again before that has woken adds nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A mark is the index of an image that some work has reached. It is safe for concurrent use.
type mark struct {
	mu    sync.Mutex
	index uint64
	moved chan struct{} // nil unless someone waits
}

func (m *mark) get() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.index
}

func (m *mark) set(index uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.index = index
	if m.moved != nil {
		close(m.moved)
		m.moved = nil
	}
}

func (m *mark) await(ctx context.Context, index uint64) error {
	for {
		m.mu.Lock()
		if m.moved == nil {
			m.moved = make(chan struct{})
		}
		reached, moved := m.index >= index, m.moved
		m.mu.Unlock()
		if reached {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
