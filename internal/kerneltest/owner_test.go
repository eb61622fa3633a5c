package kerneltest

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// churn makes every kind of file that a log has, in it and in its store.
func churn(t *testing.T, data string) {
	l, err := log.Open(filepath.Join(data, "orders-0"), log.Options{Tier: log.Tier{URL: "file://" + data + "/store"}})
	require.NoError(t, err)
	start := l.Offsets().LogEnd
	for range 3 {
		_, err := l.Append(record.Record{Value: []byte("a")}, record.Record{Value: []byte("b")})
		require.NoError(t, errors.Join(err, l.Roll()))
	}
	require.NoError(t, errors.Join(l.TruncateTo(start+5), l.DeleteBefore(start+1)))
	_, err = l.Append(record.Record{Value: []byte("c")})
	require.NoError(t, err)
	_, err = l.Clean(t.Context())
	require.NoError(t, errors.Join(err, l.Close()))
}

const churnVariable = "STRAKE_TEST_CHURN"

// sharedData returns a directory that other users can reach, and a function that
// runs churn there as one of them. In that process it runs churn and returns nothing.
func sharedData(t *testing.T) (data string, churnAs func(user, group uint32)) {
	if data := os.Getenv(churnVariable); data != "" {
		syscall.Umask(0o022)
		churn(t, data)
		return "", nil
	}
	if os.Geteuid() != 0 {
		t.Skip("acting as other users needs root")
	}
	top := t.TempDir()
	require.NoError(t, errors.Join(os.Chmod(top, 0o755), os.Chmod(filepath.Dir(top), 0o755)))
	binary, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		t.Skip(err)
	}
	data = filepath.Join(top, "data")
	require.NoError(t, errors.Join(os.WriteFile(filepath.Join(top, "test"), binary, 0o755), os.Mkdir(data, 0o750)))
	return data, func(user, group uint32) {
		cmd := exec.CommandContext(t.Context(), filepath.Join(top, "test"), "-test.run", "^"+t.Name()+"$")
		cmd.Dir, cmd.Env = top, []string{churnVariable + "=" + data}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user, Groups: []uint32{group}}}
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "as user %d: %s", user, output)
	}
}

func TestFilesThatRootMakesGetTheOwnerAndModeOfTheirDirectory(t *testing.T) {
	const service = 54321
	data, churnAs := sharedData(t)
	if churnAs == nil {
		return
	}
	require.NoError(t, os.Chown(data, service, service))
	churn(t, data)
	require.NoError(t, filepath.Walk(data, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		owner, mode := info.Sys().(*syscall.Stat_t), fs.FileMode(0o640)
		if info.IsDir() {
			mode = 0o750
		}
		require.Equal(t, [3]uint32{service, service, uint32(mode)}, [3]uint32{owner.Uid, owner.Gid, uint32(info.Mode().Perm())}, path)
		return nil
	}))
	churnAs(service, service)
	churn(t, data)
	churnAs(service, service)
}

func TestUsersOfOneGroupTakeTurnsAtALog(t *testing.T) {
	const group = 54320
	data, churnAs := sharedData(t)
	if churnAs == nil {
		return
	}
	require.NoError(t, errors.Join(os.Chown(data, 0, group), os.Chmod(data, 0o770|fs.ModeSetgid)))
	for _, user := range []uint32{54321, 54322, 54321} {
		churnAs(user, group)
	}
}

func TestRootKeepsALogUsableInAStickyDirectoryAndAsPrivateAsItWas(t *testing.T) {
	const service = 54321
	data, churnAs := sharedData(t)
	if churnAs == nil {
		return
	}
	dir := filepath.Join(data, "orders-0")
	require.NoError(t, errors.Join(os.Chown(data, service, service), os.Mkdir(dir, 0o700), os.Chmod(dir, 0o777|fs.ModeSticky)))
	churnAs(service, service)
	require.NoError(t, os.Chmod(filepath.Join(dir, "strake-state"), 0o600))
	churn(t, data)
	segments, err := filepath.Glob(filepath.Join(dir, "*.log"))
	require.NoError(t, err)
	info, err := os.Stat(segments[len(segments)-1])
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode())
	churnAs(service, service)
}
