package interop

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
)

// readyLine is what Kafka logs once it serves clients.
const readyLine = "Kafka Server started"

// A Broker is one Kafka node in KRaft mode, listening on 127.0.0.1. It can be
// started again once stopped, and ends with its parent at the latest.
type Broker struct {
	// Addr is where clients connect.
	Addr string
	// DataDir holds the partition directories.
	DataDir string

	properties string
	jvm        []string
	cmd        *exec.Cmd
	stdin      io.Closer
	ended      chan error
}

// NewBroker configures a node under dir, without starting it. The settings, as
// "name=value", add to the defaults or replace them.
func NewBroker(dir string, settings ...string) (*Broker, error) {
	addrs, err := freeAddrs(2)
	if err != nil {
		return nil, err
	}
	b := &Broker{Addr: addrs[0], DataDir: filepath.Join(dir, "data"), properties: filepath.Join(dir, "server.properties"), jvm: smallJVM}
	defaults := []string{
		"node.id=1",
		"process.roles=broker,controller",
		"log.dirs=" + b.DataDir,
		"listeners=PLAINTEXT://" + b.Addr + ",CONTROLLER://" + addrs[1],
		"controller.listener.names=CONTROLLER",
		"controller.quorum.voters=1@" + addrs[1],
		"offsets.topic.num.partitions=1",
		"offsets.topic.replication.factor=1",
		"transaction.state.log.num.partitions=1",
		"transaction.state.log.replication.factor=1",
		"transaction.state.log.min.isr=1",
		"group.initial.rebalance.delay.ms=0",
		"log.cleaner.dedupe.buffer.size=2097152",
		// The checkpoints catch up quickly.
		"log.initial.task.delay.ms=100",
		"log.flush.start.offset.checkpoint.interval.ms=200",
		"replica.high.watermark.checkpoint.interval.ms=200",
		// A killed node need not wait long to register again.
		"broker.heartbeat.interval.ms=500",
		"broker.session.timeout.ms=6000",
	}
	text := strings.Join(slices.Concat(defaults, settings), "\n") + "\n"
	return b, os.WriteFile(b.properties, []byte(text), 0o644)
}

func freeAddrs(n int) ([]string, error) {
	var addrs []string
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // held until all are chosen, so that they differ
		addrs = append(addrs, listener.Addr().String())
	}
	return addrs, nil
}

// Start formats the data directory if it is new, and returns once the node
// serves clients. If the node gives up instead, the error holds its warnings.
// It is killed if ctx ends.
func (b *Broker) Start(ctx context.Context) error {
	args := []string{"strake.Node", b.properties}
	if _, err := os.Stat(filepath.Join(b.DataDir, layout.BrokerMetaFile)); err != nil {
		args = append(args, "format")
	}
	logging := []string{
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
	}
	cmd, err := java(ctx, slices.Concat(b.jvm, logging), args...)
	if err != nil {
		return err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- watch(cmd, stderr, ready) }()
	select {
	case <-ready:
		b.cmd, b.stdin, b.ended = cmd, stdin, ended
		return nil
	case err := <-ended:
		return errors.Join(errors.New("the broker did not start"), err)
	}
}

// watch reads a node's log until the node ends, and closes ready on the way.
func watch(cmd *exec.Cmd, stderr io.Reader, ready chan<- struct{}) error {
	var logged strings.Builder
	for lines := bufio.NewReader(stderr); ; {
		line, err := lines.ReadString('\n')
		logged.WriteString(line)
		if err != nil {
			break
		}
		if ready != nil && strings.Contains(line, readyLine) {
			close(ready)
			ready = nil
		}
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("broker: %w\n%s", err, &logged)
	}
	return nil
}

// PID returns the id of the node's process, or 0 if it is stopped.
func (b *Broker) PID() int {
	if b.cmd == nil {
		return 0
	}
	return b.cmd.Process.Pid
}

// Stop shuts the node down cleanly, if it runs, and waits for it.
func (b *Broker) Stop() error {
	if b.cmd == nil {
		return nil
	}
	b.cmd = nil
	b.stdin.Close()
	return <-b.ended
}

// Kill ends the node with SIGKILL, if it runs, and waits for it.
func (b *Broker) Kill() {
	if b.cmd != nil {
		_ = b.cmd.Process.Kill()
		_ = b.Stop()
	}
}
