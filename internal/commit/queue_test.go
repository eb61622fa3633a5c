package commit

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

type ticket struct {
	n    int
	done chan struct{}
}

func (t ticket) Done() chan struct{} { return t.done }

func newTicket(n int) ticket { return ticket{n, make(chan struct{}, 1)} }

func TestWhatArrivesDuringACommitIsTheNextGroup(t *testing.T) {
	defer goleak.VerifyNone(t)
	var groups [][]int
	var queue *Queue[ticket]
	late := []ticket{newTicket(2), newTicket(3), newTicket(4)}
	queue = NewQueue(func(group []ticket) {
		var numbers []int
		for _, ticket := range group {
			numbers = append(numbers, ticket.n)
		}
		if groups = append(groups, numbers); len(groups) == 1 {
			for _, ticket := range late {
				queue.Submit(ticket)
			}
		}
	})
	queue.Do(newTicket(1))
	for _, ticket := range late {
		<-ticket.done
	}
	queue.Do(newTicket(5))
	require.Equal(t, [][]int{{1}, {2, 3, 4}, {5}}, groups)
}
