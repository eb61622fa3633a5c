package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"
)

const (
	nodes        = 3
	restartDelay = time.Second
)

// A cluster says where the nodes keep their data and where they listen.
type cluster struct {
	dir  string
	port int
}

func (c cluster) httpAddress(id int) string { return fmt.Sprintf("127.0.0.1:%d", c.port+id) }
func (c cluster) raftAddress(id int) string { return fmt.Sprintf("127.0.0.1:%d", c.port+nodes+id) }

// start runs a node in a process of its own, and asks it to stop when ctx is done.
func (c cluster) start(ctx context.Context, id int, diagnostics io.Writer) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	process := exec.CommandContext(ctx, self, "-dir", c.dir, "-port", strconv.Itoa(c.port), "-node", strconv.Itoa(id))
	input, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	process.Stderr, process.Cancel, process.WaitDelay = diagnostics, input.Close, 10*time.Second
	return process, process.Start()
}

// supervise runs all the nodes until ctx is done or one of them cannot run.
func (c cluster) supervise(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		running  sync.WaitGroup
		failures [nodes]error
	)
	for id := range nodes {
		running.Go(func() {
			defer cancel()
			failures[id] = c.keepRunning(ctx, id)
		})
	}
	running.Wait()
	return errors.Join(failures[:]...)
}

func (c cluster) keepRunning(ctx context.Context, id int) error {
	for ctx.Err() == nil {
		process, err := c.start(ctx, id, os.Stderr)
		if err != nil {
			return err
		}
		fmt.Printf("node %d: pid %d, http://%s\n", id, process.Process.Pid, c.httpAddress(id))
		// A node that was killed has no exit code. One that gave up would do so again.
		if err := process.Wait(); process.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("node %d: %w", id, err)
		}
		select {
		case <-time.After(restartDelay):
		case <-ctx.Done():
		}
	}
	return nil
}
