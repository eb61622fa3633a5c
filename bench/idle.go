package main

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
)

// The measures of idle logs. All but the first are for one log.
const (
	logsMeasure        = "logs open"
	heapMeasure        = "heap a log"
	diskMeasure        = "disk a log"
	descriptorsMeasure = "descriptors a log"
	mappingsMeasure    = "mappings a log"
	goroutinesMeasure  = "goroutines a log"
)

// holdings are what a process has from the kernel. Only mappings of files count.
type holdings struct{ descriptors, mappings int }

// idles opens many logs, and gives each just under 64 KiB.
func (l *lab) idles() subject {
	return subject{peer.Strake.Name, func(dir string) (_ []figure, err error) {
		n, err := l.logsThatFit(filepath.Join(dir, "probe"))
		if err != nil {
			return nil, err
		}
		logs := make([]*log.Log, n)
		heapBefore, goroutinesBefore := liveHeap(), runtime.NumGoroutine()
		before, err := heldByProcess()
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, peer.CloseAll(logs)) }()
		dir = filepath.Join(dir, "logs")
		if err := l.openIdle(dir, logs); err != nil {
			return nil, err
		}
		goroutines := settledGoroutines(goroutinesBefore) - goroutinesBefore
		heap := liveHeap() - heapBefore
		after, heldErr := heldByProcess()
		disk, diskErr := diskUsed(dir)
		each := func(total int) float64 { return float64(total) / float64(n) }
		return []figure{
			count(logsMeasure, n),
			{heapMeasure, report.Bytes, heap / float64(n)},
			{diskMeasure, report.Bytes, float64(disk) / float64(n)},
			{descriptorsMeasure, report.Count, each(after.descriptors - before.descriptors)},
			{mappingsMeasure, report.Count, each(after.mappings - before.mappings)},
			{goroutinesMeasure, report.Count, each(max(0, goroutines))},
		}, errors.Join(heldErr, diskErr)
	}}
}

// logsThatFit returns how many of the logs the limit on descriptors has room
// for, judging by one.
func (l *lab) logsThatFit(dir string) (int, error) {
	const spare = 500 // for the logs that are being opened
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, err
	}
	before, err := heldByProcess()
	if err != nil {
		return 0, err
	}
	probe := make([]*log.Log, 1)
	openErr := l.openIdle(dir, probe)
	after, err := heldByProcess()
	if err := errors.Join(openErr, err, peer.CloseAll(probe)); err != nil {
		return 0, err
	}
	each := max(1, after.descriptors-before.descriptors)
	fit := max(1, (int(min(limit.Cur, 1<<30))-before.descriptors-spare)/each)
	if fit < l.idleLogs {
		l.notef("The machine allows a process %d descriptors, and a log takes %d, so %d logs were opened instead of %d.", limit.Cur, each, fit, l.idleLogs)
	}
	return min(fit, l.idleLogs), nil
}

func (l *lab) openIdle(dir string, logs []*log.Log) error {
	const perBatch = 10
	batches := (64<<10 - 1) / unsynced(perBatch).batchBytes()
	return peer.InParallel(len(logs), func(i int) (err error) {
		if logs[i], err = log.Open(filepath.Join(dir, strconv.Itoa(i)), log.Options{Sync: log.SyncNever}); err != nil {
			return err
		}
		if err := newFiller(logs[i], perBatch).appendBatches(l.ctx, batches); err != nil {
			return err
		}
		return l.scanRange(logs[i], 0, batches*perBatch)
	})
}

// settledGoroutines gives goroutines beyond the expected number a second to end.
func settledGoroutines(expected int) int {
	for deadline := time.Now().Add(time.Second); runtime.NumGoroutine() > expected && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return runtime.NumGoroutine()
}

// diskUsed counts the blocks of the files under dir, reserved ones included.
func diskUsed(dir string) (bytes int64, err error) {
	err = eachFile(dir, func(file *os.File) error {
		var stat syscall.Stat_t
		err := syscall.Fstat(int(file.Fd()), &stat)
		bytes += stat.Blocks * 512
		return err
	})
	return bytes, err
}
