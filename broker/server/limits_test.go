package server_test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
)

func askVersions(s socket) error {
	_, err := exchange[*kmsg.ApiVersionsResponse](s, &kmsg.ApiVersionsRequest{})
	return err
}

func askHealth(s socket) error {
	if _, err := io.WriteString(s, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(s), nil)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestEachPortRefusesConnectionsBeyondTheLimitUntilOneCloses(t *testing.T) {
	t.Parallel()
	var said transcript.Text
	n := start(t, server.Options{HTTP: "127.0.0.1:0", MaxConnections: 2, Logger: said.Warnings()})
	// Whichever comes second finds the other port full.
	for address, use := range map[string]func(socket) error{n.Addr(): askVersions, n.HTTPAddr(): askHealth} {
		first, second := n.dialPort(address), n.dialPort(address)
		require.NoError(t, use(first))
		require.NoError(t, use(second))
		for range 3 {
			err := use(n.dialPort(address))
			require.Error(t, err)
			require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		}
		require.NoError(t, use(first))

		require.NoError(t, second.Close())
		eventually(t, func() bool { return use(n.dialPort(address)) == nil }, "its place is given to another")
		require.Error(t, use(n.dialPort(address)), "and to one alone")
	}
	require.Equal(t, 2, strings.Count(said.String(), "too many are open"), "one warning for each port")
}

func TestARequestThatTricklesInIsCutOff(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{HTTP: "127.0.0.1:0", StallTimeout: 200 * time.Millisecond})
	for address, beginning := range map[string]string{
		n.Addr():     "\x06\x40\x00\x00" + "\x00\x00\x00\x08\x00\x00\x00\x07",
		n.HTTPAddr(): "GET /healthz HTTP/1.1\r\nX-Slow: ",
	} {
		s := n.dialPort(address)
		_, err := io.WriteString(s, beginning)
		require.NoError(t, err)
		eventually(t, func() bool {
			_, err = io.WriteString(s, "x")
			return err != nil
		}, "the connection is closed")
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
}

func TestNegativeLimitsAreRefused(t *testing.T) {
	for _, opts := range []server.Options{{MaxConnections: -1}, {StallTimeout: -1}, {CleanInterval: -1}, {OffsetsRetention: -1}, {RequestMemory: -1}} {
		_, err := server.Start(t.TempDir(), opts)
		require.ErrorIs(t, err, log.ErrInvalidOptions)
	}
}
