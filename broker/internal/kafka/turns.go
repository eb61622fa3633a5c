package kafka

import "runtime"

// turns admits one goroutine for each processor.
type turns chan struct{}

func newTurns() turns { return make(turns, runtime.GOMAXPROCS(0)) }

func (t turns) take() (release func()) {
	t <- struct{}{}
	return func() { <-t }
}
