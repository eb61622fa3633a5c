package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/strake/strake/internal/certtest"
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

func TestPEMIsReadWholeAsEditorsSaveItOrElseRefused(t *testing.T) {
	t.Parallel()
	own, other := certtest.New(t), certtest.New(t)
	var parts []string
	for _, path := range []string{own.CertFile, other.CertFile, own.KeyFile} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		parts = append(parts, string(text))
	}
	save := func(text string) string {
		path := filepath.Join(t.TempDir(), "all.pem")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	clean, both := strings.Join(parts, ""), own.Config.RootCAs.Clone()
	both.AddCert(other.Config.Certificates[0].Leaf)
	for name, saved := range map[string]string{
		"CRLF":                       strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                         strings.ReplaceAll(clean, "\n", "\r"),
		"byte order marks":           "\uFEFF" + strings.Join(parts, "\uFEFF"),
		"joined with no end of line": strings.TrimSpace(parts[0]) + parts[1] + parts[2],
		"a block that is a comment":  "# -----BEGIN CERTIFICATE-----\n" + clean,
	} {
		path := save(saved)
		authorities, err := readAuthorities(path)
		require.NoError(t, err, name)
		require.True(t, both.Equal(authorities), name)
		pair, err := readKeyPair(path, path)
		require.NoError(t, err, name)
		require.Len(t, pair.Certificate, 2, name)
	}

	cut := save(parts[0] + parts[1][:100] + "\n" + parts[2])
	_, err := readAuthorities(cut)
	require.ErrorContains(t, err, "damaged or cut short")
	_, err = readKeyPair(cut, cut)
	require.ErrorContains(t, err, "damaged or cut short")
	_, err = readKeyPair(own.CertFile, save("-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----\n"))
	require.ErrorContains(t, err, "is encrypted")
}
