package log_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// cutsInPlace truncates within the first segment, and reports whether that kept its file.
func cutsInPlace(l *log.Log, offset int64) bool {
	path := dataFile(l.Dir(), 0)
	before := must(vfs.For(path).Stat(path))
	check(l.TruncateTo(offset))
	return must(vfs.For(path).Stat(path)).ID == before.ID
}

func TestCuttingInPlaceLeavesWhatCopyingDoes(t *testing.T) {
	run := func(inPlace bool) (moments []any) {
		disk, dir := newDisk(t)
		var c clock
		l := openLog(t, dir, log.Options{Sync: log.SyncNever, Clock: c.now})
		grow := func(batches int) {
			for i := range batches {
				c.advance(time.Millisecond)
				r := record.Record{Timestamp: c.now().Add(time.Duration(i*7%13) * time.Second), Value: make([]byte, 3000+i%5*5000)}
				if i%9 == 0 {
					check(written(l).Abort())
				}
				must(l.Append(r, r))
				if producers := must(l.Producers(t.Context())); len(producers) == 0 {
					must(l.AppendBatch(idempotent(7, 0, 0, r)))
				} else if i%4 == 0 {
					must(l.AppendBatch(idempotent(7, 0, producers[0].LastSequence+1, r)))
				}
			}
		}
		grow(120) // which passes three marks
		for _, dropped := range []int64{2, 60, 1, 150, 6} {
			release := func() {}
			if !inPlace {
				release = keepTruncationCopying(t, l)
			}
			batches := storedBatches(t, l)
			require.Equal(t, inPlace, cutsInPlace(l, batches[max(int64(len(batches))-dropped, 0)].BaseOffset()))
			release()
			grow(11)
			m := must(l.Metadata(t.Context(), log.MetadataFilter{}))
			moments = append(moments, m, offsetsIn(l, log.ReadCommitted), must(l.Producers(t.Context())))
		}
		check(l.Close())
		return append(moments, segmentFiles(disk))
	}
	inPlace, copied := run(true), run(false)
	require.True(t, reflect.DeepEqual(copied, inPlace), "the two differ") // a diff of so many bytes would take minutes
}

func TestTruncationCopiesWhatSomeoneElseMayStillNeed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file is open elsewhere")
	}
	fetchLast := func(l *log.Log) *log.Fetched { return must(l.Fetch(t.Context(), log.FetchRequest{Offset: 5})) }
	send := func(l *log.Log) func() []byte {
		r, w, err := os.Pipe()
		check(err)
		f := fetchLast(l)
		must(f.WriteTo(w))
		check(f.Close())
		check(w.Close())
		return func() []byte {
			defer r.Close()
			return must(io.ReadAll(r))
		}
	}
	hold := func(l *log.Log) func() []byte {
		f := fetchLast(l)
		return func() []byte {
			defer f.Close()
			return must(f.Bytes())
		}
	}
	for name, c := range map[string]struct {
		take    func(*log.Log) (receive func() []byte)
		inPlace bool
	}{
		"lent":           {hold, false},
		"sent":           {send, false},
		"lent elsewhere": {func(l *log.Log) func() []byte { return hold(openLog(t, l.Dir(), log.Options{ReadOnly: true})) }, false},
		"sent by a reader that has gone": {func(l *log.Log) func() []byte {
			reader := openLog(t, l.Dir(), log.Options{ReadOnly: true})
			defer reader.Close()
			return send(reader)
		}, true},
		"linked": {func(l *log.Log) func() []byte {
			link, size := filepath.Join(t.TempDir(), "backup"), len(storedBatches(t, l)[0])
			check(os.Link(dataFile(l.Dir(), 0), link))
			return func() []byte { return must(os.ReadFile(link))[5*size : 6*size] }
		}, false},
		"read and given back": {func(l *log.Log) func() []byte {
			data := hold(l)()
			return func() []byte { return data }
		}, true},
	} {
		l := openLog(t, t.TempDir(), log.Options{})
		fill(l, 6)
		want := bytes.Clone(storedBatches(t, l)[5])
		receive := c.take(l)
		require.Equal(t, c.inPlace, cutsInPlace(l, 4), name)
		must(l.Append(value(strings.Repeat("new", 100))))
		require.Equal(t, want, receive(), name)
	}

	l := openLog(t, t.TempDir(), log.Options{})
	fill(l, 6)
	l = reopen(t, l)
	fill(l, 9)
	require.True(t, cutsInPlace(l, 7))
	require.False(t, cutsInPlace(l, 4), "the last writer may have sent them")
	fill(l, 6)
	check(l.Scan(t.Context(), 5, log.ReadCommitted, func(v *record.View) bool {
		require.False(t, cutsInPlace(l, 5))
		require.Equal(t, "v0005", string(v.Value))
		return false
	}))
}

func TestReaderThatArrivesDuringACutKeepsItsBytes(t *testing.T) {
	for _, hasRoom := range []bool{true, false} {
		disk, v := newVolume(t, log.VolumeOptions{})
		l := must(v.Open("orders-0", log.Options{}))
		fill(l, 6)
		want := storedBatches(t, l)[5]
		var late *log.Fetched
		disk.BeforeStep(func(s simfs.Step) {
			if late == nil && s.Op == simfs.Sync && strings.HasSuffix(s.Path, layout.StateFile) {
				late = must(l.Fetch(t.Context(), log.FetchRequest{Offset: 5}))
				if !hasRoom {
					disk.SetCapacity(0)
				}
			}
		})
		err := l.TruncateTo(4)
		disk.BeforeStep(nil)
		disk.SetCapacity(simfs.Unlimited)
		require.Equal(t, hasRoom, err == nil, err)
		fill(l, l.Offsets().LogEnd+1)
		require.Equal(t, []byte(want), must(late.Bytes()))
		check(late.Close())
		require.Equal(t, storedBatches(t, l), storedBatches(t, openLog(t, l.Dir(), log.Options{ReadOnly: true})))
		require.Equal(t, storedBatches(t, l), storedBatches(t, openLog(t, powerCut(t, disk).Path("v/orders-0"), log.Options{})))
	}
}

func TestTruncationCopiesWhatWasLentWhileTheLogWasParked(t *testing.T) {
	_, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
	l := openMany(v, 2, log.Options{})[0]
	defer keepTruncationCopying(t, l)()
	require.False(t, cutsInPlace(l, 0))
}

func TestManySmallCutsKeepNoLaterOneFromItsPlace(t *testing.T) {
	l := newLog(t, log.Options{Sync: log.SyncNever})
	for range 30 {
		must(l.Append(record.Record{Value: make([]byte, 100<<10)}))
	}
	for end := int64(30); end < 100; end++ {
		fill(l, end+2)
		require.True(t, cutsInPlace(l, end+1))
	}
	require.True(t, cutsInPlace(l, 29))
}
