package brokertest

import (
	"flag"
	"testing"

	"go.uber.org/goleak"
)

// Main runs a package's tests, and fails if they leave a goroutine. They mostly
// wait for polls and retries, so more run at once than there are processors,
// unless -parallel says otherwise.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}
