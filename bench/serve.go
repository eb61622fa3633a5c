package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/strake/strake/bench/internal/nodes"
)

const (
	brokerTimeMeasure   = "broker's processor time a record"
	compilerTimeMeasure = "of that, compiling"
	clientTimeMeasure   = "client's processor time a record"

	// A JVM is warm once its compilers take less than a twentieth of a second in a second of work.
	warmUpStep, warmShare = time.Second, 20
	// A trial gets a note if they take more than a fifth of its processor time.
	coldShare = 5
	// A new JVM may take so many times as long, since most code is common to all workloads.
	newJVMWarmUps = 3
)

// spending is the processor time of all of a site's nodes, and of this process.
type spending struct{ brokers, compilers, client time.Duration }

func (s *site) spent() (u spending, _ error) {
	for _, n := range s.Nodes {
		compilers, compilerErr := nodes.CompilerTime(n)
		all, err := nodes.ProcessorTime(n)
		if err := errors.Join(compilerErr, err); err != nil {
			return u, fmt.Errorf("reading a node's processor time: %w", err)
		}
		u.brokers += all
		u.compilers += compilers
	}
	u.client = processorTime()
	return u, nil
}

// An outcome is what a workload achieved, and what it cost.
type outcome struct {
	timing
	spending
	latencies []time.Duration
}

// serves returns the trial of a workload, which reads back all that it wrote.
func (l *lab) serves(w workload) func(*site) ([]figure, error) {
	return func(s *site) (_ []figure, err error) {
		topic, err := l.warmTopic(s, w)
		if err != nil {
			return nil, err
		}
		t, err := w.connect(l.ctx, s.Addrs, topic)
		if err != nil {
			return nil, err
		}
		defer closing(t, &err)
		syscall.Sync() // Or this contender's syncs would wait behind what another has left unsynced.
		var o outcome
		err = l.profileNodes(s, func() (err error) {
			o, err = s.drive(w, t, l.brokers.trial)
			return err
		})
		if err != nil {
			return nil, err
		}
		each := func(measure string, used time.Duration) figure {
			return timing{elapsed: used, count: o.count}.each(measure)
		}
		at := quantiles(o.latencies)
		figures := []figure{o.rate(), seconds("p50", at(0.5)), seconds("p99", at(0.99)), each(brokerTimeMeasure, o.brokers)}
		if s.name == kafkaName {
			figures = append(figures, each(compilerTimeMeasure, o.compilers))
		}
		if o.compilers > o.brokers/coldShare {
			l.notef("In a trial, compiling still took over a fifth of Kafka's processor time.")
		}
		return append(figures, each(clientTimeMeasure, o.client)), t.readBack()
	}
}

func (s *site) drive(w workload, t *traffic, length time.Duration) (o outcome, _ error) {
	before, err := s.spent()
	if err != nil {
		return o, err
	}
	o.timing, err = timed(length, func(stop *atomic.Bool) (_ int64, err error) {
		earlier := t.written()
		o.latencies, err = w.run(t, stop)
		return t.written() - earlier, err
	})
	if err != nil {
		return o, err
	}
	after, err := s.spent()
	o.spending = spending{after.brokers - before.brokers, after.compilers - before.compilers, after.client - before.client}
	return o, err
}

// warmTopic returns the topic of a workload, which has been run on it before.
func (l *lab) warmTopic(s *site, w workload) (string, error) {
	key := fmt.Sprint(w.id, s.flushes)
	if topic, known := s.topics[key]; known {
		return topic, nil
	}
	if s.name == kafkaName && len(s.topics) == 0 {
		// Small requests from many clients go through the common code most often.
		topic, err := s.CreateTopic(l.ctx, 1, nil)
		if err != nil {
			return "", err
		}
		if err := l.warm(s, requesting(manyClients), topic, newJVMWarmUps*l.brokers.warmUp); err != nil {
			return "", err
		}
	}
	topic, err := l.createTopic(s, w.partitions)
	if err != nil {
		return "", err
	}
	s.topics[key] = topic
	if s.name == kafkaName {
		return topic, l.warm(s, w, topic, l.brokers.warmUp)
	}
	return topic, l.warm(s, w, topic, min(l.brokers.trial, warmUpStep)/4)
}

// warm runs a workload until the compilers are quiet, or the limit has passed.
func (l *lab) warm(s *site, w workload, topic string, limit time.Duration) (err error) {
	t, err := w.connect(l.ctx, s.Addrs, topic)
	if err != nil {
		return err
	}
	defer closing(t, &err)
	for limit > 0 {
		o, err := s.drive(w, t, min(limit, warmUpStep))
		if err != nil || o.compilers < o.elapsed/warmShare {
			return err
		}
		limit -= o.elapsed
	}
	return nil
}
