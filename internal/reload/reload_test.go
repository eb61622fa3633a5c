package reload

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAValueFollowsItsFileAndOutlastsABadOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "number")
		write := func(text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }
		reads := 0
		read := func() (*int, error) {
			reads++
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			n, err := strconv.Atoi(string(text))
			return &n, err
		}
		var reports []error
		write("1")
		v, err := New(read, func(err error) { reports = append(reports, err) }, path)
		require.NoError(t, err)
		require.Equal(t, 1, *v.Current())
		require.Equal(t, 1, reads)

		write("22")
		require.Equal(t, 1, *v.Recent())
		time.Sleep(interval)
		require.Equal(t, 22, *v.Recent())

		write("bad")
		require.Equal(t, 22, *v.Current())
		time.Sleep(interval)
		require.Equal(t, 22, *v.Current())
		require.Equal(t, 4, reads, "a read that failed is tried again")
		require.NoError(t, os.Remove(path))
		require.Equal(t, 22, *v.Current())
		write("4444")
		require.Equal(t, 4444, *v.Current())

		require.Len(t, reports, 4)
		for i, want := range []error{nil, strconv.ErrSyntax, os.ErrNotExist, nil} {
			require.ErrorIs(t, reports[i], want)
		}
	})
}
