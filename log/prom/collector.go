// Package prom reports the statistics of logs, and of their volume, to Prometheus.
//
// Totals over all logs take a fixed number of series, and are enough to alert
// on. Series with topic and partition labels are added for a limited number of
// logs.
//
// Register [NewCollector] with a registry of your own, or serve [NewHandler].
package prom

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/strake/strake/log"
)

// A Partition is a log with the labels that it is reported under. If several
// have the same labels, the totals cover them all and the first gets the series.
type Partition struct {
	Topic string
	// Index is the value of the label "partition".
	Index int32
	// Log may be closed. If it is nil the partition is left out.
	Log *log.Log
}

func byLabels(a, b Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
}

// Options configure a collector. The zero value is ready.
type Options struct {
	_ [0]func() // rules out == and unkeyed literals, so that any field can be added

	// MaxPartitions limits the logs that get series of their own, ten each, to the
	// first by topic and index: 1000 by default, and none if negative.
	MaxPartitions int
	// MaxCursors limits the cursors of those logs that get series, two each, to the first
	// by log and name: 1000 by default, and none if negative.
	MaxCursors int
	// Volume, unless nil, is called at each scrape, and the statistics of the volume that
	// it returns are reported too. It may return nil, or another volume than before, whose
	// counters start from zero.
	Volume func() *log.Volume
}

// NewCollector returns a collector that ranges over partitions at each scrape,
// so the set may change. It looks at no log until that loop has ended, and a log
// may be closed at any time. The collector is safe for concurrent use: it runs
// partitions on any goroutine, but for one scrape at a time. A registry takes
// only one, since the names of the metrics are fixed.
//
// The totals' counters never fall: once a scrape has seen a log, they include all
// that it does until it is closed. So the collector keeps a log until a scrape
// finds it both closed and absent.
func NewCollector(partitions iter.Seq[Partition], opts Options) prometheus.Collector {
	return &collector{
		partitions: partitions, volume: opts.Volume,
		maxPartitions: max(cmp.Or(opts.MaxPartitions, 1000), 0), maxCursors: max(cmp.Or(opts.MaxCursors, 1000), 0),
	}
}

type collector struct {
	partitions    iter.Seq[Partition]
	maxPartitions int
	maxCursors    int
	volume        volumeCollector // may be nil

	mu      sync.Mutex // one scrape at a time, or a slower one could lower a counter
	tracked map[*log.Log]bool
	retired activity // of the logs that have left the set and been closed
}

func (c *collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, m := range totalMetrics {
		descriptions <- m.desc
	}
	for _, m := range partitionMetrics {
		descriptions <- m.desc
	}
	for _, m := range cursorMetrics {
		descriptions <- m.desc
	}
	descriptions <- appendDuration
	descriptions <- syncDuration
	if c.volume != nil {
		c.volume.Describe(descriptions)
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	partitions := c.list()
	present := make(map[*log.Log]bool, len(partitions))
	var sum totals
	labelled, cursors := 0, cursorCollector{room: c.maxCursors}
	for i, p := range partitions {
		// The same labels twice would fail the whole scrape.
		taken := i > 0 && byLabels(p, partitions[i-1]) == 0
		if taken && present[p.Log] {
			continue
		}
		s := read(p.Log)
		if !present[p.Log] {
			present[p.Log] = true
			sum.add(&s)
		}
		if taken || labelled == c.maxPartitions {
			sum.omitted++
			continue
		}
		labelled++
		index := strconv.Itoa(int(p.Index))
		for _, m := range partitionMetrics {
			metrics <- m.of(&s, p.Topic, index)
		}
		cursors.collect(metrics, p)
	}
	sum.omittedCursors = cursors.omitted
	c.track(present, &sum.activity)
	for _, m := range totalMetrics {
		metrics <- m.of(&sum)
	}
	metrics <- histogram(appendDuration, &sum.appendLatency)
	metrics <- histogram(syncDuration, &sum.syncLatency)
	if c.volume != nil {
		c.volume.Collect(metrics)
	}
}

// list returns the partitions in order. It mends a label that is not UTF-8, which
// would fail the whole scrape.
func (c *collector) list() []Partition {
	var partitions []Partition
	for p := range c.partitions {
		if p.Log != nil {
			p.Topic = strings.ToValidUTF8(p.Topic, "\uFFFD")
			partitions = append(partitions, p)
		}
	}
	slices.SortStableFunc(partitions, byLabels)
	return partitions
}

// track takes over present, and adds to sum what the absent logs have done.
func (c *collector) track(present map[*log.Log]bool, sum *activity) {
	for l := range c.tracked {
		if present[l] {
			continue
		}
		if s := l.Stats(); errors.Is(s.Err, log.ErrClosed) {
			c.retired.add(activityOf(&s))
		} else {
			sum.add(activityOf(&s))
			present[l] = true
		}
	}
	c.tracked = present
	sum.add(c.retired)
}

// A sample is one log at one scrape.
type sample struct {
	log.Stats
	transactionAge time.Duration
	failed         int64 // 0 or 1
}

func read(l *log.Log) sample {
	s := sample{Stats: l.Stats()}
	if !s.OldestTransaction.IsZero() {
		now := l.Options().Clock
		if now == nil {
			now = time.Now
		}
		s.transactionAge = max(now().Sub(s.OldestTransaction), 0)
	}
	if errors.Is(s.Err, log.ErrFailed) {
		s.failed = 1
	}
	return s
}
