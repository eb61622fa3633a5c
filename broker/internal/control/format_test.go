package control

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
)

func readSample(t testing.TB, name string) [][]byte {
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return slices.Collect(bytes.Lines(data))
}

func replaySample(t testing.TB) *Image {
	image := new(Image)
	for _, line := range readSample(t, "commands-1.jsonl") {
		command, err := Decode[Command](line)
		require.NoError(t, err)
		written, err := Encode(command)
		require.NoError(t, err)
		require.JSONEq(t, string(line), string(written))
		image, err = image.Apply(image.Index+1, command)
		require.NoError(t, err, "%s", line)
	}
	return image
}

// Nodes of two releases replay the same log, so what a command does is a part of its format.
func TestCommandsOfVersionOneGiveTheSnapshotOfVersionOne(t *testing.T) {
	written, err := Encode(replaySample(t))
	require.NoError(t, err)
	stored := readSample(t, "image-1.json")[0]
	require.JSONEq(t, string(stored), string(written))

	restored, err := Decode[*Image](stored)
	require.NoError(t, err)
	written, err = Encode(restored)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(written))
}

func TestACommandOrSnapshotOfALaterVersionIsRefused(t *testing.T) {
	later := []byte(`{"version":2,"value":"anything"}`)
	_, err := Decode[Command](later)
	require.ErrorIs(t, err, log.ErrNewerFormat)
	_, err = Decode[*Image](later)
	require.ErrorIs(t, err, log.ErrNewerFormat)
}

func FuzzStoredState(f *testing.F) {
	for _, line := range slices.Concat(readSample(f, "commands-1.jsonl"), readSample(f, "image-1.json")) {
		f.Add(line)
	}
	image := replaySample(f)
	before, err := Encode(image)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		if restored, err := Decode[*Image](data); err == nil {
			_, err = Encode(restored)
			require.NoError(t, err)
		}
		if command, err := Decode[Command](data); err == nil {
			next, _ := image.Apply(image.Index+1, command)
			require.Equal(t, image.Index+1, next.Index)
			after, err := Encode(image)
			require.NoError(t, err)
			require.Equal(t, before, after, "an image never changes")
		}
	})
}
