package vfs_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
)

func loopback(t *testing.T) (sender, receiver *net.TCPConn) {
	t.Helper()
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	sender = must(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)))
	receiver = must(listener.AcceptTCP())
	t.Cleanup(func() { _, _ = sender.Close(), receiver.Close() })
	return sender, receiver
}

// sendfileOnly is a socket that refuses the plain copy.
type sendfileOnly struct{ *net.TCPConn }

func (sendfileOnly) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func (sendfileOnly) ReadFrom(io.Reader) (int64, error) { return 0, io.ErrClosedPipe }

func TestSendToUsesSendfileAndWaitsForAFullSocket(t *testing.T) {
	data := make([]byte, 2<<20)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	file := fileOf(t, vfs.At(t.TempDir()), "f", string(data))
	sender, receiver := loopback(t)
	require.NoError(t, sender.SetWriteBuffer(128<<10))
	received := make(chan []byte, 1)
	go func() { received <- must(io.ReadAll(receiver)) }()

	want := data[7 : len(data)-5]
	require.EqualValues(t, len(want), must(file.SendTo(sendfileOnly{sender}, 7, int64(len(want)))))
	require.NoError(t, sender.Close())
	require.True(t, bytes.Equal(want, <-received))
}

func TestSendToReportsAShortFile(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		file := fileOf(t, dir, "f", "abcdef")
		sender, receiver := loopback(t)
		var plain bytes.Buffer
		for _, w := range []io.Writer{sender, &plain} {
			require.EqualValues(t, 2, must(file.SendTo(w, 1, 2)))
			require.Zero(t, must(file.SendTo(w, 1, 0)))
			sent, err := file.SendTo(w, 4, 10)
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			require.EqualValues(t, 2, sent)
			require.ErrorIs(t, errOf(file.SendTo(w, 6, 1)), io.ErrUnexpectedEOF)
		}
		require.NoError(t, sender.Close())
		require.Equal(t, "bcef", string(must(io.ReadAll(receiver))))
		require.Equal(t, "bcef", plain.String())
		require.ErrorIs(t, errOf(file.SendTo(sender, 0, 1)), net.ErrClosed)
	})
}

func TestSendToCopiesWhereSendfileIsRefused(t *testing.T) {
	dir := vfs.At(t.TempDir())
	out := must(os.OpenFile(filepath.Join(dir.Path, "out"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer out.Close()
	require.EqualValues(t, 3, must(fileOf(t, dir, "f", "abcdef").SendTo(out, 2, 3)))
	require.Equal(t, "cde", contents(t, dir, "out"))
}
