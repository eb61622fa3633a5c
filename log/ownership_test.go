package log_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// A site is a real directory with a store, and room for logs that share a folder of it.
type site struct {
	*testing.T
	root string
	opts log.Options
}

func newSite(t *testing.T) *site {
	root := t.TempDir()
	tier := log.Tier{URL: "file://" + root + "/store", Name: "orders-0", Local: log.Retention{Bytes: log.KeepNone}, Backoff: time.Nanosecond}
	return &site{t, root, log.Options{Sync: log.SyncNever, Tier: tier}}
}

func (s *site) path(name string) string { return filepath.Join(s.root, name) }

func (s *site) open(name string) *log.Log { return openLog(s, s.path(name), s.opts) }

// evicted returns a log whose records up to end are only in the store.
func (s *site) evicted(name string, end int64) *log.Log {
	l := s.open(name)
	s.evict(l, end)
	return l
}

func (s *site) evict(l *log.Log, end int64) {
	fill(l, end)
	must(l.Clean(s.Context()))
	require.Equal(s, end, listOffset(s.T, l, log.EarliestLocal, log.ReadCommitted))
}

// twins make a second log of a first, which they leave open.
var twins = map[string]func(s *site, first *log.Log) *log.Log{
	"copied": func(s *site, first *log.Log) *log.Log {
		check(os.CopyFS(s.path("second"), os.DirFS(first.Dir())))
		return s.open("second")
	},
	"restored": func(s *site, _ *log.Log) *log.Log {
		check(must(log.Restore(s.Context(), s.path("second"), s.opts)).Close())
		return s.open("second")
	},
}

// objects returns all that the store holds.
func (s *site) objects() map[string]string {
	objects := map[string]string{}
	check(filepath.WalkDir(s.path("store"), func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			objects[path] = string(must(os.ReadFile(path)))
		}
		return err
	}))
	return objects
}

// remove returns what Remove had to say.
func (s *site) remove(l *log.Log) string {
	var said bytes.Buffer
	opts := s.opts
	opts.Logger = slog.New(slog.NewTextHandler(&said, nil))
	require.NoError(s, errors.Join(l.Close(), log.Remove(s.Context(), l.Dir(), opts)))
	require.NoDirExists(s, l.Dir())
	return said.String()
}

func eachTwin(t *testing.T, test func(s *site, first, second *log.Log)) {
	for name, twin := range twins {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			first := s.evicted("first", 3)
			test(s, first, twin(s, first))
		})
	}
}

func TestATwinThatHasFallenBehindNeitherWritesNorDeletesInTheStore(t *testing.T) {
	eachTwin(t, func(s *site, first, second *log.Log) {
		s.evict(first, 6)
		before := s.objects()
		fillSegments(second, 4, 5)
		_, err := second.Clean(s.Context())
		require.ErrorIs(s, err, log.ErrNotOwner)
		require.ErrorContains(s, err, "has fallen behind")
		require.ErrorContains(s, err, "strake take-over")
		require.Equal(s, span(0, 5), offsetsIn(second, log.ReadCommitted))

		require.Contains(s, s.remove(second), "has fallen behind")
		require.Equal(s, before, s.objects())
		s.evict(first, 7)
	})
}

func TestATwinThatHasMadeNoPassIsRemovedWithoutTheCopies(t *testing.T) {
	eachTwin(t, func(s *site, first, second *log.Log) {
		before := s.objects()
		require.Contains(s, s.remove(second), "is a copy of")
		require.Equal(s, before, s.objects())
		s.evict(first, 4)

		require.Empty(s, s.remove(first))
		require.Empty(s, s.objects())
	})
}

func TestAMovedLogTakesItsFolderAlongAtItsFirstPass(t *testing.T) {
	eachTwin(t, func(s *site, first, second *log.Log) {
		first = reopen(s.T, first)
		must(first.Clean(s.Context())) // which changes no copy, so the twin still knows them all
		must(second.Clean(s.Context()))
		require.ErrorIs(s, errorOf(first.Clean(s.Context())), log.ErrNotOwner)
		s.remove(first)
		require.Equal(s, span(0, 3), offsetsIn(reopen(s.T, second), log.ReadCommitted))
	})
}

func TestARenamedDirectoryIsStillTheOwner(t *testing.T) {
	s := newSite(t)
	check(s.evicted("first", 3).Close())
	check(os.Rename(s.path("first"), s.path("renamed")))
	s.remove(s.open("renamed"))
	require.Empty(t, s.objects())
}

func TestADirectoryRolledBackInPlaceHasFallenBehind(t *testing.T) {
	s := newSite(t)
	check(s.evicted("first", 3).Close())
	check(os.CopyFS(s.path("snapshot"), os.DirFS(s.path("first"))))
	check(s.evicted("first", 6).Close())
	for _, name := range namesEnding(s.path("first"), "") {
		if old, err := os.ReadFile(s.path("snapshot/" + name)); err == nil {
			check(os.WriteFile(s.path("first/"+name), old, 0o600))
		} else {
			check(os.Remove(s.path("first/" + name)))
		}
	}
	check(os.WriteFile(dataFile(s.path("first"), 3), nil, 0o600))
	require.ErrorIs(t, errorOf(s.open("first").Clean(t.Context())), log.ErrNotOwner)
	restored := must(log.Restore(t.Context(), s.path("restored"), s.opts))
	defer restored.Close()
	require.Equal(t, span(0, 6), offsetsIn(restored, log.ReadCommitted))
}

func TestTakeOverHandsAFolderBackAndSaysWhatThatCosts(t *testing.T) {
	eachTwin(t, func(s *site, first, second *log.Log) {
		s.evict(second, 5)
		fill(first, 4)
		require.ErrorIs(s, errorOf(first.Clean(s.Context())), log.ErrNotOwner)

		before, reading := s.objects(), s.opts
		reading.ReadOnly = true
		planned := must(openLog(s, first.Dir(), reading).TakeOver(s.Context()))
		require.Equal(s, log.Deleted{Segments: 1, Bytes: second.Stats().TieredBytes}, planned)
		require.Equal(s, before, s.objects())

		require.Equal(s, planned, must(first.TakeOver(s.Context())))
		s.evict(first, 8)
		require.ErrorIs(s, errorOf(second.Clean(s.Context())), log.ErrNotOwner)
		require.Equal(s, span(0, 8), offsetsIn(first, log.ReadCommitted))
	})
}

func TestTakeOverPassesADamagedClaim(t *testing.T) {
	s := newSite(t)
	l := s.evicted("first", 3)
	require.ErrorIs(t, errorOf(newLog(t, log.Options{}).TakeOver(t.Context())), log.ErrInvalidOptions)

	overwrite(must(filepath.Glob(s.path("store/orders-0/strake-claims/*")))[0], 0, []byte("rot"))
	require.ErrorContains(t, errorOf(l.Clean(t.Context())), "is damaged; if this log is the folder's owner")
	require.Zero(t, must(l.TakeOver(t.Context())).Segments)
	s.evict(l, 4)
}

func TestTakeOverGivesAStrangersFolderAwayOnPurpose(t *testing.T) {
	s := newSite(t)
	first, stranger := s.evicted("first", 3), s.open("stranger")
	require.ErrorContains(t, errorOf(stranger.Clean(t.Context())), "strake take-over")
	require.Equal(t, 1, must(stranger.TakeOver(t.Context())).Segments)
	s.evict(stranger, 2)

	require.ErrorIs(t, errorOf(first.Clean(t.Context())), log.ErrNotOwner)
	before := s.objects()
	require.ErrorContains(t, errorOf(first.TakeOver(t.Context())), "delete the records before offset 3")
	require.Equal(t, before, s.objects())
	check(first.DeleteBefore(3))
	require.Equal(t, 1, must(first.TakeOver(t.Context())).Segments)
}

func TestTakeOverCountsCopiesOfItsOwnSegmentsAndMakesLostOnesAgain(t *testing.T) {
	s := newSite(t)
	s.opts.Tier.Local.Bytes = 0
	first := s.open("first")
	fillSegments(first, 2, 4, 5)
	must(first.Clean(t.Context()))
	check(first.Roll())
	first = reopen(t, first)
	second := twins["copied"](s, first)
	check(second.TruncateTo(2))
	fillSegments(second, 4, 5, 5)
	must(second.Clean(t.Context()))

	require.Equal(t, 2, must(first.TakeOver(t.Context())).Segments)
	require.Equal(t, 2, must(first.Clean(t.Context())).Tiered.Segments)
	restored := must(log.Restore(t.Context(), s.path("restored"), s.opts))
	defer restored.Close()
	require.Equal(t, must(readAll(first, 0, log.ReadCommitted)), must(readAll(restored, 0, log.ReadCommitted)))
}

// A meddlingStore runs a function before each Put, and has no conditional writes.
type meddlingStore struct {
	log.Store
	beforePut func(name string) error
}

func (m meddlingStore) Put(ctx context.Context, name string, data io.Reader, size int64) error {
	if err := m.beforePut(name); err != nil {
		return err
	}
	return m.Store.Put(ctx, name, data, size)
}

func (s *site) openMeddled(name string, beforePut func(name string) error) *log.Log {
	opts := s.opts
	opts.Tier.Open = func(url string) (log.Store, error) { return meddlingStore{must(log.OpenDirStore(url)), beforePut}, nil }
	return openLog(s, s.path(name), opts)
}

func TestOfTwoLogsThatFindAFolderFreeOneIsRefusedBeforeItEvicts(t *testing.T) {
	s := newSite(t)
	var quick *log.Log
	slow := s.openMeddled("slow", func(string) error {
		if quick == nil {
			quick = s.evicted("quick", 3)
		}
		return nil
	})
	fill(slow, 2)
	for range 2 {
		done, err := slow.Clean(t.Context())
		require.ErrorIs(t, err, log.ErrNotOwner)
		require.Zero(t, done)
	}
	s.evict(quick, 4)

	reconfigure(t, slow, func(o *log.Options) { o.Tier.Name = "another-0" })
	s.evict(slow, 2)
}

func TestNoSegmentLeavesTheDiskBeforeAClaimCoversItsCopy(t *testing.T) {
	s, claims := newSite(t), 0
	l := s.openMeddled("first", func(name string) error {
		if strings.HasSuffix(name, ".claim") {
			if claims++; claims > 2 { // the folder's, and the first copy's
				return errors.New("connection refused")
			}
		}
		return nil
	})
	fillSegments(l, 2, 4, 5)
	require.ErrorIs(t, errorOf(l.Clean(t.Context())), log.ErrStore)
	require.EqualValues(t, 2, listOffset(t, l, log.EarliestLocal, log.ReadCommitted))
}

// bornLongAgo has files as old as the sample's were before it was copied.
type bornLongAgo struct{ vfs.OS }

func (bornLongAgo) Birth(string) (time.Time, error) { return time.Unix(1, 0), nil }

func TestAFolderOfTheFirstReleaseGetsOneOwner(t *testing.T) {
	sample := func(t *testing.T) *site {
		root, opts := tieredSample(t)
		opts.Tier.Local.Bytes = log.KeepNone
		check(os.CopyFS(filepath.Join(root, "copy"), os.DirFS(filepath.Join(root, "orders-0"))))
		return &site{t, root, opts}
	}
	t.Run("the first to make a pass", func(t *testing.T) {
		s := sample(t)
		l := s.evicted("copy", 8)
		require.ErrorIs(t, errorOf(s.open("orders-0").Clean(t.Context())), log.ErrNotOwner)
		require.Equal(t, []int64{1, 4, 5, 6, 7}, offsetsIn(reopen(t, l), log.ReadCommitted))
	})
	t.Run("not one that lacks a copy", func(t *testing.T) {
		s := sample(t)
		label := must(os.ReadFile(s.path("store/orders-0/strake-log")))
		s.evicted("orders-0", 8)
		// As the first release would have gone on.
		check(os.RemoveAll(s.path("store/orders-0/strake-claims")))
		check(os.WriteFile(s.path("store/orders-0/strake-log"), label, 0o600))
		before := s.objects()
		require.NoError(t, log.Remove(t.Context(), s.path("copy"), s.opts))
		require.Equal(t, before, s.objects())
	})
	t.Run("not a copy that is removed", func(t *testing.T) {
		s := sample(t)
		before := s.objects()
		require.NoError(t, log.Remove(t.Context(), s.path("copy"), s.opts))
		require.Equal(t, before, s.objects())
	})
	t.Run("the directory that made the copies, when it is removed", func(t *testing.T) {
		s := sample(t)
		t.Cleanup(vfs.Mount(s.path("orders-0"), bornLongAgo{}))
		require.NoError(t, log.Remove(t.Context(), s.path("orders-0"), s.opts))
		require.Empty(t, s.objects())
	})
	t.Run("one that has lost its list of copies", func(t *testing.T) {
		s := sample(t)
		check(os.Remove(s.path("orders-0/" + layout.RemoteFile)))
		s.evicted("orders-0", 8)
	})
	t.Run("not one whose copies the owner has truncated away", func(t *testing.T) {
		s := sample(t)
		check(os.Remove(must(filepath.Glob(s.path("store/orders-0/00000000000000000004-*.summary")))[0]))
		require.ErrorIs(t, errorOf(s.open("copy").Clean(t.Context())), log.ErrNotOwner)
	})
	for unlisted, refused := range map[int64]bool{1: false, 2: true} {
		t.Run(fmt.Sprint("one with unlisted copies of its own segments: ", unlisted), func(t *testing.T) {
			s := sample(t)
			label := must(os.ReadFile(s.path("store/orders-0/strake-log")))
			l := s.open("orders-0")
			for i := range unlisted {
				fillSegments(l, 7+i, 7+i)
			}
			l = reopen(t, l)
			check(os.CopyFS(s.path("backup"), os.DirFS(l.Dir())))
			s.evict(l, 6+unlisted)
			check(os.RemoveAll(s.path("store/orders-0/strake-claims")))
			check(os.WriteFile(s.path("store/orders-0/strake-log"), label, 0o600))

			_, err := s.open("backup").Clean(t.Context())
			require.Equal(t, refused, errors.Is(err, log.ErrNotOwner), err)
			require.Len(t, offsetsIn(l, log.ReadCommitted), 3+int(unlisted))
		})
	}
	t.Run("not a restored log that has made no pass", func(t *testing.T) {
		s := sample(t)
		before := s.objects()
		s.remove(twins["restored"](s, nil))
		require.Equal(t, before, s.objects())
	})
}

func TestAFolderSparesObjectsThatAreNoCopies(t *testing.T) {
	s := newSite(t)
	l := s.evicted("first", 3)
	strangers := map[string]string{}
	for _, name := range []string{".DS_Store", "00000000000000000000-notes.txt", "strake-claims/.DS_Store"} {
		strangers[s.path("store/orders-0/"+name)] = name
		check(os.WriteFile(s.path("store/orders-0/"+name), []byte(name), 0o600))
	}
	check(l.DeleteBefore(3))
	s.evict(l, 4)
	s.remove(l)
	require.Equal(t, strangers, s.objects())
}

func TestALogsDirectoryIsNoFolderForCopies(t *testing.T) {
	s := newSite(t)
	s.opts.Tier.URL = "file://" + s.root
	l := s.open("orders-0")
	fillSegments(l, 2, 3)
	_, err := l.Clean(t.Context())
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	require.ErrorContains(t, err, "is the directory of a log")
	require.Equal(t, span(0, 3), offsetsIn(reopen(t, l), log.ReadCommitted))
}
