package nodes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/ports"
)

// StartStrake runs "program serve" n times under dir, until ctx ends at the latest. One node is
// alone, and not a cluster of one.
func StartStrake(ctx context.Context, dir string, n int, program string, flags ...string) (*Set, error) {
	s := &Set{}
	s.controller = s.namedController
	var voters []string
	for i := range n {
		forClients, err := ports.Next()
		if err != nil {
			return nil, err
		}
		forNodes, err := ports.Next()
		if err != nil {
			return nil, err
		}
		s.Addrs = append(s.Addrs, forClients)
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, forNodes))
	}
	for i, addr := range s.Addrs {
		home := filepath.Join(dir, fmt.Sprint("node-", i+1))
		args := []string{"serve", home, "--node-id", fmt.Sprint(i + 1), "--listen", addr, "--http="}
		if n > 1 {
			args = append(args, "--voters", strings.Join(voters, ","))
		}
		s.Nodes = append(s.Nodes, &strakeNode{program: program, args: slices.Concat(args, flags), logFile: home + ".log"})
	}
	return s, s.start(ctx)
}

func (s *Set) namedController(ctx context.Context) (int32, error) {
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	response, err := request.RequestWith(ctx, s.admin)
	if err != nil {
		return 0, err
	}
	return response.ControllerID, nil
}

// ended returns an error if a node of Strake has ended by itself.
func (s *Set) ended() error {
	for i, n := range s.Nodes {
		if n, ok := n.(*strakeNode); ok && n.run != nil {
			select {
			case <-n.run.done:
				return fmt.Errorf("node %d has ended (%s):\n%s", i+1, n.run.cmd.ProcessState, n.lastLines())
			default:
			}
		}
	}
	return nil
}

// Explain adds to an error the last lines that Strake's nodes have logged.
func (s *Set) Explain(err error) error {
	for i, n := range s.Nodes {
		if n, ok := n.(*strakeNode); ok {
			err = fmt.Errorf("%w\nnode %d:\n%s", err, i+1, n.lastLines())
		}
	}
	return err
}

type strakeNode struct {
	program, logFile string
	args             []string
	run              *run // nil while it is stopped
}

// A run is one life of a node.
type run struct {
	cmd    *exec.Cmd
	stdin  io.Writer
	stdout io.Reader
	done   chan struct{}
	err    error // set before done is closed
}

func (n *strakeNode) Start(ctx context.Context) error {
	logged, err := os.OpenFile(n.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer logged.Close()
	r := &run{cmd: exec.CommandContext(ctx, n.program, n.args...), done: make(chan struct{})}
	r.cmd.Stderr, r.cmd.SysProcAttr = logged, endWithParent()
	r.stdin, err = r.cmd.StdinPipe()
	if err != nil {
		return err
	}
	r.stdout, err = r.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := r.cmd.Start(); err != nil {
		return err
	}
	go func() {
		r.err = r.cmd.Wait()
		close(r.done)
	}()
	n.run = r
	return nil
}

func (n *strakeNode) Stop() error { return n.end(syscall.SIGTERM) }

func (n *strakeNode) Kill() { _ = n.end(syscall.SIGKILL) } // The error is that it was killed.

func (n *strakeNode) end(signal os.Signal) error {
	r := n.run
	if r == nil {
		return nil
	}
	n.run = nil
	err := r.cmd.Process.Signal(signal)
	<-r.done
	return errors.Join(err, r.err)
}

func (n *strakeNode) PID() int {
	if n.run == nil {
		return 0
	}
	return n.run.cmd.Process.Pid
}

func (n *strakeNode) lastLines() string {
	const shown = 12
	text, err := os.ReadFile(n.logFile)
	if err != nil {
		return err.Error()
	}
	lines := slices.Collect(strings.Lines(string(text)))
	return strings.Join(lines[max(0, len(lines)-shown):], "")
}
