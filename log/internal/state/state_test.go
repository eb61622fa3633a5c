package state

import (
	"math"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/segment"
)

func twoSlots(f Superblock) []byte {
	slot := appendSlot(nil, 7, &f)
	return slices.Concat(slot, make([]byte, slotSize-len(slot)), slot)
}

func TestEveryFactSurvivesDamageToEitherSlot(t *testing.T) {
	want := Superblock{StoreURL: "file:///archive", StoreName: "orders-0", Claim: Claim{Number: 1, Nonce: 2, Holder: 3, Pending: 4}}
	for i, n := range want.numbers() {
		*n = int64(i + 1)
	}
	data := twoSlots(want)
	for i := range len(data) - slotSize {
		for _, slot := range []int{0, slotSize} {
			data[slot+i] ^= 1
			stored, err := Parse(data)
			require.NoError(t, err)
			require.Equal(t, want, stored.Superblock)
			require.EqualValues(t, slot, stored.DamagedSlot)
			data[slot+i] ^= 1
		}
	}
	data[30], data[slotSize+30] = 0xff, 0xff
	_, err := Parse(data)
	require.ErrorIs(t, err, ErrLost)
}

func TestALaterFormatIsRefusedByName(t *testing.T) {
	data := twoSlots(Superblock{})
	slot := data[slotSize:]
	be.PutUint16(slot[versionAt:], slotVersion+1)
	be.PutUint64(slot, xxhash.Sum64(slot[lengthAt:]))
	_, err := Parse(data)
	require.ErrorIs(t, err, ErrNewer)

	dir := vfs.At(t.TempDir())
	entry := encode([]Entry{{}})
	entry[8]++
	be.PutUint64(entry, xxhash.Sum64(entry[8:]))
	require.NoError(t, dir.WriteFile(layout.SummariesFile, entry))
	_, _, err = ReadSummaries(dir, layout.SummariesFile)
	require.ErrorIs(t, err, ErrNewer)
}

func TestSavedFactsSurviveAPowerLossAtAnyStep(t *testing.T) {
	disk := simfs.New(1)
	defer disk.Mount()()
	dir := vfs.At(disk.Root())
	stored, err := Create(dir, Superblock{StoreURL: string(make([]byte, 1500))}) // several sectors, so that it can tear
	require.NoError(t, err)
	var saved int64
	disk.BeforeStep(func(step simfs.Step) {
		for seed := range uint64(20) {
			image := disk.Crash(seed)
			unmount := image.Mount()
			found, err := Read(vfs.At(image.Root()))
			unmount()
			require.NoError(t, err, step)
			require.GreaterOrEqual(t, found.LogStart, saved, step)
		}
	})
	store, err := Open(dir, stored)
	require.NoError(t, err)
	for n := range int64(4) {
		change := func(f *Superblock) { f.LogStart, f.StoreName = n+1, string(rune('a'+n)) }
		_, err := store.Save(change)
		require.NoError(t, err)
		saved = n + 1
		require.NoError(t, store.Note(func(f *Superblock) { f.Durable++ }))
	}
	require.NoError(t, store.Close())
}

func TestOnlyTheLastEightTruncationsAreRemembered(t *testing.T) {
	var f Superblock
	for _, to := range []int64{10, 90, 80, 70, 95, 96, 97, 98, 99} {
		f.Truncated(to)
	}
	cuts := f.Cuts()
	for seen, intact := range map[int64]int64{0: 0, 1: 70, 4: 95, 9: math.MaxInt64} {
		require.Equal(t, intact, cuts.IntactBelow(Stamp{Truncations: seen}))
	}
}

func TestADamagedSummaryVoidsThoseItMayHaveReplaced(t *testing.T) {
	dir := vfs.At(t.TempDir())
	data := encode([]Entry{{}, {Summary: segment.Summary{Size: 9}}, {Summary: segment.Summary{Base: 5, End: 5, Next: 5}, Claim: 7}})
	data[len(data)/2] ^= 1
	require.NoError(t, dir.WriteFile(layout.SummariesFile, data))
	file, byBase, err := ReadSummaries(dir, layout.SummariesFile)
	require.NoError(t, err)
	require.True(t, file.Damaged)
	require.Len(t, byBase, 1)
	require.EqualValues(t, 7, byBase[5].Claim)
}

func TestAReaderHearsOnlyALiveWriterThatIsReady(t *testing.T) {
	dir := vfs.At(t.TempDir())
	listen := func() (int64, bool) {
		a, live, err := Listen(dir)
		require.NoError(t, err)
		return a.End, live
	}
	lock, err := Acquire(dir)
	require.NoError(t, err)
	_, err = Acquire(dir)
	require.ErrorIs(t, err, ErrLocked)
	_, live := listen()
	require.False(t, live)

	lock.Announce(Announcement{End: 42, AppendedAt: 1})
	end, live := listen()
	require.True(t, live)
	require.EqualValues(t, 42, end)

	require.NoError(t, lock.Release())
	_, live = listen()
	require.False(t, live)
}

func FuzzParse(f *testing.F) {
	f.Add(appendSlot(nil, 1, &Superblock{StoreURL: "file:///a"}))
	f.Fuzz(func(t *testing.T, slot []byte) {
		// With a matching checksum, the fuzzer gets past it.
		if len(slot) >= fieldsAt && len(slot) <= slotSize {
			be.PutUint16(slot[lengthAt:], uint16(len(slot)))
			be.PutUint64(slot, xxhash.Sum64(slot[lengthAt:]))
		}
		if stored, err := Parse(slot); err == nil {
			again, err := Parse(appendSlot(nil, 0, &stored.Superblock))
			require.NoError(t, err)
			require.Equal(t, stored.Superblock, again.Superblock)
		}
	})
}
