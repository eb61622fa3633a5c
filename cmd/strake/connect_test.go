package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

func TestAPasswordIsTheOnlyLineOfItsInput(t *testing.T) {
	t.Parallel()
	for _, input := range []string{" a b ", " a b \n", " a b \r\n", "\uFEFF a b \r\n\r\n"} {
		password, err := readPassword(strings.NewReader(input))
		require.NoError(t, err)
		require.Equal(t, " a b ", password)
	}
	for input, reason := range map[string]string{
		"\n": "empty", "one\ntwo\n": "one line", "\xff\xfea\x00": "one line", strings.Repeat("x", 5000): "more than 1024 bytes",
	} {
		_, err := readPassword(strings.NewReader(input))
		require.ErrorContains(t, err, reason)
	}
}

func TestPlainWithoutTLSGoesOnlyToLoopback(t *testing.T) {
	t.Parallel()
	mechanism := loopbackOnly{plain.Auth{User: "ann", Pass: "secret"}.AsMechanism()}
	for _, address := range []string{"127.0.0.1:9092", "[::1]:9092", "localhost:9092"} {
		_, message, err := mechanism.Authenticate(t.Context(), address)
		require.NoError(t, err)
		require.Equal(t, "\x00ann\x00secret", string(message))
	}
	for _, address := range []string{"192.0.2.1:9092", "localhost.example.com:9092"} {
		_, _, err := mechanism.Authenticate(t.Context(), address)
		require.ErrorContains(t, err, "in clear")
	}
}
