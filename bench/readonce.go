package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/log"
)

// copyingStores give their reader values that it may keep.
var copyingStores = []peer.Kind{peer.StrakeRecords, peer.Tidwall, peer.NATSBuffered}

// A readOnceJob is a small program, which fills a store and reads it once. It needs a
// process of its own: what a copying reader costs depends on the heap around it, and the
// harness's is hundreds of megabytes of other subjects' data.
type readOnceJob struct {
	Dir, Store string
	Records    int64
	PerBatch   int
	CPUProfile string
}

// A reading is what the child tells of its read.
type reading struct {
	Elapsed     time.Duration
	Collections int
}

func (l *lab) readsOnce(kind peer.Kind, perBatch int) subject {
	return subject{kind.Name, func(dir string) ([]figure, error) {
		profile := l.childProfile("records-" + strings.ToLower(strings.ReplaceAll(strings.Split(kind.Name, ",")[0], "/", "-")))
		child, err := l.start(task{ReadOnce: &readOnceJob{dir, kind.Name, l.recordsReadOnce, perBatch, profile}})
		if err != nil {
			return nil, err
		}
		var r reading
		err = child.end(false, child.receive(&r))
		return []figure{timing{elapsed: r.Elapsed, count: l.recordsReadOnce}.rate(), count("garbage collections", r.Collections)}, err
	}}
}

func (j *readOnceJob) run() (err error) {
	i := slices.IndexFunc(copyingStores, func(kind peer.Kind) bool { return kind.Name == j.Store })
	if i < 0 {
		return fmt.Errorf("no store is called %q", j.Store)
	}
	store, err := copyingStores[i].Open(j.Dir, peer.Settings{Sync: log.SyncNever})
	if err != nil {
		return err
	}
	defer closing(store, &err)
	if err := fillStore(store, j.Records, j.PerBatch, valueBytes); err != nil {
		return err
	}
	var t timing
	before := collections()
	err = profiled(j.CPUProfile, func() (err error) {
		t, err = scanStore(store, j.Records, unlimited)
		return err
	})
	if err != nil {
		return err
	}
	return tellParent(reading{t.elapsed, collections() - before})
}

func collections() int {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.NumGC)
}
