package tier

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// A spy is a Store that a test can watch and spoil.
type spy struct {
	Store
	before func(verb, name string) error
	spoil  func([]byte) []byte // what Get returns
	gets   int
}

func (s *spy) Put(ctx context.Context, name string, data io.Reader, size int64) error {
	if err := s.before("put", name); err != nil {
		return err
	}
	return s.Store.Put(ctx, name, data, size)
}

func (s *spy) Delete(ctx context.Context, name string) error {
	if err := s.before("delete", name); err != nil {
		return err
	}
	return s.Store.Delete(ctx, name)
}

func (s *spy) Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error) {
	s.gets++
	body, err := s.Store.Get(ctx, name, position, length)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return io.NopCloser(bytes.NewReader(s.spoil(data))), err
}

func newFolder(t *testing.T) (*Folder, *spy) {
	disk := simfs.New(1)
	t.Cleanup(disk.Mount())
	store := &spy{Store: DirStore(disk.Path("store")), before: func(string, string) error { return nil }, spoil: bytes.Clone}
	return &Folder{Store: store, URL: "file:///store", Name: "orders-0", Timeout: time.Minute}, store
}

func upload(ctx context.Context, f *Folder, base int64, data []byte) (*Copy, error) {
	s := &Copy{Summary: segment.Summary{Base: base, End: base + 10, Next: base + 10, Size: int64(len(data))}, Claim: 1}
	return s, f.Upload(ctx, s, bytes.NewReader(data), map[string][]byte{layout.Index: []byte("index")})
}

func sweep(t *testing.T, f *Folder, keep []Copy) {
	surplus, err := f.Surplus(t.Context(), keep)
	require.NoError(t, err)
	require.NoError(t, f.Delete(t.Context(), surplus...))
}

func copiedBases(t *testing.T, f *Folder) (bases []int64) {
	summaries, err := f.Copies(t.Context(), 1, math.MaxInt64)
	require.NoError(t, err)
	for _, s := range summaries {
		bases = append(bases, s.Base)
	}
	return bases
}

func TestCopyCountsOnlyOnceAllOfItHasComeBackIntact(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"short":   func(b []byte) []byte { return b[:len(b)-1] },
		"long":    func(b []byte) []byte { return append(b, 0) },
		"changed": bytes.ToUpper,
	} {
		for _, object := range []string{"data", "index"} {
			t.Run(name+" "+object, func(t *testing.T) {
				f, store := newFolder(t)
				store.spoil = func(b []byte) []byte {
					if string(b) == object {
						return spoil(b)
					}
					return b
				}
				_, err := upload(t.Context(), f, 0, []byte("data"))
				require.ErrorIs(t, err, ErrStore)
				require.Empty(t, copiedBases(t, f))

				sweep(t, f, nil)
				names, err := f.list(t.Context(), "")
				require.NoError(t, err)
				require.Empty(t, names)
			})
		}
	}
}

func TestFailedWriteIsRetriedWithBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, store := newFolder(t)
		f.Backoff = time.Second
		started := time.Now()
		var attempts []time.Duration
		store.before = func(string, string) error {
			if attempts = append(attempts, time.Since(started)/time.Second); len(attempts) < 6 {
				return errors.New("busy")
			}
			return nil
		}
		require.ErrorContains(t, f.SetLabel(t.Context(), Label{}), "write file:///store/orders-0/strake-log: busy")
		require.NoError(t, f.SetLabel(t.Context(), Label{}))
		require.Equal(t, []time.Duration{0, 1, 3, 7, 7, 8}, attempts)
	})
}

func TestSweepNeverLeavesAHoleOrHalfACopy(t *testing.T) {
	f, store := newFolder(t)
	var all []Copy
	for base := int64(0); base < 60; base += 10 {
		s, err := upload(t.Context(), f, base, []byte("data"))
		require.NoError(t, err)
		all = append(all, *s)
	}
	store.before = func(string, string) error {
		bases := copiedBases(t, f)
		for i, base := range bases {
			require.Equal(t, bases[0]+10*int64(i), base)
			data, err := f.readAll(t.Context(), objectName(&all[base/10], layout.Log))
			require.NoError(t, err)
			require.Equal(t, "data", string(data))
		}
		return nil
	}
	sweep(t, f, all[2:4])
	require.Equal(t, []int64{20, 30}, copiedBases(t, f))
}

func TestReadsComeInRangesThroughABoundedCache(t *testing.T) {
	f, store := newFolder(t)
	data := make([]byte, 3*blockSize+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	s, err := upload(t.Context(), f, 0, data)
	require.NoError(t, err)

	var cache Cache
	for _, c := range []struct {
		position, length, limit int64
		gets                    int
	}{
		{blockSize - 5, 10, 2 * blockSize, 2},
		{0, 2 * blockSize, 2 * blockSize, 0},
		{0, 1, 2 * blockSize, 0},
		{3 * blockSize, 100, 2 * blockSize, 1}, // which pushes out the second block
		{0, 1, 2 * blockSize, 0},
		{blockSize, 1, 2 * blockSize, 1},
		{2 * blockSize, 10, blockSize - 1, 1}, // with no room for a block
	} {
		got, before := make([]byte, c.length), store.gets
		f.CacheBytes = c.limit
		require.NoError(t, f.ReadAt(t.Context(), s, layout.Log, got, c.position, &cache))
		require.True(t, bytes.Equal(data[c.position:][:c.length], got))
		require.Equal(t, c.gets, store.gets-before, "%+v", c)
		require.LessOrEqual(t, cache.bytes, int64(2*blockSize))
	}
	require.ErrorIs(t, f.ReadAt(t.Context(), s, layout.Log, make([]byte, 2), s.Size-1, &cache), ErrStore)
}

func TestLabelIsAbsentIntactOrAnError(t *testing.T) {
	f, _ := newFolder(t)
	label, err := f.Label(t.Context())
	require.NoError(t, err)
	require.Nil(t, label)

	want := Label{Version: labelVersion, ID: 1<<62 + 1, LogStart: 5, Replicated: true, TopicID: []byte{1}, End: math.MaxInt64}
	require.NoError(t, f.SetLabel(t.Context(), want))
	label, err = f.Label(t.Context())
	require.NoError(t, err)
	require.Equal(t, &want, label)

	for text, want := range map[string]error{"": ErrStore, `{"version":1,"id`: ErrStore, `{"version":3}`: state.ErrNewer} {
		require.NoError(t, f.putBytes(t.Context(), labelObject, []byte(text)))
		_, err := f.Label(t.Context())
		require.ErrorIs(t, err, want, text)
	}
}

func TestDirStoreTakesNoPartialObjectAndNoNameOutside(t *testing.T) {
	_, store := newFolder(t)
	require.Error(t, store.Put(t.Context(), "../outside", strings.NewReader("x"), 1))
	require.NoError(t, store.Put(t.Context(), "a/b", strings.NewReader("old"), 3))
	require.Error(t, store.Put(t.Context(), "a/b", strings.NewReader("new"), 4))
	body, err := store.Get(t.Context(), "a/b", 1, -1)
	require.NoError(t, err)
	data, err := io.ReadAll(body)
	require.NoError(t, err)
	require.Equal(t, "ld", string(data))
}
