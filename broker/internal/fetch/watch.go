package fetch

import (
	"slices"
	"sync"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/log"
)

// watches has one watch on each log that any session follows, so that an append makes one
// call however many sessions there are.
type watches struct {
	mu sync.Mutex // also guards each watch's users
	// A partition has several while some session has yet to notice that its log was replaced.
	byPartition map[broker.TopicPartition][]*watch
}

// A watch fires the entries that are armed on a log, once each.
type watch struct {
	partition broker.TopicPartition
	log       *log.Log
	stop      func()
	users     int

	mu    sync.Mutex
	armed []*entry
}

// arm has an entry fire at the next change of its leader's log.
func (ws *watches) arm(e *entry, leader lead.Leader) {
	if e.watch == nil || e.watch.log != leader.Log {
		ws.leave(e)
		e.watch = ws.join(leader)
	}
	w := e.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.armedAt < 0 {
		e.armedAt = len(w.armed)
		w.armed = append(w.armed, e)
	}
}

func (ws *watches) join(leader lead.Leader) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	known := ws.byPartition[leader.TopicPartition]
	for _, w := range known {
		if w.log == leader.Log {
			w.users++
			return w
		}
	}
	w := &watch{partition: leader.TopicPartition, log: leader.Log, users: 1}
	w.stop = leader.Log.Watch(w.fire)
	if ws.byPartition == nil {
		ws.byPartition = map[broker.TopicPartition][]*watch{}
	}
	ws.byPartition[w.partition] = append(known, w)
	return w
}

// leave parts an entry from its watch, if it has one.
func (ws *watches) leave(e *entry) {
	w := e.watch
	if w == nil {
		return
	}
	w.disarm(e)
	e.watch = nil
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.users--
	if w.users > 0 {
		return
	}
	w.stop()
	others := slices.DeleteFunc(ws.byPartition[w.partition], func(other *watch) bool { return other == w })
	if len(others) == 0 {
		delete(ws.byPartition, w.partition)
	} else {
		ws.byPartition[w.partition] = others
	}
}

// fire fires the watches of some partitions, or with none of all.
func (ws *watches) fire(partitions []broker.TopicPartition) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, p := range partitions {
		fireAll(ws.byPartition[p])
	}
	if len(partitions) == 0 {
		for _, known := range ws.byPartition {
			fireAll(known)
		}
	}
}

func fireAll(watches []*watch) {
	for _, w := range watches {
		w.fire()
	}
}

func (w *watch) fire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.armed {
		e.armedAt = -1
		e.session.fire(e)
	}
	clear(w.armed)
	w.armed = w.armed[:0]
}

func (w *watch) disarm(e *entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.armedAt < 0 {
		return
	}
	last := len(w.armed) - 1
	w.armed[last].armedAt = e.armedAt
	w.armed[e.armedAt] = w.armed[last]
	w.armed = slices.Delete(w.armed, last, last+1)
	e.armedAt = -1
}
