package auth

import (
	"context"
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/xdg-go/scram"

	"github.com/strake/strake/internal/users"
)

// The library's own errors are not passed on, since they quote the client's message,
// which may be a password meant for another mechanism.
var errMalformed = errors.New("malformed SCRAM message")

// A scramConversation is RFC 5802's two rounds.
type scramConversation struct {
	users     *Users
	mechanism int // an index of users.Mechanisms

	// These are set by the first round.
	library                  *scram.ServerConversation
	user                     users.User
	clientFirst, serverFirst string
}

func (s *scramConversation) Step(_ context.Context, message []byte) ([]byte, *Login, error) {
	if s.library == nil {
		err := s.first(string(message))
		return []byte(s.serverFirst), nil, err
	}
	answer, valid := s.final(string(message))
	if !valid {
		return nil, nil, fmt.Errorf("user %.64q: %w", s.user.Name, ErrRefused)
	}
	return []byte(answer), &Login{s.users, s.user}, nil
}

func (s *scramConversation) first(message string) error {
	server, err := users.Mechanisms[s.mechanism].Hash.NewServer(func(name string) (scram.StoredCredentials, error) {
		s.user = s.users.find(name)
		return s.user.Credentials[s.mechanism], nil
	})
	if err != nil {
		return err
	}
	s.library = server.NewConversation()
	answer, err := s.library.Step(message)
	if err != nil {
		return errMalformed
	}
	if actAs := s.library.AuthzID(); actAs != "" && actAs != s.user.Name {
		return errOtherIdentity
	}
	s.clientFirst, s.serverFirst = message, answer
	return nil
}

func (s *scramConversation) final(message string) (answer string, valid bool) {
	answer, err := s.library.Step(message)
	if err != nil {
		return s.finalWithNonceRepeated(message)
	}
	return answer, s.library.Valid()
}

// finalWithNonceRepeated checks the last message of an older librdkafka, such as 2.0,
// which puts its own nonce once more before the server's. The library refuses that, and
// the message cannot be mended for it, since the proof covers it.
func (s *scramConversation) finalWithNonceRepeated(message string) (answer string, valid bool) {
	// The library has accepted the first message, so it has these fields.
	first := strings.Split(s.clientFirst, ",")
	header, bare, clientNonce := first[0]+","+first[1]+",", strings.Join(first[2:], ","), first[3]
	nonce, _, _ := strings.Cut(strings.TrimPrefix(s.serverFirst, "r="), ",")
	unproven := "c=" + base64.StdEncoding.EncodeToString([]byte(header)) + "," + clientNonce + nonce

	hash, credential := users.Mechanisms[s.mechanism].Hash, s.user.Credentials[s.mechanism]
	encoded, expected := strings.CutPrefix(message, unproven+",p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	if !expected || err != nil || len(proof) != len(credential.StoredKey) {
		return "", false
	}
	transcript := bare + "," + s.serverFirst + "," + unproven
	clientKey := make([]byte, len(proof))
	subtle.XORBytes(clientKey, proof, sign(hash, credential.StoredKey, transcript))
	stored := hash()
	stored.Write(clientKey)
	if !hmac.Equal(stored.Sum(nil), credential.StoredKey) {
		return "", false
	}
	return "v=" + base64.StdEncoding.EncodeToString(sign(hash, credential.ServerKey, transcript)), true
}
