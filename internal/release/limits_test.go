package release_test

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Nothing else warns of this: a 32-bit program builds, and its first log works.
func TestTheREADMEsLimitsSay64BitOnly(t *testing.T) {
	readme, err := fs.ReadFile(checkout(), "README.md")
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(readme), "\n## Limits\n")
	require.True(t, found, "the README has no section on limits")
	limits, _, _ := strings.Cut(rest, "\n## ")
	require.Contains(t, limits, "64-bit only")
}
