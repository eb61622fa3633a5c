package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"slices"
)

// A Driver is a process that answers requests, one JSON object a line. It
// serves one goroutine at a time, and ends with its parent at the latest.
type Driver struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	answers  *json.Decoder
	stderr   bytes.Buffer // not to be read before cmd.Wait returns
}

// An Exception is what a request threw.
type Exception struct {
	// Name is the simple name of the class, such as "OffsetOutOfRangeException".
	Name  string `json:"exception,omitempty"`
	Trace string `json:"trace,omitempty"`
}

func (e *Exception) Error() string { return e.Trace }

type request struct {
	Op   string `json:"op"`
	Args any    `json:"args"`
}

type answer struct {
	Exception
	Result any `json:"result,omitempty"`
}

// StartDriver starts a small JVM, which is killed if ctx ends.
func StartDriver(ctx context.Context) (*Driver, error) {
	return startJavaDriver(ctx, smallJVM)
}

func startJavaDriver(ctx context.Context, flags []string) (*Driver, error) {
	quiet := []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=error"}
	cmd, err := java(ctx, slices.Concat(flags, quiet), "strake.Driver")
	if err != nil {
		return nil, err
	}
	return startDriver(cmd)
}

func startDriver(cmd *exec.Cmd) (d *Driver, err error) {
	d = &Driver{cmd: cmd}
	cmd.Stderr = &d.stderr
	if d.requests, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	d.answers = json.NewDecoder(stdout)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return d, nil
}

// Call sends a request and decodes its result into what result points to,
// unless that is nil. What Kafka throws comes back as an [*Exception]; after
// any other error the process is gone.
//
// The requests are listed in the driver's source: "log.NAME" in Script.java and
// Queries.java, "bench.NAME" in Bench.java and "client.NAME" in Client.java.
func (d *Driver) Call(op string, args, result any) error {
	reply := answer{Result: result}
	err := json.NewEncoder(d.requests).Encode(request{op, args})
	if err == nil {
		err = d.answers.Decode(&reply)
	}
	if err != nil {
		d.Kill()
		return fmt.Errorf("%s: %w\n%s", op, err, &d.stderr)
	}
	if reply.Name != "" {
		return &reply.Exception
	}
	return nil
}

// Close ends the process and waits for it. A log left open is not closed.
func (d *Driver) Close() error {
	d.requests.Close()
	if err := d.cmd.Wait(); err != nil {
		return fmt.Errorf("driver: %w\n%s", err, &d.stderr)
	}
	return nil
}

// Kill ends the process with SIGKILL, if it still runs, and waits for it.
func (d *Driver) Kill() {
	_ = d.cmd.Process.Kill()
	_ = d.cmd.Wait()
}
