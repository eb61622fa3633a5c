package main

import (
	"fmt"

	"github.com/strake/strake/bench/internal/report"
)

// The measures of a volume with very many logs.
const (
	afterClose      = "after a clean close"
	afterKill       = "after a kill"
	usableMeasure   = "logs read back and written again"
	idleTimeMeasure = "processor time an idle second"
)

// holdsMany has a child fill a new volume with logs, use them all, and leave them idle.
func (l *lab) holdsMany(logs int) subject {
	return subject{l.inVolume().Name, func(dir string) ([]figure, error) {
		found, err := l.inChild("idle", job{Dir: dir, Logs: logs, Appends: 2, Idle: l.span, Settle: l.settle})
		return []figure{
			count(usableMeasure, found.Logs),
			count("limit on descriptors", found.DescriptorLimit),
			count("logs awake", found.Awake),
			{heapMeasure, report.Bytes, found.Heap / float64(logs)},
			{idleTimeMeasure, report.Seconds, found.IdleShare},
		}, err
	}}
}

// A closedVolume has logs with the same number of records each. Every trial adds one.
type closedVolume struct {
	dir     string
	records int64
}

// reopens has one child open a closed volume, append to every log and be killed, and
// another open what that leaves and close it.
func (l *lab) reopens(name string, logs int) subject {
	return subject{name, func(string) ([]figure, error) {
		v, err := shared(l, fmt.Sprint("volume", logs), func(dir string) (*closedVolume, error) {
			_, err := l.inChild(fmt.Sprint("create-", logs), job{Dir: dir, Logs: logs, Appends: 1})
			return &closedVolume{dir, 1}, err
		})
		if err != nil {
			return nil, err
		}
		clean, err := l.inChild(fmt.Sprint("closed-", logs), job{Dir: v.dir, Logs: logs, Records: v.records, Appends: 1, Kill: true})
		if err != nil {
			return nil, err
		}
		v.records++
		killed, err := l.inChild(fmt.Sprint("killed-", logs), job{Dir: v.dir, Logs: logs, Records: v.records})
		return []figure{
			seconds(afterClose, clean.Opening), seconds(afterKill, killed.Opening),
			{"in the journal at the kill", report.Bytes, float64(clean.Pending)},
		}, err
	}}
}

// inChild has a copy of this program do a job. The name ends that of its CPU profile.
func (l *lab) inChild(name string, j job) (found findings, err error) {
	j.JournalBytes, j.CPUProfile = l.journalBytes, l.childProfile(name)
	child, err := l.start(task{Volume: &j})
	if err != nil {
		return found, err
	}
	err = child.end(j.Kill, child.receive(&found))
	return found, err
}
