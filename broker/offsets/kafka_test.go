//go:build kafka

package offsets_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/internal/interop"
)

func TestWithApacheKafka(t *testing.T) {
	command := filepath.Join(t.TempDir(), "strake")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", command, "../../cmd/strake").CombinedOutput()
	require.NoError(t, err, "%s", output)
	strake := func(t *testing.T, args ...string) string {
		output, err := exec.CommandContext(t.Context(), command, args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	kafka, err := interop.NewBroker(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(kafka.Kill)
	require.NoError(t, kafka.Start(t.Context()))
	tools, err := interop.StartDriver(t.Context())
	require.NoError(t, err)
	t.Cleanup(tools.Kill)

	for _, topic := range []string{"from-kafka", "to-kafka"} {
		t.Run(topic, func(t *testing.T) {
			east, west := brokertest.At(t, kafka.Addr), brokertest.Start(t)
			if topic == "to-kafka" {
				east, west = west, east
			}
			mirror := func(topic string) { strake(t, "mirror", "--from", east.Addr, "--to", west.Addr, "--topic", topic) }
			s := siteOf(t, east, west, topic)
			s.failOver(func() { mirror(topic) })
			s.requireLiveGroupIsRefused()
			s.requireRefusal(404, `unknown group "nobody"`, "/groupSubscription", `{"cluster_name": "east", "group_name": "nobody", "offset_store": 2}`)

			created := topic + "-created"
			east.Create(created, 3, nil)
			east.Produce(created, 2, "a", "b")
			mirror(created)
			require.Equal(t, [][]string{nil, nil, {"a", "b"}}, west.Read(created))

			for _, c := range []*brokertest.Cluster{east, west} {
				c.Commit(topic, topic, 17, 42)
				var printed struct{ Stdout string }
				require.NoError(t, tools.Call("client.tool", map[string]any{
					"address": c.Addr, "topic": topic, "class": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
					"arguments": []string{"--bootstrap-server", c.Addr, "--describe", "--group", topic},
				}, &printed))
				// Group, topic, partition, position, high watermark and lag.
				want := columns(printed.Stdout, topic, 0, 1, 2, 3, 4, 5)
				require.Len(t, want, 2, printed.Stdout)
				require.ElementsMatch(t, want, columns(strake(t, "lag", "--bootstrap-server", c.Addr, "--group", topic), topic, 0, 1, 2, 3, 5, 6))
			}
		})
	}
}

// columns returns some fields of a group's rows in a table.
func columns(table, group string, wanted ...int) (rows [][]string) {
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] == group {
			var row []string
			for _, i := range wanted {
				row = append(row, fields[i])
			}
			rows = append(rows, row)
		}
	}
	return rows
}
