package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/strake/strake/bench/internal/report"
)

// A row is one kind of work. Its first subject is compared with the others.
type row struct {
	id, title string
	subjects  []subject
	targets   []report.Target
	// once is for counts, which repeating does not improve.
	once bool
	// rounds, unless zero, replaces the number of the scale.
	rounds int
}

// A section is rows that share their data sets.
type section struct {
	title string
	rows  []row
}

// A subject does a row's work once in each round, given an empty directory.
type subject struct {
	name  string
	trial func(dir string) ([]figure, error)
}

func (s subject) named(name string) subject { return subject{name, s.trial} }

// A figure is one result of a trial. The main one has no measure.
type figure struct {
	measure string
	unit    report.Unit
	value   float64
}

// errSkipped marks a trial that this machine cannot do.
var errSkipped = errors.New("skipped")

// A lab runs rows, and owns what their trials share.
type lab struct {
	scale
	ctx      context.Context
	dir      string
	peers    []string // parts of the names of the subjects to run, or nil for all
	progress io.Writer
	// cpuProfile, unless empty, begins the paths of the profiles of child processes.
	cpuProfile string
	programs   programs

	kafka    kafka
	dataSets map[string]any
	cleanUps []func() error
	notes    []string // on the row being measured
}

// shared returns a data set, which the first trial to ask for it builds. It
// lasts until the end of the section, and is closed then if it can be.
func shared[T any](l *lab, key string, build func(dir string) (T, error)) (set T, err error) {
	if known, ok := l.dataSets[key]; ok {
		return known.(T), nil
	}
	dir, err := os.MkdirTemp(l.dir, "data")
	if err != nil {
		return set, err
	}
	l.cleanUps = append(l.cleanUps, func() error { return os.RemoveAll(dir) })
	if set, err = build(dir); err != nil {
		return set, err
	}
	if closer, ok := any(set).(io.Closer); ok {
		l.cleanUps = append(l.cleanUps, closer.Close)
	}
	l.dataSets[key] = set
	return set, nil
}

func (l *lab) dropDataSets() (err error) {
	for _, cleanUp := range slices.Backward(l.cleanUps) {
		err = errors.Join(err, cleanUp())
	}
	l.cleanUps = nil
	clear(l.dataSets)
	return err
}

func (l *lab) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(l.notes, note) {
		l.notes = append(l.notes, note)
	}
}

// wants reports whether a subject passes the peer filter, as Strake always does.
func (l *lab) wants(s subject) bool {
	isAny := func(peers []string) bool {
		return slices.ContainsFunc(peers, func(peer string) bool { return strings.Contains(strings.ToLower(s.name), peer) })
	}
	return l.peers == nil || isAny(l.peers) || !isAny(otherPeers)
}

// measure runs the rounds of a row. A failure ends the row, and is part of it.
func (l *lab) measure(r row) report.Row {
	started := time.Now()
	result := report.Row{ID: r.id, Title: r.title, Measured: started.UTC().Truncate(time.Second), Lead: r.subjects[0].name, Targets: r.targets}
	l.notes = nil
	if err := l.runRounds(r, &result); err != nil {
		result.Series, result.Error = nil, err.Error()
	}
	result.Notes, result.Seconds = l.notes, time.Since(started).Round(time.Millisecond).Seconds()
	return result
}

func (l *lab) runRounds(r row, result *report.Row) error {
	subjects := slices.DeleteFunc(slices.Clone(r.subjects), func(s subject) bool { return !l.wants(s) })
	rounds := cmp.Or(r.rounds, l.rounds)
	if r.once {
		rounds = 1
	}
	for round := range rounds {
		for turn := range subjects {
			s := subjects[(round+turn)%len(subjects)] // so that none always goes first
			figures, err := l.runTrial(s)
			if errors.Is(err, errSkipped) {
				l.notef("%s was %v.", s.name, err)
			} else if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			for _, f := range figures {
				result.Add(report.Key{Subject: s.name, Measure: f.measure}, f.unit, f.value)
			}
			fmt.Fprint(l.progress, ".")
		}
		fmt.Fprint(l.progress, " ")
	}
	return nil
}

func (l *lab) runTrial(s subject) ([]figure, error) {
	if err := l.ctx.Err(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(l.dir, "trial")
	if err != nil {
		return nil, err
	}
	runtime.GC() // of what the last subject left
	if err := l.touchFreeMemory(2 * l.burst); err != nil {
		return nil, err
	}
	figures, err := s.trial(dir)
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		return nil, err
	}
	return figures, nil
}

// touchFreeMemory writes a file into the page cache and deletes it. A virtual
// machine may give free memory back to its host, and the next to use such pages
// writes five times as slowly, whoever that happens to be.
func (l *lab) touchFreeMemory(bytes int64) (err error) {
	file, err := os.CreateTemp(l.dir, "touch")
	if err != nil {
		return err
	}
	block := make([]byte, 256<<10)
	for written := int64(0); written < bytes && err == nil; written += int64(len(block)) {
		_, err = file.Write(block)
	}
	return errors.Join(err, os.Remove(file.Name()), file.Close())
}

// closing closes c, and adds its error to *err.
func closing(c io.Closer, err *error) { *err = errors.Join(*err, c.Close()) }
