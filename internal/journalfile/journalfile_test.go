package journalfile_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
)

var samples = []journalfile.Entry{
	{Kind: journalfile.Write, Log: 7, Truncations: 1, Base: 300, Position: 61, End: 302, Epoch: 5, Data: []byte("batches")},
	{Kind: journalfile.Commit, Log: 7, Truncations: 1, Producer: math.MaxInt64},
	{Kind: journalfile.Leave, Log: 8},
}

const volume, salt = 0x0102030405060708, 0x1112131415161718

// fileWith returns a file that has a frame of the samples for each sequence number.
func fileWith(checkpointed int64, sequences ...int64) []byte {
	data := make([]byte, journalfile.HeaderSize)
	journalfile.Header{Volume: volume, Salt: salt, Checkpointed: checkpointed}.Append(data[:0])
	for _, sequence := range sequences {
		frame := journalfile.BeginFrame(nil, salt, sequence)
		for _, e := range samples {
			frame = e.Append(frame)
		}
		data = append(data, journalfile.EndFrame(frame)...)
	}
	return data
}

func read(t testing.TB, first, second, mark []byte) (*journalfile.Journal, error) {
	disk := simfs.New(1)
	defer disk.Mount()()
	dir := vfs.At(disk.Path("v"))
	require.NoError(t, dir.Make())
	for name, data := range map[string][]byte{layout.JournalFiles[0]: first, layout.JournalFiles[1]: second, layout.VolumeFile: mark} {
		require.NoError(t, dir.WriteFile(name, data))
	}
	return journalfile.Read(dir)
}

func TestVersionOneIsWhatItWas(t *testing.T) {
	data := fileWith(2, 3)
	require.Equal(t, "f75c2dbdaabace22"+"0025"+"0001"+"0102030405060708"+"1112131415161718"+"0000000000000002"+"00", fmt.Sprintf("%x", data[:37]))
	require.Equal(t, "1112131415161718"+"0000000000000003"+"00000035"+
		"01"+"0000000000000007"+"01"+"ac02"+"3d"+"ae02"+"05"+"07"+"62617463686573"+
		"02"+"0000000000000007"+"01"+"ffffffffffffffff7f"+
		"03"+"0000000000000008"+"00"+"edea7f5f9bdd6000", fmt.Sprintf("%x", data[journalfile.HeaderSize:]))
	require.Equal(t, "368bdba4695e4351"+"002c"+"0001"+"0102030405060708"+"0000000000000003"+"0000000000000001"+"0000000000001068",
		fmt.Sprintf("%x", journalfile.Mark{Volume: volume, Sequence: 3, File: 1, End: 4200}.Append(nil)))
	file, err := journalfile.Parse(data)
	require.NoError(t, err)
	require.Equal(t, samples, slices.Collect(file.Frames[0].Entries()))
}

func TestOnlyAFrameThatIsKnownToHaveBeenSyncedCountsAsDamaged(t *testing.T) {
	frameSize := int64(len(fileWith(0, 1)) - journalfile.HeaderSize)
	at := func(frame int64) int64 { return journalfile.HeaderSize + frame*frameSize }
	spoil := func(data []byte, frame int64) []byte {
		data[at(frame)+frameSize/2]++
		return data
	}
	mark := func(sequence, file, frames int64) []byte {
		return journalfile.Mark{Volume: volume, Sequence: sequence, File: file, End: at(frames)}.Append(nil)
	}
	const none = -1
	for name, c := range map[string]struct {
		first, second, mark []byte
		file                int
		position            int64
	}{
		"torn end":                  {spoil(fileWith(0, 1, 2), 1), fileWith(0), mark(1, 0, 1), none, 0},
		"no longer needed":          {spoil(fileWith(0, 1, 2), 0), fileWith(2, 3), nil, none, 0},
		"below the mark":            {spoil(fileWith(0, 1, 2), 1), fileWith(0), mark(2, 0, 2), 0, at(1)},
		"cut short":                 {fileWith(0, 1), fileWith(0), mark(3, 0, 3), 0, at(1)},
		"before a later frame":      {spoil(fileWith(0, 1, 2, 3), 1), fileWith(0), nil, 0, at(1)},
		"end of the older file":     {fileWith(0, 3), spoil(fileWith(0, 1, 2), 1), nil, 1, at(1)},
		"start of the newer file":   {spoil(fileWith(0, 2, 3), 0), fileWith(0, 1), nil, 0, at(0)},
		"only frame of the older":   {spoil(fileWith(0, 1), 0), fileWith(0, 2), nil, 0, at(0)},
		"only frame, and is marked": {fileWith(0, 1), spoil(fileWith(0, 2), 0), mark(2, 1, 1), 1, at(0)},
	} {
		j, err := read(t, c.first, c.second, c.mark)
		require.NoError(t, err, name)
		if c.file == none {
			require.Empty(t, j.Damage, name)
			continue
		}
		require.Len(t, j.Damage, 1, name)
		require.Contains(t, j.Damage[0].Path, layout.JournalFiles[c.file], name)
		require.Equal(t, c.position, j.Damage[0].Position, name)
	}
}

func FuzzJournal(f *testing.F) {
	frames := fileWith(0, 1, 2)[journalfile.HeaderSize:]
	f.Add(frames, frames[20:60], []byte{}, int64(3), int64(0), int64(1), int64(5000))
	f.Add([]byte{}, []byte{1}, frames, int64(math.MaxInt64), int64(-1), int64(0), int64(-1))
	f.Fuzz(func(t *testing.T, raw, entries, header []byte, sequence, checkpointed, file, end int64) {
		// The entries get a checksum, which the fuzzer would never find.
		framed := journalfile.EndFrame(append(journalfile.BeginFrame(nil, salt, sequence), entries...))
		mark := journalfile.Mark{Volume: volume, Sequence: sequence, File: file, End: end}.Append(nil)
		second := append(fileWith(0), framed...)
		copy(second, header)
		j, err := read(t, append(fileWith(checkpointed), raw...), second, mark)
		if err != nil {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		for i, frame := range j.Frames {
			require.LessOrEqual(t, frame.Sequence, j.Last)
			if i > 0 && len(j.Damage) == 0 {
				require.LessOrEqual(t, frame.Sequence-j.Frames[i-1].Sequence, int64(1), "a gap must be reported")
			}
			parsed := slices.Collect(frame.Entries())
			again, err := journalfile.Parse(journalfile.Format(journalfile.Header{Salt: salt}, parsed))
			require.NoError(t, err)
			require.Equal(t, parsed, slices.Collect(again.Frames[0].Entries()))
		}
	})
}
