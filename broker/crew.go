package broker

import "golang.org/x/sync/errgroup"

// A crew overlaps the syncs that opening, closing or removing many logs takes. It
// serves one goroutine. The zero crew does each job at once, on that goroutine.
type crew struct{ workers *errgroup.Group }

// newCrew returns a crew for a job on each of so many logs. Logs that are alone are few,
// and are taken one by one.
func (c *Catalog) newCrew(logs int) crew {
	const logsEach, maxWorkers = 32, 16
	if c.home.volume == nil || logs < logsEach {
		return crew{}
	}
	workers := new(errgroup.Group)
	workers.SetLimit(min(logs/logsEach+1, maxWorkers))
	return crew{workers}
}

// do starts a job, as soon as a worker is free.
func (c crew) do(job func()) {
	if c.workers == nil {
		job()
		return
	}
	c.workers.Go(func() error {
		job()
		return nil
	})
}

// wait returns once every job has ended.
func (c crew) wait() {
	if c.workers != nil {
		_ = c.workers.Wait() // Jobs return no error.
	}
}
