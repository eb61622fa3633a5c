//go:build kafka

package server_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/interop"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var allCodecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}

// run returns the output of a program that must succeed.
func run(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s%s", out, &stderr)
	return string(out)
}

func TestKcatListsProducesConsumesAndResumes(t *testing.T) {
	var said transcript.Text
	n := start(t, server.Options{Logger: said.Warnings()})
	kcat := func(input string, args ...string) string {
		return run(t, input, "kcat", append([]string{"-b", n.Addr()}, args...)...)
	}
	line := strings.Repeat("compressible ", 100) + "\n"
	for _, codec := range allCodecs {
		kcat(line, "-P", "-t", "codecs", "-X", "compression.codec="+codec.String())
	}
	require.Equal(t, allCodecs, n.storedCodecs("codecs"))
	require.Equal(t, strings.Repeat(line, len(allCodecs)), kcat("", "-C", "-t", "codecs", "-e"))
	require.Contains(t, kcat("", "-L"), `topic "codecs" with 1 partitions`)
	require.Equal(t, "codecs [0] offset 5\n", kcat("", "-Q", "-t", "codecs:0:-1"))

	for _, lines := range []string{"a\nb\n", "c\n"} {
		kcat(lines, "-P", "-t", "orders", "-X", "transactional.id=x")
		require.Equal(t, lines, kcat("", "-G", "g", "-e", "-X", "auto.offset.reset=earliest", "orders"))
	}
	require.Equal(t, []string{"a", "b", "c"}, n.stored("orders", 0, log.ReadCommitted))
	require.Empty(t, said.String())
}

func TestJavaClientsAndTools(t *testing.T) {
	classpath, err := interop.Classpath(t.Context())
	require.NoError(t, err)
	var said transcript.Text
	n := start(t, server.Options{Logger: said.Warnings()})
	java := func(args ...string) string {
		return run(t, "", "java", append([]string{"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classpath}, args...)...)
	}
	tool := func(class string, args ...string) string {
		return java(append([]string{"org.apache.kafka.tools." + class, "--bootstrap-server", n.Addr()}, args...)...)
	}
	require.Equal(t, `nodes 1
partitions 2
retention 86400000
replicas 3
codecs [none, gzip, snappy, lz4, zstd]
group [first]
group [second]
read_committed [committed]
position 5
members 1
producers 2
topics [codecs, orders]
`, java("testdata/Clients.java", n.Addr()))
	require.Equal(t, allCodecs, n.storedCodecs("codecs"))

	require.Equal(t, "codecs:0:5\norders:0:6\norders:1:0\n", tool("GetOffsetShell"))
	require.Equal(t, "orders:0:1\norders:1:0\n", tool("GetOffsetShell", "--topic", "orders", "--time", "earliest"))
	require.Regexp(t, `(?s)PartitionCount: 2.*retention.ms=86400000.*Leader: 0`, tool("TopicCommand", "--describe", "--topic", "orders"))
	require.Regexp(t, `g +orders +0 +5 +6 +1 `, tool("consumer.group.ConsumerGroupCommand", "--describe", "--group", "g"))
	require.Empty(t, said.String())
}
