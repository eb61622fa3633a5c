// Package auth decides who a client is, by SASL or by a name and a password. It does
// no I/O on connections.
package auth

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/xdg-go/scram"

	"github.com/strake/strake/internal/reload"
	"github.com/strake/strake/internal/users"
)

// Patience is how long a client has to prove who it is.
const Patience = 10 * time.Second

var (
	// ErrRefused is all that a client learns of an unknown user or a wrong password.
	ErrRefused = errors.New("invalid user name or password")
	// ErrReadOnly is why a read-only user is refused what writes.
	ErrReadOnly = errors.New("this user is read-only")
)

// Users are those of a file, whose changes they follow. They are safe for concurrent use.
type Users struct {
	file      *reload.Value[users.File]
	passwords *passwords
}

// Open reads the users file at a path.
func Open(path string, logger *slog.Logger) (*Users, error) {
	report := func(err error) {
		if err != nil {
			logger.Error("cannot read the users file, and keeps the users from before", "error", err)
		} else {
			logger.Info("read the users file again", "file", path)
		}
	}
	file, err := reload.New(func() (*users.File, error) { return users.Read(path) }, report, path)
	if err != nil {
		return nil, fmt.Errorf("read the users file: %w", err)
	}
	return &Users{file: file, passwords: newPasswords()}, nil
}

// find makes up a user for a name that has none, so that both take the same course.
// No password matches its keys.
func (u *Users) find(name string) users.User {
	file := u.file.Current()
	madeUp := users.User{Name: name}
	for i, mechanism := range users.Mechanisms {
		salt := sign(sha256.New, file.Secret, mechanism.Name+" "+name)[:users.SaltBytes]
		key := make([]byte, mechanism.Hash().Size())
		madeUp.Credentials[i] = scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(salt), Iters: users.Iterations}, StoredKey: key, ServerKey: key}
	}
	if user, found := file.Find(name); found {
		return user
	}
	return madeUp
}

func sign(hash scram.HashGeneratorFcn, key []byte, text string) []byte {
	mac := hmac.New(hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// A Client is the other end of a connection.
type Client struct {
	// Address is its IP:PORT.
	Address string
	TLS     bool
}

func (c Client) host() netip.Addr {
	address, _ := netip.ParseAddrPort(c.Address) // the zero one is no loopback
	return address.Addr()
}

// MaySendPassword reports whether nobody on a network could read it.
func (c Client) MaySendPassword() bool { return c.TLS || c.host().IsLoopback() }

// A Login is a user who has given the right password. Nil stands for any client of a
// server that has no users.
type Login struct {
	users *Users // nil if another node has checked the password
	user  users.User
}

// Vouched returns the login of a client whom another node of the cluster has admitted.
func Vouched(readOnly bool) *Login { return &Login{user: users.User{ReadOnly: readOnly}} }

// ReadOnly returns the user's rights as they are now. It fails once the user has been
// removed or has got a new password.
func (l *Login) ReadOnly() (bool, error) {
	if l == nil {
		return false, nil
	}
	if l.users == nil {
		return l.user.ReadOnly, nil
	}
	now, found := l.users.file.Recent().Find(l.user.Name)
	if !found || !bytes.Equal(now.Credentials[0].StoredKey, l.user.Credentials[0].StoredKey) {
		return true, fmt.Errorf("user %q has been removed, or has a new password", l.user.Name)
	}
	return now.ReadOnly, nil
}

type loginKey struct{}

// NewContext returns a context that carries a login.
func NewContext(ctx context.Context, login *Login) context.Context {
	return context.WithValue(ctx, loginKey{}, login)
}

// FromContext returns the login that a context carries, or nil.
func FromContext(ctx context.Context) *Login {
	login, _ := ctx.Value(loginKey{}).(*Login)
	return login
}
