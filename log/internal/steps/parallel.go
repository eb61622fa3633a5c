package steps

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// InParallel begins the tasks in order, and no more once one has failed.
func InParallel(tasks, workers int, do func(task int) error) error {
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
