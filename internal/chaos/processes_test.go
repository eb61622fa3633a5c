//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/ports"
)

// patience bounds every wait, so that a cluster which does not heal fails its test.
const patience = 90 * time.Second

var built = flag.String("strake", "", "run the command at this path, and build none")

// build returns the path of the command. The flags are for "go build".
func build(t *testing.T, flags ...string) string {
	if *built != "" && len(flags) == 0 {
		return *built
	}
	binary := filepath.Join(t.TempDir(), "strake")
	output, err := exec.Command("go", slices.Concat([]string{"build", "-o", binary}, flags, []string{"../../cmd/strake"})...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}

// command returns one that does not outlive the tests.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// A cluster is some processes on 127.0.0.1, which reach each other only through its network. Only
// the test's goroutine starts and stops them.
type cluster struct {
	t       *testing.T
	binary  string
	flags   []string
	nodes   []*node
	network *network
	admin   *kadm.Client
	// dir is kept if the test fails. It has what the nodes and the test have logged, in one file.
	dir        string
	transcript *os.File
	// hasDisks says that each node has a file system of its own.
	hasDisks bool
}

type node struct {
	*cluster
	id int32
	// disk holds data, and nothing of another node's.
	disk, data string
	// The other nodes dial advertised, where the proxy listens while the process runs.
	kafka, http, listen, advertised string
	running                         *process
}

type process struct {
	cmd   *exec.Cmd
	proxy net.Listener
	// stopping is closed before the test ends the process, and exited once it has ended.
	stopping, exited chan struct{}
}

// startCluster returns once the nodes 1 to count are in sync. The flags are for "strake serve".
func startCluster(t *testing.T, binary string, count int, flags ...string) *cluster {
	dir, err := os.MkdirTemp("", "strake-chaos-") //nolint:usetesting // It outlives a test that fails.
	require.NoError(t, err)
	c := &cluster{t: t, binary: binary, flags: flags, network: newNetwork(), dir: dir, hasDisks: true}
	c.transcript, err = os.OpenFile(filepath.Join(dir, "transcript"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	require.NoError(t, err)
	t.Cleanup(c.close)
	var voters []string
	for id := range int32(count) {
		n := &node{cluster: c, id: id + 1, kafka: ports.Free(t), http: ports.Free(t), listen: ports.Free(t), advertised: ports.Free(t)}
		n.disk = filepath.Join(dir, fmt.Sprint("disk-", n.id))
		n.data = filepath.Join(n.disk, "data")
		require.NoError(t, os.Mkdir(n.disk, 0o755))
		c.hasDisks = c.hasDisks && syscall.Mount("tmpfs", n.disk, "tmpfs", 0, fmt.Sprint("size=", diskBytes)) == nil
		c.nodes = append(c.nodes, n)
		voters = append(voters, fmt.Sprint(n.id, "@", n.advertised))
	}
	for _, n := range c.nodes {
		n.start("--voters", strings.Join(voters, ","))
	}
	client := c.client()
	t.Cleanup(client.Close)
	c.admin = kadm.NewClient(client)
	c.awaitHealed()
	return c
}

const diskBytes = 1 << 30

func (c *cluster) close() {
	c.network.mend(true)
	for _, n := range c.nodes {
		n.kill()
	}
	for _, n := range c.nodes {
		if c.t.Failed() {
			_ = os.CopyFS(filepath.Join(c.dir, fmt.Sprint("node-", n.id)), os.DirFS(n.data)) // It may have been lost.
		}
		_ = syscall.Unmount(n.disk, syscall.MNT_DETACH) // Only root has mounted any.
	}
	c.transcript.Close()
	if c.t.Failed() {
		c.t.Log("the transcript and the nodes' directories are in", c.dir)
	} else {
		require.NoError(c.t, os.RemoveAll(c.dir))
	}
}

// note adds a line to the transcript. Any goroutine may call it.
func (c *cluster) note(format string, args ...any) {
	fmt.Fprintf(c.transcript, "test   time=%s %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf(format, args...))
}

// A prefixed writer names the node in each of its lines.
type prefixed struct {
	to     io.Writer
	prefix string
}

func (p prefixed) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		fmt.Fprint(p.to, p.prefix, line)
	}
	return len(text), nil
}

// start fails the test if the process ever ends by itself, or does not end well when asked to.
func (n *node) start(flags ...string) {
	n.note("node %d starts %s", n.id, flags)
	proxy, err := net.Listen("tcp", n.advertised)
	require.NoError(n.t, err)
	go n.network.proxy(proxy, n.id, n.listen)
	cmd := command(context.Background(), n.binary, slices.Concat([]string{
		"serve", n.data, "--node-id", fmt.Sprint(n.id), "--listen", n.kafka, "--http", n.http,
		"--cluster-listen", n.listen, "--cluster-advertise", n.advertised, "--auto-create-topics=false",
	}, n.flags, flags)...)
	cmd.Stderr = prefixed{n.transcript, fmt.Sprint("node ", n.id, " ")}
	require.NoError(n.t, cmd.Start())
	p := &process{cmd: cmd, proxy: proxy, stopping: make(chan struct{}), exited: make(chan struct{})}
	n.running = p
	go func() {
		defer close(p.exited)
		err := cmd.Wait()
		proxy.Close()
		select {
		case <-p.stopping:
			if err != nil && cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
				n.t.Errorf("node %d has stopped badly: %v", n.id, err)
			}
		default:
			n.t.Errorf("node %d has ended by itself: %v", n.id, cmd.ProcessState)
		}
	}()
}

func (n *node) signal(s syscall.Signal) {
	_ = n.running.cmd.Process.Signal(s) // If it has ended, start says so.
}

func (n *node) kill() { n.end(syscall.SIGKILL) }

// stop is a controlled shutdown.
func (n *node) stop() { n.end(syscall.SIGTERM) }

func (n *node) end(s syscall.Signal) {
	if n.running == nil {
		return
	}
	n.note("node %d is %v", n.id, s)
	close(n.running.stopping)
	n.signal(s)
	select {
	case <-n.running.exited:
	case <-time.After(patience):
		n.t.Errorf("node %d does not stop", n.id)
		n.signal(syscall.SIGQUIT)
		<-n.running.exited
	}
	n.running = nil
}

func (n *node) partitionDir(p place) string { return filepath.Join(n.data, p.String()) }

func (c *cluster) node(id int32) *node { return c.nodes[id-1] }

func (c *cluster) seeds() (addresses []string) {
	for _, n := range c.nodes {
		addresses = append(addresses, n.kafka)
	}
	return addresses
}

// clientOptions follow changes of leader quickly, and send a record to the partition that it names.
func (c *cluster) clientOptions(opts ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(c.seeds()...), kgo.MetadataMinAge(200 * time.Millisecond), kgo.MetadataMaxAge(3 * time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }), kgo.RequestTimeoutOverhead(time.Second),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProduceRequestTimeout(time.Second), kgo.FetchMaxWait(time.Second),
	}, opts...)
}

func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(c.clientOptions(opts...)...)
	if err != nil {
		panic(err) // The options are wrong.
	}
	return client
}

// retry returns the last error of a function that does not succeed within patience. Any goroutine
// may call it. It gives up once the test has failed.
func (c *cluster) retry(try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, patience/6)
		err := try(attempt)
		cancel()
		if err == nil || c.t.Failed() || pause.For(ctx, 250*time.Millisecond) != nil {
			return err
		}
	}
}

func (c *cluster) await(what string, try func(context.Context) error) {
	c.t.Helper()
	require.NoError(c.t, c.retry(try), "waiting for %s", what)
}

// operate runs "strake cluster" against a node.
func (n *node) operate(ctx context.Context, args ...string) ([]byte, error) {
	output, err := command(ctx, n.binary, slices.Concat([]string{"cluster"}, args, []string{"--bootstrap-server", n.kafka})...).Output()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		err = fmt.Errorf("%w: %s", err, exit.Stderr)
	}
	return output, err
}

func (n *node) status(ctx context.Context) (status operate.Status, err error) {
	output, err := n.operate(ctx, "status", "--json")
	if err == nil {
		err = json.Unmarshal(output, &status)
	}
	return status, err
}

func (n *node) health(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.http+"/healthz", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("node %d is not healthy: %s", n.id, body)
	}
	return nil
}

func (n *node) awaitListening() {
	n.await("a node to listen", func(context.Context) error {
		conn, err := net.Dial("tcp", n.kafka)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

// awaitHealed waits until every node is healthy, and every replica is in sync and in its place.
func (c *cluster) awaitHealed() {
	c.t.Helper()
	c.await("the cluster to heal", func(ctx context.Context) error {
		for _, n := range c.nodes {
			if err := n.health(ctx); err != nil {
				return err
			}
		}
		status, err := c.nodes[0].status(ctx)
		isAway := func(n operate.Node) bool { return n.State != operate.Up || !n.Voter }
		if err == nil && (len(status.Troubled) > 0 || slices.ContainsFunc(status.Nodes, isAway)) {
			err = fmt.Errorf("%+v", status)
		}
		return err
	})
	c.note("healed")
}

// describe asks any node, whose answer may be a little old.
func (c *cluster) describe(topic string) (described kadm.TopicDetail) {
	c.t.Helper()
	c.await("the metadata of "+topic, func(ctx context.Context) error {
		topics, err := c.admin.ListTopics(ctx, topic)
		described = topics[topic]
		return errors.Join(err, described.Err)
	})
	return described
}

func (c *cluster) leader(p place) *node {
	c.t.Helper()
	var id int32
	c.await("a leader", func(context.Context) error {
		described := c.describe(p.topic).Partitions[p.partition]
		id = described.Leader
		return described.Err
	})
	return c.node(id)
}
