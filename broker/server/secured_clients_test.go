//go:build kafka

package server_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/interop"
	"github.com/strake/strake/log"
)

func TestKcatConnectsOverTLSWithEachMechanism(t *testing.T) {
	var said transcript.Text
	n := startLocked(t, server.Options{Logger: said.Warnings()})
	kcat := func(c caller, mechanism, input string, args ...string) (string, error) {
		cmd := exec.CommandContext(n.ctx, "kcat", append([]string{
			"-b", n.Addr(), "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location=" + n.pair.CertFile,
			"-X", "sasl.mechanism=" + mechanism, "-X", "sasl.username=" + c.name, "-X", "sasl.password=" + c.password,
		}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	mechanisms := []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
	for _, mechanism := range mechanisms {
		out, err := kcat(writingUser, mechanism, mechanism+"\n", "-P", "-t", "t")
		require.NoError(t, err, out)
		out, err = kcat(readOnlyUser, mechanism, "", "-q", "-G", "g", "-e", "-X", "auto.offset.reset=earliest", "t")
		require.NoError(t, err, out)
		require.Equal(t, mechanism+"\n", out)
	}
	require.Empty(t, said.String())
	for _, mechanism := range mechanisms {
		out, err := kcat(wrongCallers[0], mechanism, "", "-L", "-m", "1")
		require.Error(t, err)
		require.Contains(t, out, "invalid user name or password")
		out, err = kcat(readOnlyUser, mechanism, "refused\n", "-P", "-t", "t")
		require.Error(t, err)
		require.Contains(t, out, "Topic authorization failed")
	}
	require.Equal(t, mechanisms, n.stored("t", 0, log.ReadUncommitted))
}

func TestJavaConnectsOverTLSWithEachMechanism(t *testing.T) {
	classpath, err := interop.Classpath(t.Context())
	require.NoError(t, err)
	n := startLocked(t, server.Options{})
	require.Equal(t, `PLAIN: read PLAIN, wrong password SaslAuthenticationException
SCRAM-SHA-256: read SCRAM-SHA-256, wrong password SaslAuthenticationException
SCRAM-SHA-512: read SCRAM-SHA-512, wrong password SaslAuthenticationException
produce ClusterAuthorizationException
produce without idempotence TopicAuthorizationException
transaction TransactionalIdAuthorizationException
create TopicAuthorizationException
delete TopicAuthorizationException
configure TopicAuthorizationException
delete group GroupAuthorizationException
`, run(t, "", "java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classpath, "testdata/Secured.java", n.Addr(), n.pair.CertFile))
}
