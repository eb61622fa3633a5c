package load

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// A Listing sorts a directory's files into those that make up the log and those
// that an interrupted change left behind.
type Listing struct {
	Bases     []int64 // of the segments, ascending
	files     map[int64]fileSet
	Snapshots []int64 // ascending
	leftovers []string
	// cleaned must outlast the leftovers: they are what voids Kafka's swap files.
	cleaned []string
	// Starts name log starts that the superblock may lack.
	Starts []string
	// keys are the files of the key index.
	keys       []string
	HasCursors bool
	// isBrokers says that Strake's own broker keeps its topics here.
	isBrokers bool
	isVolume  bool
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

// Listing reads the names in the directory.
func (d *Dir) Listing() (*Listing, error) {
	names, err := d.List()
	if err != nil {
		return nil, err
	}
	l := &Listing{files: make(map[int64]fileSet, len(names)/4)}
	for _, name := range names {
		offset, extension, numbered := layout.Parse(name)
		kind := slices.Index(extensions[:], extension)
		switch {
		case numbered && kind >= 0:
			l.files[offset] |= 1 << kind
		case extension == layout.Kafka07:
			return nil, fmt.Errorf("%w: %s is in the format of Kafka 0.7, which has no record batches", ErrNotLog, d.Join(name))
		case name == layout.BrokerMetaFile:
			return nil, d.errDataDir()
		case numbered && extension != layout.Log && strings.EqualFold(extension, layout.Log):
			return nil, fmt.Errorf("%w: %s is named like a segment, but not in lower case; rename it, or move it away", ErrNotLog, d.Join(name))
		case !layout.IsLogFile(name):
			l.isBrokers = l.isBrokers || name == layout.InternalDir
			l.isVolume = l.isVolume || name == layout.VolumeFile
		case name == layout.CursorsFile || layout.IsCursorFile(name):
			l.HasCursors = true
		case numbered && layout.IsKeysFile(name):
			l.keys = append(l.keys, name)
		case extension == layout.Start:
			l.Starts = append(l.Starts, name)
		case numbered && strings.HasSuffix(name, layout.Cleaned):
			l.cleaned = append(l.cleaned, name)
		case isLeftover(name):
			l.leftovers = append(l.leftovers, name)
		}
	}
	slices.Sort(l.leftovers)
	slices.Sort(l.cleaned)
	l.sort()
	return l, nil
}

func (d *Dir) errDataDir() error {
	return fmt.Errorf("%w: %s is a broker's data directory; name one of the partitions in it", ErrNotLog, d.Path)
}

func (d *Dir) errNoLog() error { return fmt.Errorf("%w: %s holds no segment", ErrNotLog, d.Path) }

// isLeftover spares deleted checkpoints, for which KRaft has its own use.
func isLeftover(name string) bool {
	return strings.HasSuffix(name, layout.Temp) || name != layout.OwnerFile && !strings.Contains(name, ".checkpoint") &&
		(strings.HasSuffix(name, layout.Swap) || strings.HasSuffix(name, layout.Deleted))
}

// Lock makes the directory unless it must hold a log, and locks it. It leaves no
// lock file where there can be no log.
func (d *Dir) Lock(mustExist bool) (*state.Lock, error) {
	if owned, err := d.Has(layout.OwnerFile); err != nil {
		return nil, err
	} else if owned {
		return state.Acquire(d.Dir)
	}
	names, err := d.Listing()
	switch {
	case err != nil && (mustExist || !errors.Is(err, fs.ErrNotExist)):
		return nil, err
	case err == nil && names.isBrokers:
		return nil, d.errDataDir()
	case err == nil && names.isVolume:
		return nil, fmt.Errorf("%w: %s is a volume; name one of the logs in it", ErrNotLog, d.Path)
	case mustExist && len(names.Bases) == 0:
		return nil, d.errNoLog()
	}
	return state.Acquire(d.Dir)
}

func (l *Listing) sort() {
	l.Bases, l.Snapshots = nil, nil
	for _, offset := range slices.Sorted(maps.Keys(l.files)) {
		if l.files[offset]&(hasLog|hasSwap) != 0 {
			l.Bases = append(l.Bases, offset)
		} else {
			l.discard(offset, indexFiles)
		}
		if l.files[offset]&hasSnapshot != 0 {
			l.Snapshots = append(l.Snapshots, offset)
		} else {
			l.discard(offset, hasWindow)
		}
	}
}

// discard makes leftovers of some of an offset's files.
func (l *Listing) discard(offset int64, which fileSet) {
	which &= l.files[offset]
	l.files[offset] &^= which
	for kind, extension := range extensions {
		if which&(1<<kind) != 0 {
			l.leftovers = append(l.leftovers, layout.Name(offset, extension))
		}
	}
}

// discardRange is discard for every file from one offset up to another.
func (l *Listing) discardRange(from, to int64, which fileSet) {
	for _, offsets := range [...][]int64{l.Bases, l.Snapshots} {
		first, _ := slices.BinarySearch(offsets, from)
		for _, offset := range offsets[first:] {
			if offset >= to {
				break
			}
			l.discard(offset, which)
		}
	}
}

func (l *Listing) logName(base int64) string {
	if l.files[base]&hasSwap != 0 {
		return layout.Name(base, layout.Log+layout.Swap)
	}
	return layout.Name(base, layout.Log)
}

// Resolve lists the directory as it is once the change that was under way has been
// completed or undone.
func (d *Dir) Resolve(ctx context.Context, s *Status) (*Listing, error) {
	l, err := d.Listing()
	if err != nil {
		return nil, err
	}
	before := len(l.leftovers)
	switch {
	case !s.Owned:
		err = l.resolveKafkaSwaps(ctx, d.Dir)
		l.leftovers = append(append(l.leftovers, l.Starts...), layout.SummariesFile, layout.RemoteFile)
		l.Starts = nil
		l.discardRange(0, math.MaxInt64, hasWindow)
	case s.Resetting != 0:
		l.discardRange(0, math.MaxInt64, everything)
	default:
		l.raiseStart(&s.Superblock)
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
	return l, err
}

// raiseStart gives the superblock the log start that a full disk kept from it.
func (l *Listing) raiseStart(s *state.Superblock) {
	for _, name := range l.Starts {
		start, _, _ := layout.Parse(name)
		s.LogStart = max(s.LogStart, start)
		if n, _ := slices.BinarySearch(l.Bases, start+1); n > 0 {
			s.LocalStart = max(s.LocalStart, l.Bases[n-1])
		}
	}
}

// resolveKafkaSwaps follows Kafka, which keeps no record of what a swap file
// replaces and so goes by its contents.
func (l *Listing) resolveKafkaSwaps(ctx context.Context, files vfs.Dir) error {
	if len(l.cleaned) > 0 {
		lowest, _, _ := layout.Parse(l.cleaned[0])
		l.discardRange(lowest, math.MaxInt64, hasSwap)
	}
	for _, base := range l.Bases {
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

// LooseSnapshot returns the offset of the newest snapshot, if that is at no
// segment's base, or else -1. Recovery keeps it, unlike any other such.
func (r *Result) LooseSnapshot() int64 {
	n, _ := slices.BinarySearch(r.Names.Snapshots, r.End+1)
	if n == 0 || r.Names.files[r.Names.Snapshots[n-1]]&(hasLog|hasSwap) != 0 {
		return -1
	}
	return r.Names.Snapshots[n-1]
}

// Scanned returns the segments whose batches were read, oldest first.
func (r *Result) Scanned() (segments []*segment.Segment) {
	for _, rolled := range r.Unsealed {
		segments = append(segments, rolled.Segment)
	}
	if r.Tail != nil {
		segments = append(segments, r.Tail.Segment())
	}
	return segments
}

// Leftovers returns the files that recovery removes, in groups of which each must
// be gone for good before the next goes.
func (r *Result) Leftovers() [][]string {
	l, loose := r.Names, r.LooseSnapshot()
	for _, offset := range l.Snapshots {
		if offset > r.End || offset != loose && l.files[offset]&(hasLog|hasSwap) == 0 {
			l.discard(offset, hasSnapshot|hasWindow)
		}
	}
	for _, s := range r.Scanned() {
		l.discard(s.Base(), hasIndex)
	}
	for _, name := range slices.Sorted(slices.Values(l.keys)) {
		// It may be about records that a power loss has taken, or that Kafka has changed.
		if to, _, _ := layout.Parse(name); to > r.End || !r.Owned {
			l.leftovers = append(l.leftovers, name)
		}
	}
	if r.EpochsHash == 0 {
		l.leftovers = append(l.leftovers, layout.EpochsFile)
	}
	// A snapshot that outlived its window would forget its producers' recent batches.
	groups := [][]string{nil, l.cleaned}
	for _, name := range l.leftovers {
		if strings.HasSuffix(name, layout.Window) {
			groups[1] = append(groups[1], name)
		} else {
			groups[0] = append(groups[0], name)
		}
	}
	return groups
}
