package epoch

import (
	"testing"

	"github.com/stretchr/testify/require"
)

var history = History{{2, 10}, {4, 20}, {7, 30}}

func TestEndAnswersAsKafkaDoes(t *testing.T) {
	for asked, want := range map[int32]Entry{
		-1: {-1, -1}, 1: {1, 10}, 2: {2, 20}, 3: {2, 20}, 6: {4, 30}, 7: {7, 99}, 8: {-1, -1},
	} {
		epoch, end := history.End(asked, 99)
		require.Equal(t, want, Entry{epoch, end}, "epoch %d", asked)
	}
}

func TestBeginDropsWhatItContradictsAndLeavesTheOriginal(t *testing.T) {
	require.Equal(t, history, history.Begin(7, 40))
	require.Equal(t, History{{2, 10}, {4, 20}, {8, 30}}, history.Begin(8, 30))
	require.Equal(t, History{{2, 10}, {3, 40}}, history.Begin(3, 40))
	require.Equal(t, History{{2, 10}, {4, 20}, {7, 30}}, history)
}

func TestTrimmingKeepsTheEpochOfTheFirstOffset(t *testing.T) {
	require.Equal(t, history, history.From(5))
	require.Equal(t, History{{4, 25}, {7, 30}}, history.From(25))
	require.Equal(t, History{{7, 30}}, history.From(30))
	require.Equal(t, History{{2, 10}}, history.Below(20))
	require.Equal(t, []int32{None, 2, 4}, []int32{history.At(9), history.At(19), history.At(20)})
}

func TestFormatIsKafkasCheckpoint(t *testing.T) {
	require.Equal(t, "0\n3\n2 10\n4 20\n7 30\n", string(history.Format()))
	for _, bad := range []string{"1\n0\n", "0\n2\n1 1\n", "0\n1\n-1 5\n", "0\n1\n1 2 3\n"} {
		_, err := Parse([]byte(bad))
		require.Error(t, err, "%q", bad)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(history.Format())
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := Parse(data)
		if err != nil {
			return
		}
		for i := 1; i < len(h); i++ {
			require.True(t, h[i].Epoch > h[i-1].Epoch && h[i].Start > h[i-1].Start)
		}
		again, err := Parse(h.Format())
		require.NoError(t, err)
		require.Equal(t, h, again)
	})
}
