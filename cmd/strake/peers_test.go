package main

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func (s *served) produceNumbers(topic string, from, to int) {
	var records []*kgo.Record
	for n := from; n <= to; n++ {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(strconv.Itoa(n))})
	}
	require.NoError(s.t, s.client().ProduceSync(s.ctx, records...).FirstErr())
}

func TestTheCommandsInTheOffsetsPagePrintWhatItShows(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip(err)
	}
	west := startServe(t, t.TempDir())
	east := startServe(t, t.TempDir(), "--cluster-name", "east", "--peer", "west="+west.addr)
	east.produceNumbers("orders", 1, 10)
	var position kadm.Offsets
	position.AddOffset("orders", 0, 5, -1)
	require.NoError(t, kadm.NewClient(east.client()).CommitAllOffsets(east.ctx, "billing", position))

	page, err := os.ReadFile("../../docs/offsets.md")
	require.NoError(t, err)
	addresses := strings.NewReplacer("127.0.0.1:9092", east.addr, "127.0.0.1:9093", west.addr, "127.0.0.1:8080", east.http)
	// A command goes on over lines indented by four, and its output up to the next one.
	examples := regexp.MustCompile("(?m)^\\$ (.*\n(?:    .*\n)*)((?:[^$`].*\n)*)").FindAllStringSubmatch(string(page), -1)
	require.Len(t, examples, 9)
	for _, example := range examples {
		command, want := addresses.Replace(example[1]), example[2]
		sh := exec.CommandContext(east.ctx, "sh", "-c", command)
		sh.Env = append(os.Environ(), "no_proxy=127.0.0.1")
		got, err := sh.CombinedOutput()
		require.NoError(t, err, "%s%s", command, got)
		if strings.HasPrefix(command, "curl") {
			require.JSONEq(t, want, string(got), command)
		} else {
			require.Equal(t, want, string(got), command)
		}
	}
}

func TestAMirrorThatIsKilledSkipsNothing(t *testing.T) {
	t.Parallel()
	east, west := startServe(t, t.TempDir()), startServe(t, t.TempDir())
	args := []string{"mirror", "--from", east.addr, "--to", west.addr, "--topic", "t", "--follow"}
	west.produceNumbers("t", 0, 0)
	consumer, next := west.client(kgo.ConsumeTopics("t"), kgo.FetchMaxWait(100*time.Millisecond)), 0
	await := func(last int) {
		for next <= last {
			fetches := consumer.PollFetches(west.ctx)
			require.NoError(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				n, _ := strconv.Atoi(string(r.Value))
				require.LessOrEqual(t, n, next)
				next = max(next, n+1)
			}
		}
	}
	for round := range 3 {
		east.produceNumbers("t", 100*round+1, 100*round+50)
		mirror := startStrake(t, args...)
		await(100*round + 50)
		east.produceNumbers("t", 100*round+51, 100*round+100)
		await(100*round + 100)
		if round < 2 {
			require.NoError(t, mirror.Process.Kill())
			mirror.exitStatus()
		} else {
			require.NoError(t, mirror.Process.Signal(os.Interrupt))
			require.Equal(t, exitOK, mirror.exitStatus(), &mirror.stderr)
		}
	}
	again := startStrake(t, args[:len(args)-1]...)
	require.Equal(t, exitOK, again.exitStatus())
	require.Equal(t, "strake: copied 0 records\n", again.stderr.String(), "an interrupted mirror has recorded all that it copied")
}

func TestWrongCallsAboutClusters(t *testing.T) {
	t.Parallel()
	s := startServe(t, t.TempDir())
	serve := "serve " + t.TempDir() + " --listen 127.0.0.1:0 --http 127.0.0.1:0 "
	for _, test := range []struct {
		call   string
		status int
		reason string
	}{
		{"lag", exitUsage, `or --bootstrap-server`},
		{"lag --bootstrap-server 9092", exitUsage, "want HOST:PORT"},
		{"lag --group nobody --bootstrap-server " + s.addr, exitFailure, `unknown group "nobody"`},
		{"lag --bootstrap-server " + s.addr, exitOK, "found no group"},
		{"mirror --topic a/b --from " + s.addr + " --to " + s.addr, exitUsage, "invalid topic name"},
		{"mirror --topic t --from " + s.addr + " --to " + s.addr, exitFailure, `source: unknown topic "t"`},
		{serve + "--peer " + s.addr, exitUsage, "want NAME=HOST:PORT"},
		{serve + "--peer local=" + s.addr, exitUsage, `another cluster has the name "local"`},
		{serve + "--peer west=" + s.addr + " --peer-sasl-user east=ann", exitUsage, "--peer-sasl-user: want NAME=USER"},
		{serve + "--peer west=" + s.addr + " --peer-sasl-user west=ann", exitUsage, "either --peer-sasl-password-file or"},
		{"lag --sasl-user ann --sasl-password-env NO_SUCH --bootstrap-server " + s.addr, exitUsage, "empty or not set"},
		{"lag --tls-ca peers.go --bootstrap-server " + s.addr, exitUsage, "no certificate in PEM"},
		{"mirror --topic t --to-tls-key k --from " + s.addr + " --to " + s.addr, exitUsage, "--to-tls-key needs --to-tls-cert"},
	} {
		p := startStrake(t, strings.Fields(test.call)...)
		require.Equal(t, test.status, p.exitStatus(), test.call)
		require.Contains(t, p.stderr.String(), test.reason)
	}
}
