package commit

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestWhatArrivesDuringACommitIsTheNextGroup(t *testing.T) {
	defer goleak.VerifyNone(t)
	var groups [][]int
	var queue *Queue[int]
	var late []Ticket
	queue = NewQueue(func(group []int) {
		if groups = append(groups, slices.Clone(group)); len(groups) == 1 {
			late = []Ticket{queue.Submit(2), queue.Submit(3), queue.Submit(4)}
		}
	})
	queue.Do(1)
	for _, ticket := range late {
		queue.Wait(ticket)
	}
	queue.Do(5)
	require.Equal(t, [][]int{{1}, {2, 3, 4}, {5}}, groups)
	require.False(t, queue.Busy())
}
