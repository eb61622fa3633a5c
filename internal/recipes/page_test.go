package recipes

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestThePagesCodeIsTheCodeThatIsTested(t *testing.T) {
	page, tested := readFile(t, "../../docs/recipes.md"), readFile(t, "recipes_test.go")
	blocks := goBlock.FindAllStringSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		code := "\n" + block[1]
		if !strings.HasPrefix(block[1], "func ") { // then it is from a function's body
			code = strings.TrimSuffix(strings.ReplaceAll(code, "\n", "\n\t"), "\t")
		}
		require.True(t, strings.Contains(tested, code), "recipes_test.go does not have:%s", code)
	}
}

func TestTheQueueTakesUnder25Lines(t *testing.T) {
	_, section, found := strings.Cut(readFile(t, "../../docs/recipes.md"), "\n## A queue")
	require.True(t, found)
	section, _, _ = strings.Cut(section, "\n## ")
	var code string
	for _, block := range goBlock.FindAllStringSubmatch(section, -1) {
		code += block[1]
	}
	require.Contains(t, code, "log.Open(")
	require.Contains(t, code, "func consume(")
	require.Less(t, strings.Count(code, "\n"), 25)
}
