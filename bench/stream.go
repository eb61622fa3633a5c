package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/bench/internal/report"
)

const (
	produceGrowth = "growth of produce"
	consumeGrowth = "growth of consume"
	// streamSlack allows for the timing of the garbage collector.
	streamSlack = 16 << 20
	// sampleEvery is how many bytes pass between two looks at a command's memory.
	sampleEvery = 256 << 10
)

// streams measures how much more memory the commands need for a longer stream.
func (l *lab) streams(short, long int64) subject {
	return subject{strake, func(dir string) ([]figure, error) {
		if _, err := privateMemory(os.Getpid()); err != nil {
			return nil, err
		}
		program := filepath.Join(dir, "strake")
		if err := l.buildCommand(program); err != nil {
			return nil, err
		}
		var produce, consume [2]figure
		for i, length := range []int64{short, long} {
			produced, consumed, err := l.stream(program, filepath.Join(dir, fmt.Sprint("log", i)), length)
			if err != nil {
				return nil, err
			}
			produce[i] = figure{"produce of " + size(length), report.Bytes, float64(produced)}
			consume[i] = figure{"consume of " + size(length), report.Bytes, float64(consumed)}
		}
		return []figure{
			produce[0], produce[1], {produceGrowth, report.Bytes, max(0, produce[1].value-produce[0].value)},
			consume[0], consume[1], {consumeGrowth, report.Bytes, max(0, consume[1].value-consume[0].value)},
		}, nil
	}}
}

// buildCommand works in the library's module, which has the command's dependencies.
func (l *lab) buildCommand(program string, flags ...string) error {
	program, err := filepath.Abs(program)
	if err != nil {
		return err
	}
	root, err := exec.CommandContext(l.ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/strake/strake").Output()
	if err != nil {
		return fmt.Errorf("%w: it needs Go, and bench as the working directory", errSkipped)
	}
	args := slices.Concat([]string{"build", "-C", strings.TrimSpace(string(root)), "-o", program}, flags, []string{"./cmd/strake"})
	build := exec.CommandContext(l.ctx, "go", args...)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the command: %w: %s", err, output)
	}
	return nil
}

// stream sends lines through a new log, and returns the peak of each command.
func (l *lab) stream(program, dir string, length int64) (produced, consumed int64, err error) {
	line := slices.Concat(newValue(stampBytes + valueBytes)[stampBytes:], []byte("\n"))
	lines, steps := bytes.Repeat(line, sampleEvery/len(line)), length/sampleEvery

	produce := exec.CommandContext(l.ctx, program, "produce", dir)
	input, err := produce.StdinPipe()
	if err != nil {
		return 0, 0, err
	}
	produced, err = peakMemory(produce, steps, input.Close, func() error {
		_, err := input.Write(lines)
		return err
	})
	if err != nil {
		return 0, 0, err
	}

	consume, read := exec.CommandContext(l.ctx, program, "consume", dir), make([]byte, len(lines))
	output, err := consume.StdoutPipe()
	if err != nil {
		return 0, 0, err
	}
	drain := func() error {
		extra, err := io.Copy(io.Discard, output)
		return errors.Join(err, expect("further bytes printed", extra, 0))
	}
	consumed, err = peakMemory(consume, steps, drain, func() error {
		if _, err := io.ReadFull(output, read); err != nil || bytes.Equal(read, lines) {
			return err
		}
		return errors.New("the lines printed are not those produced")
	})
	return produced, consumed, err
}

// peakMemory runs a command, and looks at its memory after each step. Then
// finish must let it end.
func peakMemory(cmd *exec.Cmd, steps int64, finish, step func() error) (peak int64, err error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for ; err == nil && steps > 0; steps-- {
		stepErr := step()
		held, memoryErr := privateMemory(cmd.Process.Pid)
		peak, err = max(peak, held), errors.Join(stepErr, memoryErr)
	}
	if err = errors.Join(err, finish(), cmd.Wait()); err != nil {
		return 0, fmt.Errorf("%s: %w: %s", cmd.Args[1], err, &stderr)
	}
	return peak, nil
}
