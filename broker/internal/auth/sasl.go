package auth

import (
	"context"
	"errors"
	"strings"

	"github.com/strake/strake/internal/users"
)

const plainName = "PLAIN"

var errOtherIdentity = errors.New("the authorization id is not the user's name")

// A Conversation is the server's side of one SASL exchange.
type Conversation interface {
	// Step answers a client's message. The conversation is over once it returns a
	// login or an error, which is for the server's log and not for the client.
	Step(ctx context.Context, message []byte) (answer []byte, login *Login, err error)
}

// Mechanisms returns the names of those that a client may use.
func Mechanisms(client Client) (names []string) {
	for _, mechanism := range users.Mechanisms {
		names = append(names, mechanism.Name)
	}
	if client.MaySendPassword() {
		names = append(names, plainName)
	}
	return names
}

// Converse returns nil for a mechanism that the client may not use.
func (u *Users) Converse(client Client, name string) Conversation {
	for i, mechanism := range users.Mechanisms {
		if name == mechanism.Name {
			return &scramConversation{users: u, mechanism: i}
		}
	}
	if name == plainName && client.MaySendPassword() {
		return plainConversation{u, client}
	}
	return nil
}

// A plainConversation is RFC 4616's single message.
type plainConversation struct {
	users  *Users
	client Client
}

func (p plainConversation) Step(ctx context.Context, message []byte) ([]byte, *Login, error) {
	fields := strings.Split(string(message), "\x00")
	if len(fields) != 3 {
		return nil, nil, errors.New("a message of PLAIN has three fields")
	}
	actAs, name, password := fields[0], fields[1], fields[2]
	if actAs != "" && actAs != name {
		return nil, nil, errOtherIdentity
	}
	login, err := p.users.Check(ctx, p.client, name, password)
	return nil, login, err
}
