package server_test

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/certtest"
	"github.com/strake/strake/internal/users"
	"github.com/strake/strake/log"
)

// A caller is a user's name and a password.
type caller struct{ name, password string }

var (
	writingUser  = caller{"ann", "ann-secret"}
	readOnlyUser = caller{"bob", "bob-secret"}
	wrongCallers = []caller{{"ann", "bob-secret"}, {"eve", "ann-secret"}}
)

func (c caller) mechanisms() []sasl.Mechanism {
	auth := scram.Auth{User: c.name, Pass: c.password}
	return []sasl.Mechanism{auth.AsSha256Mechanism(), auth.AsSha512Mechanism(), plain.Auth{User: c.name, Pass: c.password}.AsMechanism()}
}

// A lockedNode has TLS, HTTP, the two users and a topic t.
type lockedNode struct {
	*node
	pair certtest.Pair
}

func usersFile(t *testing.T) string {
	text, err := os.ReadFile("../../internal/users/testdata/version-1")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "users")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func startLocked(t *testing.T, opts server.Options) lockedNode {
	pair := certtest.New(t)
	opts.TLS, opts.UsersFile, opts.HTTP = pair.Config, usersFile(t), "127.0.0.1:0"
	n := lockedNode{start(t, opts), pair}
	n.create("t", 1, nil)
	return n
}

func (n lockedNode) clientBy(mechanism sasl.Mechanism, opts ...kgo.Opt) *kgo.Client {
	return n.client(append(opts, kgo.DialTLSConfig(n.pair.Config), kgo.SASL(mechanism))...)
}

func (n lockedNode) dialTLS() socket {
	config := n.pair.Config.Clone()
	config.ServerName = "broker.test"
	return socket{tls.Client(n.dial().Conn, config)}
}

// offer returns a connection that has given a password by PLAIN, and the answer.
func (n lockedNode) offer(c caller) (socket, *kmsg.SASLAuthenticateResponse) {
	s := n.dialTLS()
	requireCode(n.t, nil, ask[*kmsg.SASLHandshakeResponse](n.t, s, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).ErrorCode)
	return s, ask[*kmsg.SASLAuthenticateResponse](n.t, s, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + c.name + "\x00" + c.password)})
}

func (n lockedNode) logIn(c caller) socket {
	s, answer := n.offer(c)
	requireCode(n.t, nil, answer.ErrorCode)
	return s
}

// call makes an HTTP request, with no password for the zero caller.
func (n lockedNode) call(c caller, route, body string) (status int, answer string) {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(n.ctx, method, "https://"+n.HTTPAddr()+path, strings.NewReader(body))
	require.NoError(n.t, err)
	if c != (caller{}) {
		req.SetBasicAuth(c.name, c.password)
	}
	resp, err := (&http.Transport{TLSClientConfig: n.pair.Config, DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(n.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(n.t, err)
	require.Equal(n.t, resp.StatusCode == http.StatusUnauthorized, resp.Header.Get("WWW-Authenticate") != "")
	return resp.StatusCode, string(text)
}

// requireHungUp checks that the server closes a connection without another byte.
func requireHungUp(t *testing.T, s socket, what ...any) {
	t.Helper()
	rest, err := io.ReadAll(s)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, what...)
	require.Empty(t, rest, what...)
}

func TestFranzGoConnectsOverTLSWithEachMechanism(t *testing.T) {
	t.Parallel()
	var said transcript.Text
	n := startLocked(t, server.Options{Logger: said.Warnings()})
	large := strings.Repeat("spans TLS records ", 10_000)
	for i, mechanism := range writingUser.mechanisms() {
		n.produce(n.clientBy(mechanism, kgo.ProducerBatchCompression(kgo.NoCompression())), "t", 0, large+mechanism.Name())
		consumer := n.clientBy(readOnlyUser.mechanisms()[i], kgo.ConsumeTopics("t"), kgo.ConsumerGroup("g"), kgo.FetchMaxWait(50*time.Millisecond))
		require.Equal(t, []string{large + mechanism.Name()}, n.poll(consumer, 1), "the group resumes from a read-only user's commit")
		require.NoError(t, consumer.CommitUncommittedOffsets(n.ctx))
		consumer.Close()
	}
	require.Empty(t, said.String())
}

func TestAnUnknownUserAndAWrongPasswordLookAlike(t *testing.T) {
	t.Parallel()
	var said transcript.Text
	n := startLocked(t, server.Options{Logger: said.Warnings()})
	messages := map[string]bool{}
	for _, c := range wrongCallers {
		for _, mechanism := range c.mechanisms() {
			err := n.clientBy(mechanism).Ping(n.ctx)
			require.ErrorIs(t, err, kerr.SaslAuthenticationFailed)
			messages[err.Error()] = true
		}
	}
	require.Len(t, messages, 1)
	require.NoError(t, n.Close())
	require.Contains(t, said.String(), "invalid user name or password")
	require.NotContains(t, said.String(), "-secret")
}

func TestSASLWorksWithoutTLSAndInItsFirstFraming(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{UsersFile: usersFile(t)})
	old := kversion.Stable()
	old.SetMaxKeyVersion(kmsg.SASLHandshake.Int16(), 0)
	for _, mechanism := range writingUser.mechanisms() {
		require.NoError(t, n.client(kgo.SASL(mechanism)).Ping(n.ctx))
		require.NoError(t, n.client(kgo.SASL(mechanism), kgo.MaxVersions(old)).Ping(n.ctx))
	}
	s := n.dial()
	requireCode(t, nil, ask[*kmsg.SASLHandshakeResponse](t, s, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}).ErrorCode)
	_, err := s.Write([]byte("\x00\x00\x00\x0a\x00ann\x00wrong"))
	require.NoError(t, err)
	requireHungUp(t, s)
}

func TestSASLOutOfTurnIsRefused(t *testing.T) {
	t.Parallel()
	n := startLocked(t, server.Options{})
	s := n.dialTLS()
	unknown := ask[*kmsg.SASLHandshakeResponse](t, s, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"})
	requireCode(t, kerr.UnsupportedSaslMechanism, unknown.ErrorCode)
	require.Equal(t, []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"}, unknown.SupportedMechanisms)
	requireHungUp(t, s)

	// A second password does not change the user, and a server with no users takes none.
	password := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00ann\x00ann-secret")}
	reader := n.logIn(readOnlyUser)
	for _, s := range []socket{n.dialTLS(), reader, start(t, server.Options{}).dial()} {
		requireCode(t, kerr.IllegalSaslState, ask[*kmsg.SASLAuthenticateResponse](t, s, password).ErrorCode)
	}
	requireCode(t, kerr.TopicAuthorizationFailed, reader.produce(t, produceRequest("t", 0, nil)).ErrorCode)
}

func TestAStrangerGetsSmallRequestsAndLittleTime(t *testing.T) {
	t.Parallel()
	var said transcript.Text
	n := startLocked(t, server.Options{Logger: said.Warnings()})
	large := n.dialTLS()
	require.NoError(t, binary.Write(large, binary.BigEndian, int32(8<<10+1)))
	requireHungUp(t, large)
	require.Contains(t, said.String(), "the limit is 8192")

	n = startLocked(t, server.Options{StallTimeout: 200 * time.Millisecond})
	silent, silentOnHTTP, busy := n.dial(), n.dialPort(n.HTTPAddr()), n.dialTLS()
	var err error
	for err == nil { // requests earn no time
		_, err = exchange[*kmsg.ApiVersionsResponse](busy, &kmsg.ApiVersionsRequest{})
	}
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	requireHungUp(t, silent)
	requireHungUp(t, silentOnHTTP)
}

func TestChangesToTheUsersFileReachOpenConnections(t *testing.T) {
	t.Parallel()
	n := startLocked(t, server.Options{})
	change := func(c caller, readOnly bool) {
		user, err := users.New(c.name, c.password, readOnly)
		require.NoError(t, err)
		require.NoError(t, users.Update(n.opts.UsersFile, func(f *users.File) error {
			f.Put(user)
			return nil
		}))
	}
	requireEnded := func(s socket, c caller) {
		_, answer := n.offer(c) // which also has the server look at the file at once
		requireCode(t, kerr.SaslAuthenticationFailed, answer.ErrorCode)
		require.NoError(t, s.send(&kmsg.MetadataRequest{}))
		requireHungUp(t, s)
	}
	ann, bob, eve := n.logIn(writingUser), n.logIn(readOnlyUser), caller{"eve", "pass wörd"}
	change(eve, false)
	demoted := n.logIn(eve)
	require.NoError(t, n.clientBy(eve.mechanisms()[1]).Ping(n.ctx))

	change(caller{"ann", "new"}, false)
	requireEnded(ann, writingUser)
	require.NoError(t, users.Update(n.opts.UsersFile, func(f *users.File) error {
		require.True(t, f.Remove("bob"))
		user, _ := f.Find("eve")
		user.ReadOnly = true
		f.Put(user)
		return nil
	}))
	requireEnded(bob, readOnlyUser)
	requireCode(t, kerr.TopicAuthorizationFailed, demoted.produce(t, produceRequest("t", 0, nil)).ErrorCode)

	require.NoError(t, os.Remove(n.opts.UsersFile))
	n.logIn(eve)
	requireEnded(n.dialTLS(), writingUser)
}

func TestAServerThatCannotBeLockedDoesNotStart(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "data")
	_, err := server.Start(dir, server.Options{UsersFile: dir + ".users"})
	require.ErrorIs(t, err, os.ErrNotExist)
	_, err = server.Start(dir, server.Options{TLS: new(tls.Config)})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	require.NoDirExists(t, dir)
}
