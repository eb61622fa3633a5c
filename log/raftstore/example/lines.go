package main

import (
	"encoding/gob"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
)

// A line is what a client appended, with the index that Raft gave it.
type line struct {
	Index uint64
	Text  string
}

// lines is the replicated state machine.
type lines struct {
	mu       sync.Mutex
	all      []line // only ever appended to or replaced, so a prefix can be shared
	restores int
}

func (l *lines) Apply(entry *raft.Log) any {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, line{entry.Index, string(entry.Data)})
	return nil
}

func (l *lines) read() (all []line, restores int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.all), l.restores
}

func (l *lines) Snapshot() (raft.FSMSnapshot, error) {
	all, _ := l.read()
	return snapshot(all), nil
}

func (l *lines) Restore(source io.ReadCloser) error {
	var all []line
	if err := gob.NewDecoder(source).Decode(&all); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = all
	l.restores++
	return nil
}

type snapshot []line

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := gob.NewEncoder(sink).Encode([]line(s)); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
