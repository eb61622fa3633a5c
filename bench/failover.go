package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/strake/strake/bench/internal/nodes"
	"github.com/strake/strake/bench/internal/report"
)

const (
	failoverMeasure = "failover"
	failedWrites    = "failed writes"
	longestPause    = "longest pause"
	falseFailovers  = "false failovers"
)

// onNewTopic does work with one eager client on a new topic, whose leaders are spread over the
// nodes, and then reads back what was written.
func (l *lab) onNewTopic(s *site, partitions int, work func(*traffic) error) (err error) {
	topic, err := l.createTopic(s, partitions)
	if err != nil {
		return err
	}
	t, err := streaming(partitions).connect(l.ctx, s.Addrs, topic, eagerOptions...)
	if err != nil {
		return err
	}
	defer closing(t, &err)
	if err := work(t); err != nil {
		return err
	}
	return t.readBack()
}

// warmForTrouble runs a new cluster for a while. It does not wait for the compilers, since each
// restart undoes their work.
func (l *lab) warmForTrouble(s *site) error {
	w := requesting(manyClients)
	if s.topics[w.id] != "" {
		return nil
	}
	topic, err := l.createTopic(s, w.partitions)
	if err != nil {
		return err
	}
	s.topics[w.id] = topic
	return l.warm(s, w, topic, l.brokers.warmUp)
}

func (l *lab) failsOver(ofController bool) func(*site) ([]figure, error) {
	return func(s *site) ([]figure, error) {
		if err := l.warmForTrouble(s); err != nil {
			return nil, err
		}
		var killed nodes.Node
		var took time.Duration
		err := l.onNewTopic(s, clusterNodes, func(t *traffic) (err error) {
			killed, took, err = l.killLeader(s, t, ofController)
			return err
		})
		if err != nil {
			return nil, err
		}
		return []figure{seconds("", took)}, s.Revive(l.ctx, killed)
	}
}

// killLeader kills a node, and times a write to each partition that it led until the last is acknowledged.
func (l *lab) killLeader(s *site, t *traffic, ofController bool) (killed nodes.Node, took time.Duration, _ error) {
	victim, err := s.Controller(l.ctx)
	if err != nil {
		return nil, 0, err
	}
	if !ofController {
		victim = victim%clusterNodes + 1
	}
	partitions, err := s.Partitions(l.ctx, t.topic)
	if err != nil {
		return nil, 0, err
	}
	var orphans []*writer
	for _, p := range partitions {
		if p.Leader == victim {
			orphans = append(orphans, t.writers[p.Partition])
		}
	}
	if orphans == nil {
		return nil, 0, fmt.Errorf("node %d leads no partition of a new topic", victim)
	}
	syscall.Sync()
	killed = s.Node(victim)
	err = l.profileNodes(s, func() error {
		started := time.Now()
		killed.Kill()
		_, err := t.writeOnce(orphans)
		took = time.Since(started)
		return err
	})
	return killed, took, err
}

// restarts stops and starts each node in turn, while each partition gets one record after another.
func (l *lab) restarts(s *site) (figures []figure, _ error) {
	const partitions = 12
	if err := l.warmForTrouble(s); err != nil {
		return nil, err
	}
	err := l.onNewTopic(s, partitions, func(t *traffic) error {
		var stop atomic.Bool
		var writing sync.WaitGroup
		pauses := make([]time.Duration, len(t.writers))
		for i, w := range t.writers {
			writing.Go(func() { pauses[i] = t.trickle(w, &stop) })
		}
		started := time.Now()
		err := s.roll(l.ctx)
		stop.Store(true)
		if err != nil {
			return err // Closing the client ends the writers.
		}
		writing.Wait()
		failed := 0
		for _, w := range t.writers {
			failed += len(w.failed)
		}
		figures = []figure{
			count(failedWrites, failed), seconds(longestPause, slices.Max(pauses)),
			count("writes", t.written()), seconds("whole restart", time.Since(started)),
		}
		_, err = t.writeOnce(t.writers) // A reader could not tell whether to wait for a last write that failed.
		return err
	})
	return figures, err
}

func (s *site) roll(ctx context.Context) error {
	for _, n := range s.Nodes {
		if err := n.Stop(); err != nil {
			return err
		}
		if err := s.Revive(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// trickle writes up to 200 records a second, and returns the longest time between two acknowledgements.
func (t *traffic) trickle(w *writer, stop *atomic.Bool) (longest time.Duration) {
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	last := time.Now()
	for !stop.Load() {
		<-ticker.C
		_, err := t.writeOnce([]*writer{w})
		longest = max(longest, time.Since(last))
		if err != nil {
			w.failed = append(w.failed, w.first+w.sent-1)
			continue
		}
		last = time.Now()
	}
	return longest
}

// staysPut counts how often a partition gets a new leader epoch, though no node has failed.
func (l *lab) staysPut(s *site) (figures []figure, _ error) {
	if err := l.warmForTrouble(s); err != nil {
		return nil, err
	}
	err := l.onNewTopic(s, streamPartitions, func(t *traffic) error {
		before, err := s.leaderEpochs(l.ctx, t.topic)
		if err != nil {
			return err
		}
		spinner, err := l.start(task{Spin: &spinJob{Threads: 2 * runtime.NumCPU()}})
		if err != nil {
			return err
		}
		o, err := s.drive(streaming(streamPartitions), t, l.brokers.busy)
		if err := spinner.end(true, err); err != nil {
			return err
		}
		after, err := s.leaderEpochs(l.ctx, t.topic)
		figures = []figure{count(falseFailovers, after-before), o.rate(), seconds("longest write", slices.Max(o.latencies))}
		return err
	})
	return figures, err
}

func (s *site) leaderEpochs(ctx context.Context, topic string) (sum int, _ error) {
	partitions, err := s.Partitions(ctx, topic)
	for _, p := range partitions {
		sum += int(p.LeaderEpoch)
	}
	return sum, err
}

// A spinJob keeps some threads busy until its input ends.
type spinJob struct{ Threads int }

func (j *spinJob) run() error {
	runtime.GOMAXPROCS(j.Threads + 1)
	var turns atomic.Int64
	for range j.Threads {
		go func() {
			for {
				turns.Add(1)
			}
		}()
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// holds returns a subject that times a failover in a new cluster with so many partitions, each of
// which has a record. If it idles, it first finds what the busiest node uses with nothing to do.
func (l *lab) holds(partitions int, idles bool) subject {
	return subject{counted(partitions, "partition"), func(dir string) (figures []figure, err error) {
		s, err := l.startSite(dir, contender{name: strake, nodes: clusterNodes, sync: "always"})
		if err != nil {
			return nil, err
		}
		defer closing(s, &err)
		started := time.Now()
		err = l.onNewTopic(s, partitions, func(t *traffic) error {
			figures = append(figures, seconds("creation and a write to each", time.Since(started)))
			if idles {
				s.row = "cluster-partitions-idle"
				share, err := l.idleShare(s)
				if err != nil {
					return err
				}
				figures = append(figures, figure{idleTimeMeasure, report.Seconds, share})
			}
			s.row = fmt.Sprint("cluster-partitions-", partitions)
			_, took, err := l.killLeader(s, t, false)
			figures = append(figures, seconds(failoverMeasure, took))
			return err
		})
		if err != nil {
			return nil, s.Explain(err)
		}
		return figures, nil
	}}
}

// idleShare returns the most seconds of processor time that a node uses in an idle second.
func (l *lab) idleShare(s *site) (share float64, _ error) {
	if err := sleep(l.ctx, l.brokers.rest); err != nil {
		return 0, err
	}
	read := func() (used []time.Duration, failed error) {
		for _, n := range s.Nodes {
			d, err := nodes.ProcessorTime(n)
			used, failed = append(used, d), errors.Join(failed, err)
		}
		return used, failed
	}
	err := l.profileNodes(s, func() error {
		started := time.Now()
		before, firstErr := read()
		sleepErr := sleep(l.ctx, l.brokers.idle)
		after, err := read()
		for i := range after {
			share = max(share, (after[i]-before[i]).Seconds()/time.Since(started).Seconds())
		}
		return errors.Join(firstErr, sleepErr, err)
	})
	return share, err
}
