package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/strake/strake/internal/users"
)

// restFactor keeps wrong passwords to a tenth of one processor: after each, no other
// is hashed for this many times as long as it took.
const restFactor = 9

// passwords checks those that come in clear, which unlike SCRAM costs the server a
// slow hash. A right one is hashed once, and others take turns.
type passwords struct {
	// accepted has, for each user's name, a quick hash of the last right password.
	accepted sync.Map
	// A check waits in its host's line and then for the turn, so that a host with many
	// connections delays another by one check.
	seed  maphash.Seed
	lines [256]*semaphore.Weighted
	turn  *semaphore.Weighted
	// matches is the slow hash.
	matches func(user users.User, password string) bool
}

func newPasswords() *passwords {
	p := &passwords{seed: maphash.MakeSeed(), turn: semaphore.NewWeighted(1), matches: matches}
	for i := range p.lines {
		p.lines[i] = semaphore.NewWeighted(1)
	}
	return p
}

func matches(user users.User, password string) bool {
	stored := user.Credentials[0]
	derived, err := users.Mechanisms[0].Derive(password, stored.KeyFactors)
	return err == nil && hmac.Equal(derived.StoredKey, stored.StoredKey)
}

// Check returns [ErrRefused] for a wrong name or password, and the error of ctx if that
// ends while others are being checked.
func (u *Users) Check(ctx context.Context, client Client, name, password string) (*Login, error) {
	user := u.find(name)
	if err := u.passwords.check(ctx, client.host(), user, password); err != nil {
		return nil, fmt.Errorf("user %.64q: %w", name, err)
	}
	return &Login{u, user}, nil
}

func (p *passwords) check(ctx context.Context, host netip.Addr, user users.User, password string) error {
	// The key ties the quick hash to the credential, so it is void after a change.
	quick := sign(sha256.New, user.Credentials[0].StoredKey, password)
	if p.remembers(user.Name, quick) {
		return nil
	}
	line := p.lines[maphash.Comparable(p.seed, host)%uint64(len(p.lines))]
	if err := line.Acquire(ctx, 1); err != nil {
		return err
	}
	defer line.Release(1)
	if err := p.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	began := time.Now()
	if !p.remembers(user.Name, quick) && !p.matches(user, password) {
		time.AfterFunc(restFactor*time.Since(began), func() { p.turn.Release(1) })
		return ErrRefused
	}
	p.accepted.Store(user.Name, quick)
	p.turn.Release(1)
	return nil
}

func (p *passwords) remembers(name string, quick []byte) bool {
	known, found := p.accepted.Load(name)
	return found && hmac.Equal(known.([]byte), quick)
}
