package stream

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log/replica"
)

var (
	someKey    = Key{TopicID: [16]byte{1, 15: 2}, Index: 3}
	someAnswer = replica.Answer{
		Fetch:  replica.Fetch{Follower: 2, Leader: 1, Epoch: 4, LogStart: 5, HighWatermark: 6, LogEnd: 7, LastEpoch: 8},
		Action: replica.Truncate, LogStart: 9, HighWatermark: 10, CommonEpoch: 11, CommonEnd: 12,
	}
)

func encode(key Key, a replica.Answer) []byte { return append(appendAnswer(nil, key, a), a.Batches...) }

func TestAnAnswerOfAnySizeArrivesAsItWasSent(t *testing.T) {
	require.Len(t, appendFetch(nil, someKey, someAnswer.Fetch), fetchBytes)
	require.Len(t, encode(someKey, someAnswer), answerBytes)
	for _, size := range []int{1, 2 * maxAnswerBytes, 5*maxAnswerBytes + 1} {
		sent := someAnswer
		sent.Batches = bytes.Repeat([]byte("1234567"), size/7+1)[:size]
		in := bufio.NewReader(bytes.NewReader(append(encode(someKey, sent), encode(Key{}, someAnswer)...)))
		key, got, err := readAnswer(in, 2, 1)
		require.NoError(t, err)
		require.Equal(t, someKey, key)
		require.True(t, bytes.Equal(sent.Batches, got.Batches), "%d bytes", size)
		_, got, err = readAnswer(in, 2, 1)
		require.NoError(t, err)
		require.Equal(t, someAnswer, got)
	}
}

// FuzzAnswer covers a fetch too, with which an answer begins.
func FuzzAnswer(f *testing.F) {
	for _, size := range []uint32{0, 3, 4, math.MaxInt32, math.MaxUint32} {
		frame := encode(someKey, someAnswer)
		binary.BigEndian.PutUint32(frame[answerBytes-4:], size)
		f.Add(append(frame, "abc"...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		in := bufio.NewReader(bytes.NewReader(data))
		key, a, err := readAnswer(in, 2, 1)
		require.LessOrEqual(t, len(a.Batches), 2*len(data)+2*maxAnswerBytes)
		if err == nil {
			rest, _ := io.ReadAll(in)
			require.Equal(t, data, append(encode(key, a), rest...))
		}
	})
}
