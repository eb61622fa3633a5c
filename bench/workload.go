package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// A workload is what clients do to a broker.
type workload struct {
	id, title           string
	partitions, clients int
	consumes            bool
	// judgedBy is the measure that has the target.
	judgedBy string
	// run works until stop is raised and all has been acknowledged, and returns some latencies.
	run func(t *traffic, stop *atomic.Bool) ([]time.Duration, error)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func streaming(partitions int) workload {
	return workload{
		id: fmt.Sprint("stream-", partitions), title: "A stream to " + counted(partitions, "partition"),
		partitions: partitions, clients: 1, run: (*traffic).stream,
	}
}

func requesting(clients int) workload {
	return workload{
		id: fmt.Sprint("single-", clients), title: "Single requests from " + counted(clients, "client"),
		partitions: 1, clients: clients, run: (*traffic).request,
	}
}

func delivering(id string, partitions int) workload {
	return workload{
		id: id, title: "Producer to consumer on " + counted(partitions, "partition"),
		partitions: partitions, clients: 1, consumes: true, judgedBy: "p50", run: (*traffic).deliver,
	}
}

// stream gives each partition a run of records in turn, as fast as the client takes them. It times
// the first of each run.
func (t *traffic) stream(stop *atomic.Bool) (latencies []time.Duration, _ error) {
	const run = 128
	// The client calls one promise at a time, and Flush waits for them.
	var failed error
	check := func(_ *kgo.Record, err error) {
		if err != nil {
			failed = err
			stop.Store(true)
		}
	}
	values := slices.Repeat(t.value, run)
	for i := 0; i == 0 || !stop.Load(); i++ {
		w := t.writers[i%len(t.writers)]
		records, space := make([]kgo.Record, run), slices.Clone(values)
		started := time.Now()
		promise := func(r *kgo.Record, err error) {
			latencies = append(latencies, time.Since(started))
			check(r, err)
		}
		for j := range records {
			w.fill(&records[j], space[j*valueBytes:][:valueBytes])
			w.client.Produce(context.Background(), &records[j], promise) // The delivery timeout bounds it.
			promise = check
		}
	}
	if err := t.producers[0].Flush(t.ctx); err != nil {
		return nil, err
	}
	return latencies, failed
}

// request has each client write one record at a time.
func (t *traffic) request(stop *atomic.Bool) ([]time.Duration, error) {
	latencies := make([][]time.Duration, len(t.writers))
	var group errgroup.Group
	for i, w := range t.writers {
		group.Go(func() error {
			for latencies[i] == nil || !stop.Load() {
				started := time.Now()
				if err := w.client.ProduceSync(t.ctx, t.next(w)).FirstErr(); err != nil {
					return err
				}
				latencies[i] = append(latencies[i], time.Since(started))
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.Concat(latencies...), err
}

// deliver writes one record at a time, to each partition in turn, and times it until the consumer
// has it.
func (t *traffic) deliver(stop *atomic.Bool) (latencies []time.Duration, _ error) {
	acknowledged := make(chan error, 1)
	promise := func(_ *kgo.Record, err error) { acknowledged <- err }
	for i := 0; i == 0 || !stop.Load(); i++ {
		w := t.writers[i%len(t.writers)]
		started := time.Now()
		w.client.Produce(t.ctx, t.next(w), promise)
		if err := t.consumer.catchUp(t.ctx); err != nil {
			return nil, err
		}
		latencies = append(latencies, time.Since(started))
		if err := <-acknowledged; err != nil {
			return nil, err
		}
	}
	return latencies, nil
}
