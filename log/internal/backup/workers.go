package backup

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/strake/strake/internal/vfs"
)

const maxWorkers = 16

// workersFor returns how many logs to work on at once, so that their syncs overlap.
func workersFor(logs int) int {
	const logsEach = 32
	return withinLimits(logs/logsEach + 1)
}

func withinLimits(workers int) int {
	const descriptorsEach = 64
	descriptors, _ := vfs.ProcessLimits()
	return max(min(workers, maxWorkers, int(min(descriptors/descriptorsEach, maxWorkers))), 1)
}

// pinBudget returns how many of the source's segments a run may hold open.
func pinBudget() int {
	const most = 4096
	descriptors, _ := vfs.ProcessLimits()
	return int(max(min(descriptors/4, most), 1))
}

// inParallel begins the tasks in order, and no more once one has failed.
func inParallel(tasks, workers int, do func(task int) error) error {
	var next atomic.Int64
	errs := make([]error, workers)
	work := func(worker int) {
		for task := int(next.Add(1)) - 1; task < tasks; task = int(next.Add(1)) - 1 {
			if errs[worker] = do(task); errs[worker] != nil {
				next.Store(int64(tasks))
				return
			}
		}
	}
	var others sync.WaitGroup
	for worker := 1; worker < workers; worker++ {
		others.Go(func() { work(worker) })
	}
	work(0)
	others.Wait()
	return cmp.Or(errs...)
}
