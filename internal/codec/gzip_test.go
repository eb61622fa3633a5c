package codec

import (
	"bytes"
	"compress/gzip"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGzipAgreesWithTheStandardLibrary(t *testing.T) {
	plain := text(100_000)
	ours, err := AppendGzip(nil, plain)
	require.NoError(t, err)
	r, err := gzip.NewReader(bytes.NewReader(ours))
	require.NoError(t, err)
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, plain, got)

	var theirs bytes.Buffer
	w := gzip.NewWriter(&theirs)
	_, err = w.Write(plain)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	requireDecodes(t, DecodeGzip, theirs.Bytes(), plain)
}

func TestGzipRefusesNothingAndAWrongChecksum(t *testing.T) {
	requireMalformed(t, DecodeGzip, nil)
	stream, err := AppendGzip(nil, text(100))
	require.NoError(t, err)
	stream[len(stream)-8] ^= 1
	requireMalformed(t, DecodeGzip, stream)
}
