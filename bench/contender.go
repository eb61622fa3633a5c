package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/strake/strake/bench/internal/nodes"
	"github.com/strake/strake/internal/interop"
)

const baselineName = "Baseline"

// programs say which builds of Strake serve.
type programs struct {
	// strake is built when it is first needed, if it is empty. An empty baseline takes no part.
	strake, baseline string
	flags            []string // of serve, for strake alone
}

// A contender is a kind of broker, set up in one way.
type contender struct {
	name  string
	nodes int
	// sync is Strake's --sync. Kafka syncs as a topic says, so one set of its nodes serves either way.
	sync    string
	flushes bool
}

// contenders returns Strake with that --sync, and Kafka with or without flush.messages=1.
func (l *lab) contenders(nodes int, sync string, kafkaFlushes bool) []contender {
	all := []contender{{name: strake, nodes: nodes, sync: sync}}
	if l.programs.baseline != "" {
		all = append(all, contender{name: baselineName, nodes: nodes, sync: sync})
	}
	return append(all, contender{name: kafkaName, nodes: nodes, flushes: kafkaFlushes})
}

// A site is the running nodes of a contender.
type site struct {
	*nodes.Set
	// contender and row are those of the trial under way.
	contender
	row string
	// topics has the topic of each workload that the nodes have been warmed up on.
	topics map[string]string
	// profiled is the last row that was profiled, and trials how often.
	profiled string
	trials   int
}

func (l *lab) startSite(dir string, c contender) (*site, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("%w: it needs Linux", errSkipped)
	}
	set, err := l.startNodes(dir, c)
	if errors.Is(err, interop.ErrNoJava) {
		return nil, fmt.Errorf("%w: %w", errSkipped, interop.ErrNoJava)
	}
	return &site{Set: set, contender: c, topics: map[string]string{}}, err
}

func (l *lab) startNodes(dir string, c contender) (*nodes.Set, error) {
	switch c.name {
	case kafkaName:
		return nodes.StartKafka(l.ctx, dir, c.nodes)
	case baselineName:
		return nodes.StartStrake(l.ctx, dir, c.nodes, l.programs.baseline, "--sync", c.sync)
	}
	if err := l.buildBroker(); err != nil {
		return nil, err
	}
	return nodes.StartStrake(l.ctx, dir, c.nodes, l.programs.strake, append([]string{"--sync", c.sync}, l.programs.flags...)...)
}

// buildBroker builds once in a run, so that all rows measure the same code.
func (l *lab) buildBroker() error {
	if l.programs.strake != "" {
		return nil
	}
	var flags []string
	if l.cpuProfile != "" {
		flag, err := nodes.ProfilerFlag(l.dir)
		if err != nil {
			return err
		}
		flags = append(flags, flag)
	}
	program := filepath.Join(l.dir, "strake")
	if err := l.buildCommand(program, flags...); err != nil {
		return err
	}
	l.programs.strake = program
	return nil
}

// onSharedSite returns a subject whose nodes last until the end of the section, or until a trial
// fails and may have left them broken.
func (l *lab) onSharedSite(row string, c contender, trial func(*site) ([]figure, error)) subject {
	return subject{c.name, func(string) ([]figure, error) {
		key := fmt.Sprint("site ", c.name, c.nodes, c.sync)
		s, err := shared(l, key, func(dir string) (*site, error) { return l.startSite(dir, c) })
		if err != nil {
			return nil, err
		}
		s.contender, s.row = c, row
		figures, err := trial(s)
		if err != nil {
			delete(l.dataSets, key)
			return nil, errors.Join(s.Explain(err), s.Close())
		}
		return figures, nil
	}}
}

func (l *lab) createTopic(s *site, partitions int) (string, error) {
	settings := map[string]string{}
	if s.flushes {
		settings["flush.messages"] = "1"
	}
	return s.CreateTopic(l.ctx, partitions, settings)
}

// profileNodes has Strake's nodes profile work, if profiles are wanted.
func (l *lab) profileNodes(s *site, work func() error) error {
	if l.cpuProfile == "" || s.name != strake {
		return work()
	}
	prefix := l.childProfile(s.row)
	if s.profiled != s.row {
		// Those of an earlier run, with more rounds, would be merged with this one's.
		stale, _ := filepath.Glob(prefix + ".trial-*.node-*") // A bad pattern matches nothing.
		for _, path := range stale {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
		s.profiled, s.trials = s.row, 0
	}
	s.trials++
	return s.Profile(fmt.Sprint(prefix, ".trial-", s.trials), work)
}
