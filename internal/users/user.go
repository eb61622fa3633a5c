// Package users reads and writes the file that lists a server's users. It holds what
// SCRAM needs to check a password, from which the password cannot be read back.
package users

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/xdg-go/scram"
)

// A Mechanism is one of SCRAM's.
type Mechanism struct {
	Name string
	Hash scram.HashGeneratorFcn
}

// Mechanisms are those for which a user has credentials, in their order.
var Mechanisms = [...]Mechanism{{"SCRAM-SHA-256", scram.SHA256}, {"SCRAM-SHA-512", scram.SHA512}}

const (
	// Iterations is the cost of a new credential. A client pays it for each connection.
	Iterations = 8192
	// SaltBytes is the size of a new credential's salt.
	SaltBytes = 24
	// These are the bounds that Kafka has.
	minIterations, maxIterations = 4096, 16384
)

// A User is one line of the file.
type User struct {
	Name        string
	ReadOnly    bool
	Credentials [len(Mechanisms)]scram.StoredCredentials
}

// A colon would end the name in basic authentication, and Java's SCRAM takes only ASCII.
var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@+=,/-]{0,254}$`)

// CheckName says why a name cannot be a user's.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return errors.New("a user's name has 1 to 255 ASCII letters, digits and _ and, after the first, any of . @ + = , / -")
	}
	return nil
}

// New returns a user whose credentials have fresh salts.
func New(name, password string, readOnly bool) (User, error) {
	if err := CheckName(name); err != nil {
		return User{}, err
	}
	user := User{Name: name, ReadOnly: readOnly}
	for i, mechanism := range Mechanisms {
		credential, err := mechanism.Derive(password, scram.KeyFactors{Salt: string(random(SaltBytes)), Iters: Iterations})
		if err != nil {
			return User{}, err
		}
		user.Credentials[i] = credential
	}
	return user, nil
}

func random(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// Derive hashes a password, which takes milliseconds. Like Kafka and its clients, it
// takes the bytes as they are, without SASLprep.
func (m Mechanism) Derive(password string, factors scram.KeyFactors) (scram.StoredCredentials, error) {
	client, err := m.Hash.NewClientUnprepped("", password, "")
	if err != nil {
		return scram.StoredCredentials{}, err
	}
	return client.GetStoredCredentialsWithError(factors)
}

// Rights returns "read-only" or "read-write".
func (u User) Rights() string {
	if u.ReadOnly {
		return "read-only"
	}
	return "read-write"
}

var encode = base64.StdEncoding.EncodeToString

// line writes each credential as RFC 5803 does.
func (u User) line() string {
	fields := []string{u.Name, u.Rights()}
	for i, c := range u.Credentials {
		fields = append(fields, fmt.Sprintf("%s$%d:%s$%s:%s", Mechanisms[i].Name, c.Iters, encode([]byte(c.Salt)), encode(c.StoredKey), encode(c.ServerKey)))
	}
	return strings.Join(fields, " ")
}

// parseUser quotes nothing in its errors, since a line may hold a password by mistake.
func parseUser(fields []string) (user User, err error) {
	if len(fields) != 2+len(Mechanisms) {
		return user, errors.New("want a name, its rights and two credentials, as 'strake user add' writes them")
	}
	user.Name, user.ReadOnly = fields[0], fields[1] == "read-only"
	if err := CheckName(user.Name); err != nil {
		return user, err
	}
	if fields[1] != user.Rights() {
		return user, errors.New("the rights must be read-only or read-write")
	}
	for i, mechanism := range Mechanisms {
		user.Credentials[i], err = mechanism.parse(fields[2+i])
		if err != nil {
			return user, err
		}
	}
	return user, nil
}

var credentialForm = regexp.MustCompile(`^([^$]+)\$(\d+):([^$]+)\$([^:]+):(.+)$`)

func (m Mechanism) parse(text string) (scram.StoredCredentials, error) {
	damaged := fmt.Errorf("the credential for %s is damaged", m.Name)
	parts := credentialForm.FindStringSubmatch(text)
	if parts == nil || parts[1] != m.Name {
		return scram.StoredCredentials{}, damaged
	}
	iterations, err := strconv.Atoi(parts[2])
	if err != nil || iterations < minIterations || iterations > maxIterations {
		return scram.StoredCredentials{}, fmt.Errorf("%w: want %d to %d iterations", damaged, minIterations, maxIterations)
	}
	salt, saltErr := base64.StdEncoding.DecodeString(parts[3])
	stored, storedErr := base64.StdEncoding.DecodeString(parts[4])
	server, serverErr := base64.StdEncoding.DecodeString(parts[5])
	size := m.Hash().Size()
	if errors.Join(saltErr, storedErr, serverErr) != nil || len(stored) != size || len(server) != size {
		return scram.StoredCredentials{}, damaged
	}
	return scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(salt), Iters: iterations}, StoredKey: stored, ServerKey: server}, nil
}
