//go:build kafka

package clients

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/transcript"
)

// patience only bounds a test that is failing.
const patience = 3 * time.Minute

// A process is killed when its test ends, which shows its log if it has failed.
type process struct {
	cmd   *exec.Cmd
	log   transcript.Text
	ended chan struct{}
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	p := &process{cmd: cmd, ended: make(chan struct{})}
	cmd.Stderr = &p.log
	require.NoError(t, cmd.Start())
	go func() {
		defer close(p.ended)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("%s said:\n%s", filepath.Base(cmd.Path), tail(p.log.String()))
		}
	})
	return p
}

func tail(text string) string { return text[max(0, len(text)-8<<10):] }

func (p *process) kill() {
	_ = p.cmd.Process.Signal(syscall.SIGKILL)
	<-p.ended
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func mustRun(t *testing.T, program string, args ...string) (stdout string) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s%s", output, &stderr)
	return string(output)
}

func buildStrake(t *testing.T, dir string) (program string) {
	program = filepath.Join(dir, "strake")
	mustRun(t, "go", "build", "-o", program, "../../../cmd/strake")
	return program
}

// A broker is "strake serve" on 127.0.0.1.
type broker struct {
	*process
	t       *testing.T
	program string
	args    []string
	addr    string
}

var servingAt = regexp.MustCompile(`serving.* kafka=(\S+)\s`)

func serve(t *testing.T, program string, flags ...string) *broker {
	b := &broker{t: t, program: program, args: append([]string{"serve", t.TempDir(), "--http="}, flags...), addr: "127.0.0.1:0"}
	b.start()
	return b
}

// start keeps the address of an earlier start.
func (b *broker) start() {
	b.process = start(b.t, exec.Command(b.program, append(b.args, "--listen", b.addr)...))
	require.Eventually(b.t, func() bool { return !b.running() || servingAt.MatchString(b.log.String()) }, patience, 5*time.Millisecond)
	require.True(b.t, b.running())
	b.addr = servingAt.FindStringSubmatch(b.log.String())[1]
}

func connect(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr), kgo.MetadataMinAge(100*time.Millisecond))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}
