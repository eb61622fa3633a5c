package gate_test

import (
	"log/slog"
	"net"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/gate"
)

// A scriptedListener returns its errors in turn.
type scriptedListener struct {
	net.Listener
	errs []error
}

func (l *scriptedListener) Accept() (net.Conn, error) {
	err := l.errs[0]
	l.errs = l.errs[1:]
	return nil, err
}

func TestAcceptOutlastsAShortageAndEndsWithItsListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var said strings.Builder
		script := &scriptedListener{errs: []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, nil, net.ErrClosed}}
		listener := gate.Patient(script, slog.New(slog.NewTextHandler(&said, nil)))
		_, err := listener.Accept()
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(said.String(), "cannot accept"))
		_, err = listener.Accept()
		require.ErrorIs(t, err, net.ErrClosed)
	})
}
