package log

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// A listing sorts a directory's files into those that make up the log and those
// that an interrupted change left behind.
type listing struct {
	bases     []int64 // of the segments, ascending
	files     map[int64]fileSet
	snapshots []int64 // ascending
	leftovers []string
	// cleaned must outlast the leftovers: they are what voids Kafka's swap files.
	cleaned []string
	// starts name log starts that the facts may lack.
	starts []string
}

// A fileSet says which files are named after an offset.
type fileSet uint8

const (
	hasLog fileSet = 1 << iota
	hasIndex
	hasTimeIndex
	hasTxnIndex
	hasSnapshot
	hasWindow
	hasSwap // a compacted segment that has replaced the log of its name

	indexFiles         = hasIndex | hasTimeIndex | hasTxnIndex
	everything fileSet = math.MaxUint8
)

var extensions = [...]string{
	layout.Log, layout.Index, layout.TimeIndex, layout.TxnIndex, layout.Snapshot, layout.Window, layout.Log + layout.Swap,
}

// list reads the names in a directory, and changes nothing.
func list(files vfs.Dir) (*listing, error) {
	names, err := files.List()
	if err != nil {
		return nil, err
	}
	l := &listing{files: make(map[int64]fileSet, len(names)/4)}
	for _, name := range names {
		offset, extension, numbered := layout.Parse(name)
		kind := slices.Index(extensions[:], extension)
		switch {
		case numbered && kind >= 0:
			l.files[offset] |= 1 << kind
		case extension == layout.Kafka07:
			return nil, fmt.Errorf("%w: %s is in the format of Kafka 0.7, which has no record batches", ErrNotLog, files.Join(name))
		case name == layout.BrokerMetaFile:
			return nil, dataDirError(files)
		case numbered && extension != layout.Log && strings.EqualFold(extension, layout.Log):
			return nil, fmt.Errorf("%w: %s is named like a segment, but not in lower case; rename it, or move it away", ErrNotLog, files.Join(name))
		case !layout.IsLogFile(name):
		case extension == layout.Start:
			l.starts = append(l.starts, name)
		case numbered && strings.HasSuffix(name, layout.Cleaned):
			l.cleaned = append(l.cleaned, name)
		case isLeftover(name, numbered):
			l.leftovers = append(l.leftovers, name)
		}
	}
	slices.Sort(l.leftovers)
	slices.Sort(l.cleaned)
	l.sort()
	return l, nil
}

func dataDirError(dir vfs.Dir) error {
	return fmt.Errorf("%w: %s is a broker's data directory; name one of the partitions in it", ErrNotLog, dir.Path)
}

func isLeftover(name string, numbered bool) bool {
	if strings.HasSuffix(name, vfs.TempSuffix) {
		return true
	}
	// KRaft has its own use for deleted checkpoints.
	return numbered && !strings.Contains(name, ".checkpoint") &&
		(strings.HasSuffix(name, layout.Swap) || strings.HasSuffix(name, layout.Deleted))
}

func (l *listing) sort() {
	l.bases, l.snapshots = nil, nil
	for _, offset := range slices.Sorted(maps.Keys(l.files)) {
		if l.files[offset]&(hasLog|hasSwap) != 0 {
			l.bases = append(l.bases, offset)
		} else {
			l.discard(offset, indexFiles)
		}
		if l.files[offset]&hasSnapshot != 0 {
			l.snapshots = append(l.snapshots, offset)
		} else {
			l.discard(offset, hasWindow)
		}
	}
}

// discard makes leftovers of some of an offset's files.
func (l *listing) discard(offset int64, which fileSet) {
	if which &= l.files[offset]; which == 0 {
		return
	}
	l.files[offset] &^= which
	for kind, extension := range extensions {
		if which&(1<<kind) != 0 {
			l.leftovers = append(l.leftovers, layout.Name(offset, extension))
		}
	}
}

// discardRange is discard for every file from one offset up to another.
func (l *listing) discardRange(from, to int64, which fileSet) {
	for _, offsets := range [...][]int64{l.bases, l.snapshots} {
		first, _ := slices.BinarySearch(offsets, from)
		for _, offset := range offsets[first:] {
			if offset >= to {
				break
			}
			l.discard(offset, which)
		}
	}
}

func (l *listing) logName(base int64) string {
	if l.files[base]&hasSwap != 0 {
		return layout.Name(base, layout.Log+layout.Swap)
	}
	return layout.Name(base, layout.Log)
}

// resolve completes, or undoes, the change that was under way.
func (l *listing) resolve(ctx context.Context, files vfs.Dir, s *status) error {
	before := len(l.leftovers)
	if s.owned {
		l.raiseStart(&s.Facts)
	}
	switch {
	case !s.owned:
		if err := l.resolveKafkaSwaps(ctx, files); err != nil {
			return err
		}
		l.discardRange(0, math.MaxInt64, hasWindow)
	case s.Resetting != 0:
		l.discardRange(0, math.MaxInt64, everything)
	default:
		l.discardRange(0, s.LocalStart, everything)
		l.discardRange(0, s.SwapBase, hasSwap)
		l.discardRange(s.SwapNext, math.MaxInt64, hasSwap)
		if s.SwapNext > s.SwapBase {
			l.discard(s.SwapBase, indexFiles)
			// Without that file the swap has been finished, or else given up.
			if l.files[s.SwapBase]&hasSwap != 0 {
				l.discardRange(s.SwapBase+1, s.SwapNext, everything)
			}
		}
	}
	if len(l.leftovers) > before {
		l.sort()
	}
	return nil
}

// raiseStart gives the facts the log start that a full disk kept from them.
func (l *listing) raiseStart(f *state.Facts) {
	for _, name := range l.starts {
		start, _, _ := layout.Parse(name)
		f.LogStart = max(f.LogStart, start)
		if n, _ := slices.BinarySearch(l.bases, start+1); n > 0 {
			f.LocalStart = max(f.LocalStart, l.bases[n-1])
		}
	}
}

// resolveKafkaSwaps follows Kafka, which keeps no record of what a swap file
// replaces and so goes by its contents.
func (l *listing) resolveKafkaSwaps(ctx context.Context, files vfs.Dir) error {
	if len(l.cleaned) > 0 {
		lowest, _, _ := layout.Parse(l.cleaned[0])
		l.discardRange(lowest, math.MaxInt64, hasSwap)
	}
	for _, base := range l.bases {
		if l.files[base]&hasSwap == 0 {
			continue
		}
		end := base
		err := segment.Scan(ctx, files.Join(l.logName(base)), func(p segment.Piece) bool {
			if p.Batch != nil {
				end = p.Batch.LastOffset() + 1
			}
			return true
		})
		if err != nil {
			return err
		}
		l.discard(base, indexFiles)
		l.discardRange(base+1, end, hasLog|indexFiles)
	}
	return nil
}
