package users

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/strake/strake/log"
)

const (
	magic       = "strake-users"
	version     = 1
	secretBytes = 32
	// maxFileBytes has room for about 40,000 users.
	maxFileBytes = 16 << 20
)

var (
	errNoHeading = errors.New("not a users file in UTF-8: it must begin with \"" + magic + "\", as 'strake user add' writes it")
	errEmpty     = errors.New("the users file is empty: 'strake user add' writes its first user")
	errTooLarge  = fmt.Errorf("a users file has at most %d MiB", maxFileBytes>>20)
)

// A File is the contents of a users file.
type File struct {
	// Secret makes up the salts of users that do not exist. It is kept in the file so
	// that those stay the same across restarts, as real ones do.
	Secret []byte
	users  map[string]User
	// lines are kept so that a change leaves comments where they are.
	lines []string
}

func newFile() *File {
	secret := random(secretBytes)
	return &File{Secret: secret, users: map[string]User{}, lines: []string{fmt.Sprintf("%s %d %s", magic, version, encode(secret))}}
}

// Read reads the file at a path. One of a later release gives [log.ErrNewerFormat].
func Read(path string) (*File, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	text, err := io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	file, err := parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

var toLF = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func parse(text string) (*File, error) {
	if text == "" {
		return nil, errEmpty
	}
	if len(text) > maxFileBytes {
		return nil, errTooLarge
	}
	f := &File{users: map[string]User{}}
	for line := range strings.Lines(toLF.Replace(strings.TrimPrefix(text, "\uFEFF"))) {
		f.lines = append(f.lines, strings.TrimSuffix(line, "\n"))
		if err := f.parseLine(strings.Fields(line)); err != nil {
			return nil, fmt.Errorf("line %d: %w", len(f.lines), err)
		}
	}
	if f.Secret == nil {
		return nil, errNoHeading
	}
	return f, nil
}

func (f *File) parseLine(fields []string) (err error) {
	if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
		return nil
	}
	if f.Secret == nil {
		f.Secret, err = parseHeading(fields)
		return err
	}
	user, err := parseUser(fields)
	if err != nil {
		return err
	}
	if _, taken := f.users[user.Name]; taken {
		return fmt.Errorf("user %q is listed twice", user.Name)
	}
	f.users[user.Name] = user
	return nil
}

func parseHeading(fields []string) (secret []byte, err error) {
	if len(fields) < 2 || fields[0] != magic {
		return nil, errNoHeading
	}
	found, err := strconv.ParseUint(fields[1], 10, 64)
	if err == nil && found > version {
		return nil, fmt.Errorf("%w: the users file has version %d, and this release reads %d", log.ErrNewerFormat, found, version)
	}
	secret, err = base64.StdEncoding.DecodeString(fields[len(fields)-1])
	if err != nil || found != version || len(fields) != 3 || len(secret) != secretBytes {
		return nil, errors.New("the heading is damaged: want " + magic + ", a version and a secret")
	}
	return secret, nil
}

func (f *File) text() string { return strings.Join(f.lines, "\n") + "\n" }

// Find returns the user of a name.
func (f *File) Find(name string) (User, bool) {
	user, found := f.users[name]
	return user, found
}

// Users returns all of them, by name.
func (f *File) Users() []User {
	return slices.SortedFunc(maps.Values(f.users), func(a, b User) int { return strings.Compare(a.Name, b.Name) })
}

// Put adds a user, or replaces the one of its name.
func (f *File) Put(user User) {
	if at := f.lineOf(user.Name); at >= 0 {
		f.lines[at] = user.line()
	} else {
		f.lines = append(f.lines, user.line())
	}
	f.users[user.Name] = user
}

// Remove reports whether there was a user of the name.
func (f *File) Remove(name string) bool {
	at := f.lineOf(name)
	if at < 0 {
		return false
	}
	f.lines = slices.Delete(f.lines, at, at+1)
	delete(f.users, name)
	return true
}

func (f *File) lineOf(name string) int {
	return slices.IndexFunc(f.lines, func(line string) bool {
		user, err := parseUser(strings.Fields(line))
		return err == nil && user.Name == name
	})
}
