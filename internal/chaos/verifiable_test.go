//go:build kafka && linux

package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/interop"
)

// A report is a line that one of Kafka's checkers prints.
type report struct {
	Name, Topic, Value, Message string
	Partition                   int32
	Offset                      int64
	Success                     bool
	Offsets                     []report
	// TotalProcessed is the copier's.
	TotalProcessed int64
}

func (r report) entry() entry { return entry{place{r.Topic, r.Partition}, r.Offset, r.Value} }

// A tool is one of Kafka's checkers while it runs.
type tool struct {
	name string
	// progress counts what it has got done.
	progress atomic.Int64
	// stop returns when all its reports have been handled.
	stop func()
}

// startTool calls handle on one goroutine.
func (c *cluster) startTool(name string, args []string, handle func(*tool, report)) *tool {
	classpath, err := interop.Classpath(c.t.Context())
	require.NoError(c.t, err)
	cmd := command(c.t.Context(), "java", slices.Concat([]string{
		"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", classpath, "org.apache.kafka.tools." + name,
	}, args)...)
	cmd.Stderr = prefixed{c.transcript, name + " "}
	output, err := cmd.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, cmd.Start())
	ended := make(chan struct{})
	running := &tool{name: name, stop: func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have ended.
		<-ended
	}}
	c.t.Cleanup(running.stop)
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			var r report
			if assert.NoError(c.t, json.Unmarshal(lines.Bytes(), &r), "%s", lines.Bytes()) {
				handle(running, r)
			}
		}
		_ = cmd.Wait() // Its status is that of the signal.
	}()
	return running
}

func (c *cluster) awaitProgress(running *tool, least int64) {
	c.t.Helper()
	c.await(running.name, func(context.Context) error {
		if got := running.progress.Load(); got < least {
			return fmt.Errorf("it has reached %d of %d", got, least)
		}
		return nil
	})
}

// bounce restarts each node in turn, and then kills each. The tools must get on while it is away.
func (c *cluster) bounce(step int64, tools ...*tool) {
	awaitTools := func() {
		for _, running := range tools {
			c.awaitProgress(running, running.progress.Load()+step)
		}
	}
	awaitTools()
	for _, end := range []func(*node){(*node).stop, (*node).kill} {
		for _, n := range c.nodes {
			end(n)
			awaitTools()
			n.start()
			c.awaitHealed()
		}
	}
}

func TestKafkasOwnCheckersPassThroughRestartsAndKills(t *testing.T) {
	binary := build(t)
	t.Run("VerifiableProducer and VerifiableConsumer", func(t *testing.T) { verifyProducerAndConsumer(startCluster(t, binary, 3)) })
	t.Run("TransactionalMessageCopier", func(t *testing.T) { verifyCopier(startCluster(t, binary, 3)) })
}

func verifyProducerAndConsumer(c *cluster) {
	const topic, group = "verified", "verifiers"
	c.mustCreate(topic)
	h := &history{subscriptions: map[string][]string{group: {topic}}}
	both := []string{"--bootstrap-server", strings.Join(c.seeds(), ","), "--topic", topic}
	// By itself the producer never retries. With keys, it writes to every partition all the time.
	config := filepath.Join(c.t.TempDir(), "producer.properties")
	require.NoError(c.t, os.WriteFile(config, []byte("enable.idempotence=true\nretries=1000000\n"), 0o644))
	producer := c.startTool("VerifiableProducer", slices.Concat(both, []string{"--command-config", config, "--throughput", "500", "--acks", "-1", "--repeating-keys", "30"}),
		func(producer *tool, r report) {
			assert.NotEqual(c.t, "producer_send_error", r.Name, r.Message)
			if r.Name == "producer_send_success" {
				h.change(func() { h.sends = append(h.sends, &send{entry: r.entry(), outcome: done}) })
				producer.progress.Add(1)
			}
		})
	assignments, seen, committed := 0, map[string]bool{}, map[int32]int64{}
	consumer := c.startTool("VerifiableConsumer", slices.Concat(both, []string{"--group-id", group, "--group-protocol", "classic", "--verbose"}),
		func(consumer *tool, r report) {
			switch {
			case r.Name == "partitions_assigned":
				assignments++
			case r.Name == "record_data":
				h.change(func() {
					h.polls = append(h.polls, poll{entry: r.entry(), session: fmt.Sprint(assignments), group: group})
				})
				seen[r.Value] = true
				consumer.progress.Store(int64(len(seen)))
			case r.Name == "offsets_committed" && r.Success:
				for _, o := range r.Offsets {
					committed[o.Partition] = o.Offset
				}
			}
		})
	c.bounce(500, producer, consumer)
	producer.stop()
	c.awaitProgress(consumer, producer.progress.Load())
	consumer.stop()

	h.final = c.readAll(topic)
	require.Empty(c.t, check(h).String())
	require.Len(c.t, committed, partitions)
	fetched, err := c.admin.FetchOffsets(c.t.Context(), group)
	require.NoError(c.t, errors.Join(err, fetched.Error()))
	for partition, offset := range committed {
		require.GreaterOrEqual(c.t, fetched[topic][partition].At, offset)
	}
	c.compareReplicas(topic)
	c.t.Logf("%d records were acknowledged and %d polled, in %d assignments", len(h.sends), len(h.polls), assignments)
}

// verifyCopier has more input than a copier gets through while the nodes are bounced. A second one,
// with large transactions, copies the rest.
func verifyCopier(c *cluster) {
	const from, to, each = "input", "output", 30_000
	c.mustCreate(from, to)
	client := c.client(kgo.ProduceRequestTimeout(patience))
	defer client.Close()
	var input []*kgo.Record
	for i := range partitions * each {
		input = append(input, &kgo.Record{Topic: from, Partition: int32(i % partitions), Value: fmt.Append(nil, i)})
	}
	require.NoError(c.t, client.ProduceSync(c.t.Context(), input...).FirstErr())
	startCopier := func(size int) *tool {
		return c.startTool("TransactionalMessageCopier", []string{
			"--broker-list", strings.Join(c.seeds(), ","), "--input-topic", from, "--input-partition", "0", "--output-topic", to,
			"--transactional-id", "copier", "--consumer-group", "copiers", "--group-mode", "--use-group-metadata",
			"--transaction-size", fmt.Sprint(size), "--enable-random-aborts",
		}, func(copier *tool, r report) { copier.progress.Store(r.TotalProcessed) })
	}
	slow := startCopier(5)
	c.bounce(50, slow)
	slow.stop()
	c.t.Logf("%d records were copied while the nodes were bounced", slow.progress.Load())
	fast := startCopier(10_000)
	c.await("the copier's offsets to reach the end", func(ctx context.Context) error {
		fetched, err := c.admin.FetchOffsets(ctx, "copiers")
		for _, p := range placesOf(from) {
			if at := fetched[from][p.partition].At; at != each {
				err = errors.Join(err, fmt.Errorf("that of %v is %d", p, at))
			}
		}
		return err
	})
	fast.stop()

	final := c.readAll(from, to)
	for _, p := range placesOf(from) {
		copied := final[place{to, p.partition}]
		require.Len(c.t, final[p], each)
		require.True(c.t, slices.EqualFunc(final[p], copied, func(a, b entry) bool { return a.value == b.value }),
			"the copy of %v differs, and has %d records", p, len(copied))
	}
	c.compareReplicas(from, to)
}
