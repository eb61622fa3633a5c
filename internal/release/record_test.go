package release_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const updateCommand = "go test ./internal/release -update"

var (
	errBreaking   = errors.New("programs written against a release would break")
	errUnrecorded = errors.New("the exported API has grown")
)

// checkRecord compares sorted features with those in a file. With update it
// records new ones, but never drops any.
func checkRecord(file string, features []string, update bool) error {
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	slices.Sort(recorded)
	lost, added := without(recorded, features), without(features, recorded)
	switch {
	case len(lost) > 0:
		return fmt.Errorf("%w: these lines of %s no longer hold (-), so restore them and add beside them\n%s%s",
			errBreaking, file, marked("- ", lost), marked("+ ", added))
	case update:
		return os.WriteFile(file, []byte(marked("", features)), 0o644)
	case len(added) > 0:
		return fmt.Errorf("%w: if this is to stay for good, record it with `%s`\n%s", errUnrecorded, updateCommand, marked("+ ", added))
	}
	return nil
}

func without(lines, sorted []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		_, found := slices.BinarySearch(sorted, line)
		return found
	})
}

func marked(mark string, lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(mark + line + "\n")
	}
	return text.String()
}

func recordOf(t *testing.T, features []string) string {
	file := filepath.Join(t.TempDir(), "api.txt")
	require.NoError(t, checkRecord(file, features, true))
	return file
}

func TestAnAdditionFailsUntilItIsRecorded(t *testing.T) {
	file, grown := recordOf(t, []string{"a", "c"}), []string{"a", "b", "c"}
	err := checkRecord(file, grown, false)
	require.ErrorIs(t, err, errUnrecorded)
	require.ErrorContains(t, err, updateCommand+"`\n+ b\n")
	require.NoError(t, checkRecord(file, grown, true))
	require.NoError(t, checkRecord(file, grown, false))
}

func TestALineLeavesTheRecordOnlyWithTheWholeFile(t *testing.T) {
	before, after := []string{"a", "b"}, []string{"a", "c"}
	file := recordOf(t, before)
	for _, update := range []bool{false, true} {
		err := checkRecord(file, after, update)
		require.ErrorIs(t, err, errBreaking)
		require.ErrorContains(t, err, "\n- b\n+ c\n")
		require.NoError(t, checkRecord(file, before, false), "the record has changed")
	}
	require.NoError(t, os.Remove(file))
	require.ErrorIs(t, checkRecord(file, after, false), errUnrecorded)
	require.NoError(t, checkRecord(file, after, true))
	require.NoError(t, checkRecord(file, after, false))
}
