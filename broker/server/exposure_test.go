package server

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyLoopbackGoesWithoutAWarning(t *testing.T) {
	for host, warns := range map[string]bool{"127.0.0.1": false, "::1": false, "": true, "0.0.0.0": true, "192.0.2.1": true} {
		var said strings.Builder
		warnIfExposed(&net.TCPAddr{IP: net.ParseIP(host)}, Options{Logger: slog.New(slog.NewTextHandler(&said, nil))})
		require.Equal(t, warns, strings.Contains(said.String(), "no authentication"), host)
	}
}
