package operate

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
)

func TestAnAnswerOfALaterReleaseIsRefused(t *testing.T) {
	_, err := Decode[Status](`{"version":2,"value":"anything"}`)
	require.ErrorIs(t, err, log.ErrNewerFormat)
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"version":1,"value":{"nodes":[{"id":1,"stored":0}],"troubled":[{"topic":"t","log_ends":{"1":5}}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		status, err := Decode[Status](text)
		if err != nil {
			return
		}
		first, err := Encode(status)
		require.NoError(t, err)
		status, err = Decode[Status](first)
		require.NoError(t, err)
		second, err := Encode(status)
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
