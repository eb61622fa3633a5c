//go:build unix

package codec

import (
	"os"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A fault on any goroutine but the caller's would end the test binary.
func TestFaultInTheInputPanicsOnTheCallingGoroutine(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		plain := text(testLimit)
		stream := f.stream(t, plain)
		mapping, err := unix.Mmap(-1, 0, len(stream), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
		require.NoError(t, err)
		defer func() { require.NoError(t, unix.Munmap(mapping)) }()
		copy(mapping, stream)

		pageSize := os.Getpagesize()
		for eighth := range 8 {
			page := mapping[len(mapping)/pageSize*eighth/8*pageSize:][:pageSize]
			require.NoError(t, unix.Mprotect(page, unix.PROT_NONE))
			require.Panics(t, func() { _, _ = f.decode(nil, mapping, testLimit) })
			require.NoError(t, unix.Mprotect(page, unix.PROT_READ))
			requireDecodes(t, f.decode, mapping, plain)
		}
	})
}
