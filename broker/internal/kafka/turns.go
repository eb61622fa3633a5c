package kafka

import "runtime"

// turns limits how many goroutines do a kind of work at once, to one for each
// processor.
type turns chan struct{}

func newTurns() turns { return make(turns, runtime.GOMAXPROCS(0)) }

func (t turns) take() (release func()) {
	t <- struct{}{}
	return func() { <-t }
}
