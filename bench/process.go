package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// taskVariable, in the environment, makes the program a child that does that task.
const taskVariable = "STRAKE_BENCH_TASK"

// A task is the work of a child process. One of its fields is set.
type task struct {
	Volume   *job         `json:",omitempty"`
	ReadOnce *readOnceJob `json:",omitempty"`
	Follow   *followJob   `json:",omitempty"`
	Spin     *spinJob     `json:",omitempty"`
}

// exitIfChild does the task in the environment and ends the process, if there is one.
func exitIfChild() {
	encoded, isChild := os.LookupEnv(taskVariable)
	if !isChild {
		return
	}
	if err := runTask(encoded); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runTask(encoded string) error {
	var t task
	switch err := json.Unmarshal([]byte(encoded), &t); {
	case err != nil:
		return fmt.Errorf("%s: %w", taskVariable, err)
	case t.Volume != nil:
		return t.Volume.run()
	case t.ReadOnce != nil:
		return t.ReadOnce.run()
	case t.Follow != nil:
		return t.Follow.run()
	case t.Spin != nil:
		return t.Spin.run()
	}
	return fmt.Errorf("%s names no task", taskVariable)
}

// tellParent sends what [process.receive] gets.
func tellParent(message any) error { return json.NewEncoder(os.Stdout).Encode(message) }

// A process is a copy of this program that does a task. Its standard input stays open
// until it or its parent has ended.
type process struct {
	cmd    *exec.Cmd
	output *json.Decoder
	stderr bytes.Buffer // not to be read before cmd.Wait returns
}

func (l *lab) start(t task) (*process, error) {
	encoded, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.CommandContext(l.ctx, program)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), taskVariable+"="+string(encoded)), &p.stderr
	if _, err := p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.output = json.NewDecoder(output)
	return p, p.cmd.Start()
}

func (p *process) receive(message any) error { return p.output.Decode(message) }

// end waits for the process. It kills it first if told to, or if the parent's side of
// the work has failed, and then adds what the process said to that error.
func (p *process) end(kill bool, err error) error {
	killed := (kill || err != nil) && p.cmd.Process.Kill() == nil
	if waitErr := p.cmd.Wait(); !killed {
		err = errors.Join(waitErr, err)
	}
	if err != nil {
		return fmt.Errorf("the child process said %q: %w", bytes.TrimSpace(p.stderr.Bytes()), err)
	}
	return nil
}

// childProfile returns the path of a child's CPU profile, or none.
func (l *lab) childProfile(name string) string {
	if l.cpuProfile == "" {
		return ""
	}
	return l.cpuProfile + "." + name
}
