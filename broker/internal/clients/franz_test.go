//go:build kafka

package clients

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const franzGo = "github.com/twmb/franz-go/pkg/kgo"

// builtIn names the directory of the programs, for the test's copy in the namespace.
const builtIn = "STRAKE_FRANZ_GO_DIR"

// Some of franz-go's tests dial fixed ports, which on this machine may be anybody's. So the
// test runs itself again in a network namespace, where all that listens is its own.
//
// KGO_TEST_RECORDS in the environment shortens the run, and KGO_RUN picks tests as -run does.
func TestFranzGoPassesItsOwnTests(t *testing.T) {
	if dir := os.Getenv(builtIn); dir != "" {
		runFranzGo(t, dir)
		return
	}
	// With a process namespace as well, nothing outlives the test.
	isolated := []string{"--map-root-user", "--net", "--pid", "--kill-child"}
	if output, err := exec.Command("unshare", append(isolated, "true")...).CombinedOutput(); err != nil {
		t.Skipf("no network namespace can be made here: %v: %s", err, output)
	}
	dir := t.TempDir()
	buildStrake(t, dir)
	mustRun(t, "go", "test", "-c", "-o", filepath.Join(dir, "kgo.test"), franzGo)
	mustRun(t, "go", "build", "-o", filepath.Join(dir, "test2json"), "cmd/test2json")
	source := mustRun(t, "go", "list", "-f", "{{.Dir}}", franzGo)
	require.NoError(t, os.Symlink(strings.TrimSpace(source), filepath.Join(dir, "source")))

	cmd := exec.CommandContext(t.Context(), "unshare", append(isolated, os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), builtIn+"="+dir)
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
}

// needsInternalTopic is not run. It waits for __consumer_offsets, and Strake keeps offsets in no topic.
const needsInternalTopic = "^TestConsumeRegex$"

// leftOut has the reasons for which tests may skip themselves.
var leftOut = []struct {
	tests  *regexp.Regexp
	reason string
}{
	{regexp.MustCompile(`848`), "Strake lacks KIP-848's group protocol"},
	{regexp.MustCompile(`Share`), "Strake lacks share groups"},
	{regexp.MustCompile(`^TestOAuthAuth$`), "Strake lacks OAUTHBEARER"},
	{regexp.MustCompile(`^TestIssueProduceBrokerTooOld`), "Strake advertises Produce 0 to 2, as Kafka does"},
}

func runFranzGo(t *testing.T, dir string) {
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	for _, i := range interfaces {
		require.Zero(t, i.Flags&net.FlagUp, "%s is up, so this is no new network namespace", i.Name)
	}
	mustRun(t, "ip", "link", "set", "lo", "up")
	b := serve(t, filepath.Join(dir, "strake"))
	users := filepath.Join(t.TempDir(), "users")
	add := exec.Command(b.program, "user", "add", users, "ann")
	add.Stdin = strings.NewReader("secret\n")
	require.NoError(t, add.Run())
	locked := serve(t, b.program, "--users", users)

	cmd := exec.Command(filepath.Join(dir, "test2json"), filepath.Join(dir, "kgo.test"),
		"-test.v=test2json", "-test.timeout=30m", "-test.run="+os.Getenv("KGO_RUN"), "-test.skip="+needsInternalTopic)
	cmd.Dir = filepath.Join(dir, "source") // one of the tests reads it
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+b.addr, "KGO_TEST_RF=1", "KGO_LOG_LEVEL=none",
		"KGO_TEST_SCRAM_SEEDS="+locked.addr, "KGO_TEST_SCRAM=ann:secret")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	said := map[string]string{}
	passed, skipped := 0, map[string]int{}
	for events := json.NewDecoder(stdout); events.More(); {
		var event struct{ Action, Test, Output string }
		require.NoError(t, events.Decode(&event))
		said[event.Test] = tail(said[event.Test] + event.Output)
		switch {
		case event.Action == "pass" && event.Test != "":
			passed++
		case event.Action == "skip":
			reason := reasonToLeaveOut(event.Test)
			assert.NotEmpty(t, reason, "%s", said[event.Test])
			skipped[reason]++
		case event.Action == "fail":
			t.Errorf("%s", strings.TrimSpace(said[event.Test]))
		}
	}
	require.NoError(t, cmd.Wait())
	require.Positive(t, passed)
	t.Logf("%d tests passed, and these were skipped: %v", passed, skipped)
}

func reasonToLeaveOut(test string) string {
	for _, l := range leftOut {
		if l.tests.MatchString(test) {
			return l.reason
		}
	}
	return ""
}
