package auth

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"hash/maphash"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/users"
)

var local = Client{Address: "127.0.0.1:1"}

// open returns ann and bob. Each one's password is the name and "-secret".
func open(t testing.TB) *Users {
	u, err := Open("../../../internal/users/testdata/version-1", slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return u
}

func TestPlainIsOfferedOnlyWithTLSOrOnLoopback(t *testing.T) {
	u := open(t)
	for client, offered := range map[Client]bool{
		local: true, {Address: "[::1]:1"}: true, {Address: "192.0.2.1:1", TLS: true}: true, {Address: "192.0.2.1:1"}: false, {}: false,
	} {
		require.Equal(t, offered, u.Converse(client, "PLAIN") != nil, client)
		require.Equal(t, offered, strings.Contains(strings.Join(Mechanisms(client), " "), "PLAIN"), client)
		require.NotNil(t, u.Converse(client, "SCRAM-SHA-512"))
	}
}

func TestNobodyActsAsAnother(t *testing.T) {
	u := open(t)
	for mechanism, message := range map[string]string{"PLAIN": "ann\x00bob\x00bob-secret", "SCRAM-SHA-256": "n,a=ann,n=bob,r=x"} {
		_, _, err := u.Converse(local, mechanism).Step(t.Context(), []byte(message))
		require.ErrorIs(t, err, errOtherIdentity)
	}
}

// challenge returns the nonce, the salt and the iterations of the server's first message.
func challenge(t *testing.T, c Conversation, name string) []string {
	answer, _, err := c.Step(t.Context(), []byte("n,,n="+name+",r=mine"))
	require.NoError(t, err)
	return strings.Split(string(answer), ",")
}

func TestAnUnknownUserGetsAChallengeLikeAKnownOne(t *testing.T) {
	salts := map[string]bool{}
	for _, mechanism := range users.Mechanisms {
		known := challenge(t, open(t).Converse(local, mechanism.Name), "ann")
		for _, name := range []string{"eve", "mallory"} {
			unknown := challenge(t, open(t).Converse(local, mechanism.Name), name)
			require.Len(t, unknown[1], len(known[1]))
			require.Equal(t, known[2], unknown[2])
			require.Equal(t, unknown[1:], challenge(t, open(t).Converse(local, mechanism.Name), name)[1:], "after a restart")
			salts[unknown[1]] = true
		}
	}
	require.Len(t, salts, 4)
}

func TestAProofMayRepeatTheClientsNonceButNotChangeTheServers(t *testing.T) {
	u := open(t)
	prove := func(password string, nonce func(servers string) string) error {
		c := u.Converse(local, "SCRAM-SHA-256")
		first := challenge(t, c, "ann")
		salt, err := base64.StdEncoding.DecodeString(first[1][2:])
		require.NoError(t, err)
		salted, err := pbkdf2.Key(sha256.New, password, salt, users.Iterations, sha256.Size)
		require.NoError(t, err)
		unproven := "c=biws,r=" + nonce(first[0][2:])
		transcript := "n=ann,r=mine," + strings.Join(first, ",") + "," + unproven
		proof := sign(sha256.New, salted, "Client Key")
		stored := sha256.Sum256(proof)
		subtle.XORBytes(proof, proof, sign(sha256.New, stored[:], transcript))

		answer, login, err := c.Step(t.Context(), []byte(unproven+",p="+base64.StdEncoding.EncodeToString(proof)))
		require.Equal(t, err == nil, login != nil)
		if err == nil {
			require.Equal(t, "v="+base64.StdEncoding.EncodeToString(sign(sha256.New, sign(sha256.New, salted, "Server Key"), transcript)), string(answer))
		}
		return err
	}
	for _, prefix := range []string{"", "mine"} {
		require.NoError(t, prove("ann-secret", func(servers string) string { return prefix + servers }))
		require.ErrorIs(t, prove("wrong", func(servers string) string { return prefix + servers }), ErrRefused)
		require.ErrorIs(t, prove("ann-secret", func(string) string { return prefix + "mineOfAnEarlierExchange" }), ErrRefused)
	}
}

func TestARightPasswordIsHashedOnceAndAnUnknownUsersLikeAWrongOne(t *testing.T) {
	u, hashed := open(t), 0
	u.passwords.matches = func(user users.User, password string) bool {
		hashed++
		return matches(user, password)
	}
	for range 3 {
		_, err := u.Check(t.Context(), local, "ann", "ann-secret")
		require.NoError(t, err)
	}
	require.Equal(t, 1, hashed)
	for _, name := range []string{"ann", "eve"} {
		_, err := u.Check(t.Context(), local, name, "bob-secret")
		require.ErrorIs(t, err, ErrRefused)
	}
	require.Equal(t, 3, hashed)
}

func TestWrongPasswordsGetATenthOfAProcessorAndHoldUpNoOtherHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cost, guesses = time.Millisecond, 100
		p := newPasswords()
		p.matches = func(_ users.User, password string) bool {
			time.Sleep(cost)
			return password == "right"
		}
		guesser := netip.MustParseAddr("192.0.2.1")
		other := guesser
		for maphash.Comparable(p.seed, other)%uint64(len(p.lines)) == maphash.Comparable(p.seed, guesser)%uint64(len(p.lines)) {
			other = other.Next()
		}
		took := func(host netip.Addr) time.Duration {
			began := time.Now()
			require.NoError(t, p.check(t.Context(), host, users.User{Name: "ann"}, "right"))
			return time.Since(began)
		}
		began := time.Now()
		var guessing sync.WaitGroup
		for range guesses {
			guessing.Go(func() { assert.ErrorIs(t, p.check(t.Context(), guesser, users.User{Name: "ann"}, "wrong"), ErrRefused) })
		}
		synctest.Wait()
		require.LessOrEqual(t, took(other), 21*cost)
		require.Zero(t, took(guesser), "a password that has been accepted waits for nothing")

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, p.check(ended, guesser, users.User{Name: "bob"}, "right"), context.Canceled)
		guessing.Wait()
		require.GreaterOrEqual(t, time.Since(began), 10*cost*(guesses-1))
	})
}

func FuzzConversation(f *testing.F) {
	f.Add("n,,n=ann,r=mine", "c=biws,r=mine,p=AAAA")
	f.Add("\x00ann\x00wrong", "")
	u := open(f)
	u.passwords.matches = func(users.User, string) bool { return false }
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, mechanism := range Mechanisms(local) {
			c := u.Converse(local, mechanism)
			_, login, err := c.Step(t.Context(), []byte(first))
			if err == nil && login == nil {
				_, login, err = c.Step(t.Context(), []byte(second))
			}
			require.Error(t, err)
			require.Nil(t, login)
		}
	})
}
