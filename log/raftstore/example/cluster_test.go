package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	beMain         = "STRAKE_EXAMPLE_MAIN"
	patience, tick = time.Minute, 20 * time.Millisecond
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv(beMain) != "" {
		main()
		return
	}
	os.Setenv(beMain, "1")
	m.Run()
}

// newCluster takes its ports from below those that the kernel hands out, so that
// a dead node finds its own free again.
func newCluster(t *testing.T) cluster {
	isFree := func(first int) bool {
		for port := first; port < first+2*nodes; port++ {
			listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
			if err != nil {
				return false
			}
			listener.Close()
		}
		return true
	}
	for port := 20000 + os.Getpid()%1000*2*nodes; port < 32000; port += 2 * nodes {
		if isFree(port) {
			return cluster{dir: t.TempDir(), port: port}
		}
	}
	t.Fatal("no free ports")
	return cluster{}
}

var client = &http.Client{Timeout: 2 * timeout, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}

func (c cluster) request(ctx context.Context, id int, method, path, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.httpAddress(id)+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return string(answer), err
}

// status is zero for a node that does not answer.
func (c cluster) status(t *testing.T, id int) (s status) {
	if answer, err := c.request(t.Context(), id, http.MethodGet, "/status", ""); err == nil {
		assert.NoError(t, json.Unmarshal([]byte(answer), &s))
	}
	return s
}

func (c cluster) awaitLeader(t *testing.T) (leader int) {
	require.Eventually(t, func() bool {
		leader = (leader + 1) % nodes
		return c.status(t, leader).State == "Leader"
	}, patience, tick, "no leader")
	return leader
}

// requireEverywhere waits until all nodes list the same lines, these among them.
func (c cluster) requireEverywhere(t *testing.T, acknowledged []string) {
	require.EventuallyWithT(t, func(attempt *assert.CollectT) {
		var listings [nodes]string
		for id := range nodes {
			var err error
			listings[id], err = c.request(t.Context(), id, http.MethodGet, "/entries", "")
			require.NoError(attempt, err)
			require.True(attempt, listings[id] == listings[0], "nodes 0 and %d differ", id)
		}
		listed := make(map[string]bool)
		for line := range strings.Lines(listings[0]) {
			listed[strings.TrimSpace(line)] = true
		}
		for _, line := range acknowledged {
			require.True(attempt, listed[line], "%q was acknowledged and is missing", line)
		}
	}, patience, tick)
}

// A load appends through every node in turn, and keeps what was acknowledged.
type load struct {
	stop func()

	mu           sync.Mutex
	acknowledged []string // as a node lists them
}

func startLoad(t *testing.T, c cluster) *load {
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	l := &load{stop: func() { cancel(); writers.Wait() }}
	t.Cleanup(l.stop)
	for writer := range 8 {
		writers.Go(func() {
			for id, n := writer%nodes, 0; ctx.Err() == nil; n++ {
				text := fmt.Sprintf("writer %d, line %d", writer, n)
				index, err := c.request(ctx, id, http.MethodPost, "/entries", text)
				if err != nil {
					id = (id + 1) % nodes
					time.Sleep(tick)
					continue
				}
				l.mu.Lock()
				l.acknowledged = append(l.acknowledged, strings.TrimSpace(index)+" "+text)
				l.mu.Unlock()
			}
		})
	}
	return l
}

func (l *load) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged)
}

func (l *load) await(t *testing.T, more int) {
	goal := l.count() + more
	require.Eventually(t, func() bool { return l.count() >= goal }, patience, tick, "appends are not acknowledged")
}

func TestAcknowledgedEntriesSurviveKillsAndReachALaggingNodeBySnapshot(t *testing.T) {
	c := newCluster(t)
	var processes [nodes]*exec.Cmd
	start := func(id int) {
		process, err := c.start(t.Context(), id, t.Output())
		require.NoError(t, err)
		t.Cleanup(func() { _ = process.Wait() })
		processes[id] = process
	}
	kill := func(ids ...int) {
		for _, id := range ids {
			require.NoError(t, processes[id].Process.Signal(syscall.SIGKILL))
		}
		for _, id := range ids {
			require.ErrorContains(t, processes[id].Wait(), "killed")
		}
	}
	for id := range nodes {
		start(id)
	}
	load := startLoad(t, c)
	load.await(t, 200)

	victim := c.awaitLeader(t)
	kill(victim)
	// It was ahead of its successor by no more than the appends under way.
	beyondVictim := c.status(t, c.awaitLeader(t)).LastIndex + 100
	require.Eventually(t, func() bool {
		return min(c.status(t, (victim+1)%nodes).FirstIndex, c.status(t, (victim+2)%nodes).FirstIndex) > beyondVictim
	}, patience, tick, "the survivors keep the entries that the victim lacks")
	start(victim)
	require.Eventually(t, func() bool {
		s := c.status(t, victim)
		return s.SnapshotsInstalled > 0 && s.FirstIndex > beyondVictim
	}, patience, tick, "the victim does not go on from a snapshot")

	// With every copy in memory gone, all rests on the disks.
	kill(0, 1, 2)
	for id := range nodes {
		start(id)
	}
	load.await(t, 50)
	load.stop()
	c.requireEverywhere(t, load.acknowledged)
	t.Logf("%d entries were acknowledged", len(load.acknowledged))
}

func TestOneCommandRunsThreeNodesAndRestartsOneThatIsKilled(t *testing.T) {
	c := newCluster(t)
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	program := exec.CommandContext(ctx, self, "-port", strconv.Itoa(c.port))
	program.Env, program.Stderr = append(os.Environ(), "TMPDIR="+c.dir), t.Output()
	output, err := program.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, program.Start())
	t.Cleanup(func() { _ = program.Wait() })
	announcements := bufio.NewScanner(output)
	nextStart := func() (id, pid int) {
		require.True(t, announcements.Scan())
		_, err := fmt.Sscanf(announcements.Text(), "node %d: pid %d,", &id, &pid)
		require.NoError(t, err)
		return id, pid
	}

	nextStart()
	nextStart()
	victim, pid := nextStart()
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	var index string
	require.Eventually(t, func() bool {
		index, err = c.request(ctx, (victim+1)%nodes, http.MethodPost, "/entries", "hello")
		return err == nil
	}, patience, tick)
	restarted, _ := nextStart()
	require.Equal(t, victim, restarted)
	c.requireEverywhere(t, []string{strings.TrimSpace(index) + " hello"})
	_, err = c.request(ctx, victim, http.MethodPost, "/entries", "two\nlines")
	require.ErrorContains(t, err, "400")

	require.NoError(t, program.Process.Signal(os.Interrupt))
	require.NoError(t, program.Wait())
	left, err := os.ReadDir(c.dir)
	require.NoError(t, err)
	require.Empty(t, left, "the temporary data")
}
