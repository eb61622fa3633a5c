// Package chronicle times Chronicle Queue inside a JVM of its own.
package chronicle

import (
	"bufio"
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// ErrNoJava means that java or mvn is not on the PATH.
var ErrNoJava = errors.New("running Chronicle Queue needs JDK 17 or later and Maven")

//go:embed driver/pom.xml driver/Bench.java
var driverSource embed.FS

var jvmFlags = []string{
	"-Xms1g", "-Xmx1g", "-XX:+UseG1GC",
	// Chronicle would otherwise report its use over the network.
	"-Dchronicle.analytics.disable=true",
	// It runs without the tracing that is meant for tests, and keeps its mappings as Strake does.
	"-Djvm.resource.tracing=false", "-DmappedFile.retain=true",
	// It uses the JDK's internals.
	"--add-exports=java.base/jdk.internal.ref=ALL-UNNAMED",
	"--add-exports=java.base/jdk.internal.misc=ALL-UNNAMED",
	"--add-exports=jdk.unsupported/sun.misc=ALL-UNNAMED",
	"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
	"--add-opens=java.base/java.lang=ALL-UNNAMED",
	"--add-opens=java.base/java.lang.reflect=ALL-UNNAMED",
	"--add-opens=java.base/java.io=ALL-UNNAMED",
	"--add-opens=java.base/java.util=ALL-UNNAMED",
}

// A JVM works on one queue at a time, for one goroutine. After an error it has ended.
type JVM struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	answers  *bufio.Reader
	stderr   bytes.Buffer // not to be read before cmd.Wait returns
}

// Start has Maven fetch Chronicle Queue, and starts a JVM that is killed if ctx ends.
// It writes its source under dir.
func Start(ctx context.Context, dir string) (*JVM, error) {
	for _, program := range []string{"java", "mvn"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, ErrNoJava
		}
	}
	if err := os.CopyFS(dir, driverSource); err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, "driver")
	classpath, err := fetch(ctx, dir)
	if err != nil {
		return nil, err
	}
	arguments := slices.Concat(jvmFlags, []string{"-cp", classpath, filepath.Join(dir, "Bench.java")})
	j := &JVM{cmd: exec.CommandContext(ctx, "java", arguments...)}
	j.cmd.Stderr = &j.stderr
	if j.requests, err = j.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	answers, err := j.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	j.answers = bufio.NewReader(answers)
	if err := j.cmd.Start(); err != nil {
		return nil, err
	}
	return j, nil
}

func fetch(ctx context.Context, dir string) (classpath string, err error) {
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "dependency:build-classpath")
	mvn.Dir = dir
	if output, err := mvn.CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetching Chronicle Queue: %w\n%s", err, output)
	}
	text, err := os.ReadFile(filepath.Join(dir, "classpath"))
	return string(bytes.TrimSpace(text)), err
}

// Append times appending records to a new queue, one by one, and then reads them back.
// Each is the value with its number in the first eight bytes.
func (j *JVM) Append(dir string, records int64, value []byte) (time.Duration, error) {
	return j.time("append", dir, records, value)
}

// Scan checks a queue against the arguments of the Append that wrote it, and then times
// visiting every record.
func (j *JVM) Scan(dir string, records int64, value []byte) (time.Duration, error) {
	return j.time("scan", dir, records, value)
}

func (j *JVM) time(op, dir string, records int64, value []byte) (elapsed time.Duration, err error) {
	if _, err = fmt.Fprintf(j.requests, "%s %d %x %s\n", op, records, value, dir); err == nil {
		_, err = fmt.Fscanln(j.answers, &elapsed)
	}
	if err != nil {
		_ = j.cmd.Process.Kill() // it may have ended already
		_ = j.cmd.Wait()
		return 0, fmt.Errorf("%s: %w\n%s", op, err, &j.stderr)
	}
	return elapsed, nil
}

// Close ends the JVM, unless an error has.
func (j *JVM) Close() error {
	if j.cmd.ProcessState != nil {
		return nil
	}
	if err := errors.Join(j.requests.Close(), j.cmd.Wait()); err != nil {
		return fmt.Errorf("closing Chronicle Queue: %w\n%s", err, &j.stderr)
	}
	return nil
}
