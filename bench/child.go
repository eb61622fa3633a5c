package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const descriptorLimit = 1024

// A job is work on a volume that needs a process of its own, because a hard limit cannot
// be raised again, and to be killed.
type job struct {
	Dir          string
	Logs         int
	JournalBytes int64
	// Records is how many each log must have at first, and Appends how many it then gets.
	Records, Appends int64
	// Idle, unless zero, is how long the logs are watched with an upkeep and no work.
	// Before that, the journal has up to Settle to become empty.
	Idle, Settle time.Duration
	// Kill has the child wait to be killed right after its last append.
	Kill       bool
	CPUProfile string
}

// findings are what a child prints.
type findings struct {
	Logs, Awake     int
	DescriptorLimit int64
	Opening         time.Duration
	Pending         int64
	Heap            float64
	// IdleShare is the seconds of processor time in an idle second.
	IdleShare float64
}

func (j *job) run() error {
	c := child{job: *j}
	limit := syscall.Rlimit{Cur: descriptorLimit, Max: descriptorLimit}
	if err := errors.Join(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit), syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)); err != nil {
		return fmt.Errorf("limiting descriptors: %w", err)
	}
	c.found.DescriptorLimit = int64(limit.Max)
	if err := profiled(c.CPUProfile, c.work); err != nil {
		return err
	}
	if err := tellParent(c.found); err != nil {
		return err
	}
	if c.Kill {
		_, err := io.Copy(io.Discard, os.Stdin) // so that it does not outlive its parent
		return errors.Join(errors.New("the kill never came"), err)
	}
	return c.volume.Close()
}

// A child is a job under way.
type child struct {
	job
	volume *log.Volume
	logs   []*log.Log
	found  findings
}

func (c *child) work() error {
	options := log.Options{MustExist: c.Records > 0}
	if c.Idle > 0 {
		const roundsWatched = 5
		options.Upkeep, options.Retention.Age = log.NewUpkeep(1, c.Idle/roundsWatched), 7*24*time.Hour
	}
	c.logs = make([]*log.Log, c.Logs)
	heapBefore := liveHeap()
	opening, err := timed(unlimited, func(*atomic.Bool) (int64, error) { return 0, c.open(options) })
	if err != nil {
		return err
	}
	for n := c.Records; n < c.Records+c.Appends; n++ {
		if err := c.readAll(n); err != nil {
			return err
		}
		if err := c.appendToAll(n); err != nil {
			return err
		}
	}
	if !c.Kill { // or else the next child reads them
		if err := c.readAll(c.Records + c.Appends); err != nil {
			return err
		}
	}
	stats := c.volume.Stats()
	c.found.Opening, c.found.Logs, c.found.Awake, c.found.Pending = opening.elapsed, stats.Logs, stats.Awake, stats.PendingBytes
	if c.Idle == 0 {
		return nil
	}
	if err := c.settle(); err != nil {
		return err
	}
	c.found.Heap = liveHeap() - heapBefore
	return c.idle()
}

func (c *child) open(options log.Options) (err error) {
	if c.volume, err = log.OpenVolume(c.Dir, log.VolumeOptions{JournalBytes: c.JournalBytes}); err != nil {
		return err
	}
	return peer.InParallel(c.Logs, func(i int) (err error) {
		c.logs[i], err = c.volume.Open(strconv.Itoa(i), options)
		return err
	})
}

// stampIn is that of the value at an offset of log i, which no other log has.
func stampIn(i int, offset int64) int64 { return offset<<writerShift + int64(i) }

func (c *child) appendToAll(offset int64) error {
	return peer.InParallel(c.Logs, func(i int) error {
		values := newValues(1, valueBytes)
		stamp(values, stampIn(i, offset))
		_, err := c.logs[i].Append(record.Record{Value: values[0]})
		return err
	})
}

// readAll checks that every log has exactly so many of its own records.
func (c *child) readAll(records int64) error {
	return peer.InParallel(c.Logs, func(i int) error {
		var intact int64
		want := newValues(1, valueBytes)
		err := peer.OfLog(c.logs[i]).Scan(func(value []byte) bool {
			if stamp(want, stampIn(i, intact)); !bytes.Equal(value, want[0]) {
				return false
			}
			intact++
			return true
		})
		err = errors.Join(err, expect("records intact", intact, records), expect("end", c.logs[i].Offsets().LogEnd, records))
		if err != nil {
			return fmt.Errorf("log %d: %w", i, err)
		}
		return nil
	})
}

// settle lets the work end that the last appends have left: a checkpoint, and a pass of
// the upkeep over each log.
func (c *child) settle() error {
	if c.Settle > 0 {
		err := awaitCheckpoint(context.Background(), c.Settle, func() bool { return c.volume.Stats().PendingBytes == 0 })
		if err != nil {
			return err
		}
	}
	time.Sleep(c.Idle)
	return nil
}

func (c *child) idle() error {
	debug.FreeOSMemory() // or the runtime would, on the clock
	var used time.Duration
	t, err := timed(unlimited, func(*atomic.Bool) (int64, error) {
		before := processorTime()
		time.Sleep(c.Idle)
		used = processorTime() - before
		return 0, nil
	})
	c.found.IdleShare = used.Seconds() / t.elapsed.Seconds()
	return err
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
