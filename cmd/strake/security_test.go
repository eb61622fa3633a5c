package main

import (
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/strake/strake/broker/offsets"
	"github.com/strake/strake/internal/certtest"
)

// A lockedServe has a certificate of its own, which its clients must present too, and the
// users ann and, read-only, bob. Both have the one password.
type lockedServe struct {
	*served
	pair                   certtest.Pair
	password, passwordFile string
}

func startLockedServe(t *testing.T, password string, flags ...string) lockedServe {
	dir := t.TempDir()
	s := lockedServe{pair: certtest.New(t), password: password, passwordFile: filepath.Join(dir, "password")}
	require.NoError(t, os.WriteFile(s.passwordFile, []byte(password+"\r\n"), 0o600))
	users := filepath.Join(dir, "users")
	strakeOutput(t, password, "user", "add", users, "ann")
	strakeOutput(t, password, "user", "add", users, "bob", "--read-only")
	s.served = startServe(t, filepath.Join(dir, "data"),
		append(flags, "--users", users, "--tls-cert", s.pair.CertFile, "--tls-key", s.pair.KeyFile, "--tls-client-ca", s.pair.CertFile)...)
	return s
}

// flags returns those for reaching the server, with a prefix to each name and each value.
func (s lockedServe) flags(user, namePrefix, valuePrefix string) (flags []string) {
	for name, value := range map[string]string{
		"tls-ca": s.pair.CertFile, "tls-cert": s.pair.CertFile, "tls-key": s.pair.KeyFile, "tls-server-name": "broker.test",
		"sasl-user": user, "sasl-password-file": s.passwordFile,
	} {
		flags = append(flags, "--"+namePrefix+name, valuePrefix+value)
	}
	return flags
}

func (s lockedServe) post(user, password, path, body string) (status int, answer string) {
	req, err := http.NewRequestWithContext(s.ctx, http.MethodPost, "https://"+s.http+path, strings.NewReader(body))
	require.NoError(s.t, err)
	if user != "" {
		req.SetBasicAuth(user, password)
	}
	resp, err := (&http.Transport{TLSClientConfig: s.pair.Config, DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return resp.StatusCode, string(text)
}

func TestTheMirrorLagAndTheOffsetAPIWorkBetweenLockedServers(t *testing.T) {
	t.Parallel()
	east := startLockedServe(t, "of the east")
	west := startLockedServe(t, "of the west", append(east.flags("bob", "peer-", "east="), "--peer", "east="+east.addr)...)
	client := east.client(kgo.DialTLSConfig(east.pair.Config), kgo.SASL(scram.Auth{User: "ann", Pass: east.password}.AsSha256Mechanism()))
	require.NoError(t, client.ProduceSync(east.ctx, &kgo.Record{Topic: "t"}, &kgo.Record{Topic: "t"}).FirstErr())
	var position kadm.Offsets
	position.AddOffset("t", 0, 1, -1)
	require.NoError(t, kadm.NewClient(client).CommitAllOffsets(east.ctx, "g", position))

	mirror := slices.Concat([]string{"mirror", "--topic", "t", "--from", east.addr, "--to", west.addr}, east.flags("bob", "from-", ""))
	refused := startStrake(t, slices.Concat(mirror, west.flags("bob", "to-", ""))...)
	require.Equal(t, exitFailure, refused.exitStatus())
	require.Contains(t, refused.stderr.String(), "AUTHORIZATION_FAILED")
	strakeOutput(t, "", slices.Concat(mirror, west.flags("ann", "to-", ""), []string{"--to-sasl-mechanism", "plain"})...)

	const ofGroup = `{"cluster_name": "local", "group_name": "g", "offset_store": 2}`
	bodies := map[string]string{
		"/offsetSync": `{"src_cluster_name": "east", "dst_cluster_name": "local", "src_group_name": "g", "dst_group_name": "g",
			"src_offset_store": 2, "dst_offset_store": 2, "topic_name": "t"}`,
		"/listGroup": `{"cluster_name": "local"}`, "/groupSubscription": ofGroup, "/getConsumerOffsetInfo": ofGroup,
	}
	requireStatus := func(want int, user, password, path string) string {
		status, answer := west.post(user, password, path, bodies[path])
		require.Equal(t, want, status, "%s as %q: %s", path, user, answer)
		return answer
	}
	requireStatus(http.StatusForbidden, "bob", west.password, "/offsetSync")
	require.JSONEq(t, `{"group_list": []}`, requireStatus(http.StatusOK, "bob", west.password, "/listGroup"))
	requireStatus(http.StatusOK, "ann", west.password, "/offsetSync")
	handler, err := offsets.NewHandler(offsets.Options{})
	require.NoError(t, err)
	for _, pattern := range handler.Patterns() {
		path := strings.TrimPrefix(pattern, "POST ")
		requireStatus(http.StatusUnauthorized, "", "", path)
		requireStatus(http.StatusUnauthorized, "ann", east.password, path)
		if path != "/offsetSync" {
			require.Contains(t, requireStatus(http.StatusOK, "bob", west.password, path), `"g"`)
		}
	}

	require.Equal(t, "t:0:2\n", strakeOutput(t, "", slices.Concat([]string{"offsets", "--topic", "t", "--bootstrap-server", west.addr}, west.flags("bob", "", ""))...))
	lag := slices.Concat([]string{"lag", "--json", "--bootstrap-server", west.addr}, west.flags("bob", "", ""))
	require.Contains(t, strakeOutput(t, "", slices.Concat(lag, []string{"--sasl-mechanism", "SCRAM-SHA-512"})...), `"lag":1`)
	for reason, wrong := range map[string][]string{
		"invalid user name or password": {"--sasl-password-file", east.passwordFile},
		"unknown authority":             {"--tls-ca", east.pair.CertFile},
		"not other.test":                {"--tls-server-name", "other.test"},
	} {
		p := startStrake(t, slices.Concat(lag, wrong)...)
		require.Equal(t, exitFailure, p.exitStatus())
		require.Contains(t, p.stderr.String(), reason)
	}
}

func TestANewCertificateIsServedWithoutARestart(t *testing.T) {
	t.Parallel()
	old, renewed, clients := certtest.New(t), certtest.New(t), certtest.New(t)
	s := startServe(t, t.TempDir(), "--tls-cert", old.CertFile, "--tls-key", old.KeyFile, "--tls-client-ca", clients.CertFile)
	ping := func(trusted certtest.Pair, presented []tls.Certificate) error {
		return s.client(kgo.DialTLSConfig(&tls.Config{RootCAs: trusted.Config.RootCAs, Certificates: presented})).Ping(s.ctx)
	}
	require.Error(t, ping(old, nil))
	require.NoError(t, ping(old, clients.Config.Certificates))
	require.NoError(t, os.Rename(renewed.CertFile, old.CertFile))
	require.NoError(t, ping(old, clients.Config.Certificates), "until the key has come too")
	require.NoError(t, os.Rename(renewed.KeyFile, old.KeyFile))
	require.NoError(t, ping(renewed, clients.Config.Certificates))
}
