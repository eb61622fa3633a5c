package users

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
)

// sample has ann and, read-only, bob. Each one's password is the name and "-secret".
func sample(t testing.TB) string {
	text, err := os.ReadFile("testdata/version-1")
	require.NoError(t, err)
	return string(text)
}

func put(user User) func(*File) error {
	return func(f *File) error {
		f.Put(user)
		return nil
	}
}

func TestTheFirstVersionKeepsItsMeaning(t *testing.T) {
	file, err := parse(sample(t))
	require.NoError(t, err)
	require.Len(t, file.Users(), 2)
	for _, user := range file.Users() {
		require.Equal(t, user.Name == "bob", user.ReadOnly)
		for i, stored := range user.Credentials {
			derived, err := Mechanisms[i].Derive(user.Name+"-secret", stored.KeyFactors)
			require.NoError(t, err)
			require.Equal(t, stored, derived)
		}
	}
}

func TestAFileIsReadAsEditorsSaveIt(t *testing.T) {
	text := sample(t)
	want, err := parse(text)
	require.NoError(t, err)
	for _, saved := range []string{
		strings.ReplaceAll(text, "\n", "\r\n"), "\uFEFF" + text, strings.TrimSpace(text),
		"# ours\n\n" + strings.ReplaceAll(text, "\n", " \n\n\t\n"), strings.ReplaceAll(text, " ", " \t"),
		strings.ReplaceAll(text, "\n", "\r"), strings.Replace(text, "\nbob", "\n# reads only\rbob", 1),
	} {
		got, err := parse(saved)
		require.NoError(t, err)
		require.Equal(t, want.Users(), got.Users())
		require.Equal(t, want.Secret, got.Secret)
	}
}

func TestABadLineIsNamedAndNotQuoted(t *testing.T) {
	text := sample(t)
	for bad, reason := range map[string]string{
		"":                                  "the users file is empty",
		"# ours\n":                          "not a users file",
		"#\r\n#\rann:hunter2\n":             "line 3: not a users file",
		"ann:hunter2\n":                     "line 1: not a users file",
		text + "eve hunter2\n":              "line 4: want a name",
		text + "eve hunter2 x y\n":          "line 4: the rights must be",
		text + "eve read-only hunter2 y\n":  "line 4: the credential for SCRAM-SHA-256",
		text + strings.Split(text, "\n")[1]: `line 4: user "ann" is listed twice`,
		text[:len(text)-9]:                  "line 3: the credential for SCRAM-SHA-512",
		text[:30]:                           "line 1: the heading is damaged",
		strings.Replace(text, "$8192:", "$999999999:", 1): "4096 to 16384 iterations",
	} {
		_, err := parse(bad)
		require.ErrorContains(t, err, reason)
		require.NotContains(t, err.Error(), "hunter2")
	}
	_, err := parse("strake-users 2 in another form\n")
	require.ErrorIs(t, err, log.ErrNewerFormat)
}

func TestAnUpdateKeepsCommentsAndLinksAndMakesTheFilePrivate(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "users"), filepath.Join(dir, "link")
	require.NoError(t, os.WriteFile(path, []byte(sample(t)+"# ann is on call\n"), 0o644))
	require.NoError(t, os.Symlink("users", link))
	eve, err := New("eve", "hunter2", false)
	require.NoError(t, err)
	require.NoError(t, Update(link, func(f *File) error {
		require.True(t, f.Remove("ann"))
		require.False(t, f.Remove("#"))
		return put(eve)(f)
	}))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Regexp(t, `^strake-users 1 \S+\nbob .*\n# ann is on call\neve read-write .*\n$`, string(text))
	require.NotContains(t, string(text), "hunter2")
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
}

func TestAnUpdateKeepsAFileReadableByTheGroupThatItIsSharedWith(t *testing.T) {
	path := filepath.Join(t.TempDir(), "users")
	require.NoError(t, os.WriteFile(path, []byte(sample(t)), 0o600))
	require.NoError(t, os.Chmod(path, 0o640))
	group := os.Getegid()
	if os.Geteuid() == 0 {
		group = 4242
	}
	require.NoError(t, os.Chown(path, -1, group))
	require.NoError(t, Update(path, func(f *File) error {
		require.True(t, f.Remove("ann"))
		return nil
	}))
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o640), info.Mode())
	require.EqualValues(t, group, info.Sys().(*syscall.Stat_t).Gid)
}

func TestAnUpdateLeavesAnotherFileAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	require.NoError(t, os.WriteFile(path, []byte("mine\n"), 0o644))
	require.ErrorIs(t, Update(path, put(User{Name: "eve"})), errNoHeading)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "mine\n", string(text))
}

func TestUpdatesAtOnceLoseNone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "users")
	model, err := New("model", "secret", false)
	require.NoError(t, err)
	var updates sync.WaitGroup
	for i := range 8 {
		updates.Go(func() {
			assert.NoError(t, Update(path, put(User{Name: fmt.Sprint("user", i), Credentials: model.Credentials})))
		})
	}
	updates.Wait()
	file, err := Read(path)
	require.NoError(t, err)
	require.Len(t, file.Users(), 8)
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse(text)
		if err != nil {
			return
		}
		for _, user := range file.Users() {
			file.Put(user)
		}
		again, err := parse(file.text())
		require.NoError(t, err)
		require.Equal(t, file.Users(), again.Users())
	})
}
