//go:build kafka

package oracle

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"hash"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const userName, userPassword = "ann", "a password for tests"

// locked is a pair that requires SASL, and has one user.
var locked = &pair{
	kafkaSettings: []string{
		"listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
		"inter.broker.listener.name=PLAINTEXT",
		"sasl.mechanism.inter.broker.protocol=PLAIN",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		`listener.name.plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required ` +
			`username="` + userName + `" password="` + userPassword + `" user_` + userName + `="` + userPassword + `";`,
		"listener.name.plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"listener.name.plaintext.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"connection.failed.authentication.delay.ms=0",
	},
	strakeUsers: map[string]string{userName: userPassword},
	warmUp:      storeSCRAMCredentials,
}

// mechanisms are in the order of Kafka's numbers for those of SCRAM.
func mechanisms(auth scram.Auth) []sasl.Mechanism {
	plain := saslplain.Auth{Zid: auth.Zid, User: auth.User, Pass: auth.Pass}
	return []sasl.Mechanism{plain.AsMechanism(), auth.AsSha256Mechanism(), auth.AsSha512Mechanism()}
}

var rightUser = mechanisms(scram.Auth{User: userName, Pass: userPassword})

// storeSCRAMCredentials does nothing to Strake, where the user has them already.
func storeSCRAMCredentials(s *session) {
	for i, digest := range []func() hash.Hash{sha256.New, sha512.New} {
		if s.another().logIn("", 1, 2, rightUser[i+1]) {
			continue
		}
		const salt, iterations = "a salt for tests", 4096
		salted, err := pbkdf2.Key(digest, userPassword, []byte(salt), iterations, digest().Size())
		require.NoError(s, err)
		admin := s.another()
		require.True(s, admin.logIn("", 1, 2, rightUser[0]))
		do(admin, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
			Name: userName, Mechanism: int8(i + 1), Iterations: iterations, Salt: []byte(salt), SaltedPassword: salted,
		}}})
		for deadline := time.Now().Add(patience); !s.another().logIn("", 1, 2, rightUser[i+1]); {
			require.True(s, time.Now().Before(deadline), "the credentials do not take effect")
		}
	}
}

// scramValues are the nonce, the salt, the number of iterations and the server's proof.
var scramValues = regexp.MustCompile(`(^|,)([rsiv])=[^,]+`)

// logIn records each answer, and reports whether the client is satisfied. After a handshake
// of version 0 the messages go bare, and are not recorded.
func (s *session) logIn(label string, handshake, authenticate int16, mechanism sasl.Mechanism) bool {
	ask(s, label, &kmsg.SASLHandshakeRequest{Version: handshake, Mechanism: mechanism.Name()})
	conversation, message, err := mechanism.Authenticate(context.Background(), s.addr)
	require.NoError(s, err)
	for done := false; !done; {
		var challenge []byte
		if handshake == 0 {
			s.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
			challenge = s.read()
		} else {
			resp := ask(s, label, &kmsg.SASLAuthenticateRequest{Version: authenticate, SASLAuthBytes: message})
			if resp.ErrorCode != 0 {
				return false
			}
			challenge = slices.Clone(resp.SASLAuthBytes)
			resp.SASLAuthBytes = scramValues.ReplaceAll(challenge, []byte("$1$2"))
		}
		if s.closed {
			return false
		}
		done, message, err = conversation.Challenge(challenge)
		require.NoError(s, err)
	}
	return true
}

// probe shows whether a connection is served.
func (s *session) probe(label string) {
	ask(s, label, &kmsg.ListGroupsRequest{})
	s.hangUp()
}

func tryEachLogin(s *session, handshake, authenticate int16) {
	for _, attempt := range []struct {
		label    string
		auth     scram.Auth
		admitted bool
	}{
		{"the right password", scram.Auth{User: userName, Pass: userPassword}, true},
		{"a user who acts as itself", scram.Auth{Zid: userName, User: userName, Pass: userPassword}, true},
		{"a user who acts as another", scram.Auth{Zid: "bob", User: userName, Pass: userPassword}, false},
		{"a wrong password", scram.Auth{User: userName, Pass: "another"}, false},
	} {
		for _, mechanism := range mechanisms(attempt.auth) {
			require.Equal(s, attempt.admitted, s.logIn(attempt.label, handshake, authenticate, mechanism), "%s, by %s", attempt.label, mechanism.Name())
			s.probe(attempt.label)
		}
	}
}

func TestSASLHandshakeWithUsers(t *testing.T) {
	locked.compareVersions(t, kmsg.SASLHandshake, func(s *session, v int16) {
		tryEachLogin(s, v, 1)
		for _, mechanism := range []string{"GSSAPI", "plain", ""} {
			ask(s, "an unknown mechanism", &kmsg.SASLHandshakeRequest{Version: v, Mechanism: mechanism})
			s.probe("an unknown mechanism")
		}
		s.probe("no handshake")

		ask(s, "before a handshake", &kmsg.ApiVersionsRequest{})
		ask(s, "after ApiVersions", &kmsg.SASLHandshakeRequest{Version: v, Mechanism: "PLAIN"})
		s.probe("only a handshake")
	})
}

func TestSASLAuthenticateWithUsers(t *testing.T) {
	locked.compareVersions(t, kmsg.SASLAuthenticate, func(s *session, v int16) {
		tryEachLogin(s, 1, v)
		first := func(label, mechanism, message string) {
			do(s, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
			resp := ask(s, label, &kmsg.SASLAuthenticateRequest{Version: v, SASLAuthBytes: []byte(message)})
			resp.SASLAuthBytes = scramValues.ReplaceAll(resp.SASLAuthBytes, []byte("$1$2"))
			s.hangUp()
		}
		first("an unknown user of PLAIN", "PLAIN", "\x00bob\x00secret")
		first("an unknown user of SCRAM", "SCRAM-SHA-256", "n,,n=bob,r=nonce")
		first("an extension of SCRAM", "SCRAM-SHA-256", "n,,n=ann,r=nonce,tokenauth=false")
		for _, message := range []string{"", "ann", "\x00ann\x00", "\x00\x00secret"} {
			first("a malformed message", "PLAIN", message)
			first("a malformed message", "SCRAM-SHA-512", message)
		}

		ask(s, "no handshake", &kmsg.SASLAuthenticateRequest{Version: v, SASLAuthBytes: []byte("\x00ann\x00" + userPassword)})
		s.probe("no handshake")

		require.True(s, s.logIn("the right password", 1, v, rightUser[0]))
		ask(s, "after a login", &kmsg.SASLAuthenticateRequest{Version: v, SASLAuthBytes: []byte("\x00ann\x00" + userPassword)})
		s.probe("after a login")

		// A client does this when its session is about to expire.
		require.True(s, s.logIn("the right password", 1, v, rightUser[0]))
		ask(s, "a second login", &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	})
}
