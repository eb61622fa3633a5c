package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/txn"
)

// A Dir is a directory of segments. Only Path is required, and no field may
// change once it has made a segment.
type Dir struct {
	Path string
	// IndexInterval is the number of bytes between index entries. Zero means 4096.
	IndexInterval int64
	// Unmapped reads data by system calls, as suits files that another process
	// may be changing.
	Unmapped bool
	// Snapshots says that transactions may span segments, as in a log's directory.
	// A segment that must rebuild its index of aborted transactions then starts from
	// the snapshot at its base, or else reports [ErrNoSnapshot]. Otherwise it takes
	// none to be open there.
	Snapshots bool

	// Producers returns the producer state at a segment's base.
	//
	// Deprecated: Set Snapshots, and use [Segment.Reindex] where there is none.
	Producers func(ctx context.Context, base int64) (*txn.State, error)
	// Rebuilt is told of a segment whose index files proved to be damaged. It
	// must not use the segment before it returns.
	//
	// Deprecated: Ask [Segment.IndexFilesDamaged].
	Rebuilt func(*Segment)

	overlay vfs.FS // nil unless the files are read through a volume's journal
	// isCrowded says that writers have no processor to spare for making pages ready.
	isCrowded bool
}

func (d *Dir) files() vfs.Dir {
	files := vfs.At(d.Path)
	if d.overlay != nil {
		files.FS = d.overlay
	}
	return files
}

func (d *Dir) newTally(base int64) tally {
	return tally{emptySummary(base), index.NewBuilder(cmp.Or(d.IndexInterval, 4096))}
}

// A Remote holds the files of one segment somewhere else.
//
// Deprecated: Implement log.Store to keep segments elsewhere.
type Remote interface {
	// ReadAt fills p from the file with an extension such as ".log" or ".index".
	ReadAt(ctx context.Context, extension string, p []byte, position int64) error
	// String names the data file in errors.
	String() string
}

// A Segment is a data file with its indexes. It is safe for concurrent use.
type Segment struct {
	dir    *Dir
	base   int64
	remote Remote
	fileID uint64 // 0 if there is no local file
	// reach, unless 0, has the summary's End and Size as Writer.extend has left them: the
	// one relative to base in its upper half. So the summary is read by summaryLocked.
	reach atomic.Uint64
	// sent is the position below which bytes may have been handed to a socket, by this
	// process or by the file's last writer. Changing those would change what is received.
	sent atomic.Int64
	// handles counts those that have yet to be freed, which may outlast their place here.
	handles atomic.Int32

	mu           sync.Mutex // guards all below, and is never held over I/O
	suffix       string     // follows ".log" in the file's name
	formerSuffix string     // the indexes may still have it, if a Rename has failed
	life         life
	trust        trust
	scan         scan
	summary      Summary
	rules        Rules              // for a scan, until the summary vouches for the segment
	indexes      *index.Builder     // as last published; nil once it is finished
	damage       []*CorruptionError // by position
	handle       *handle
	loading      chan struct{} // closed when the I/O that is making a handle has ended
}

// life says who has the segment's file. It only moves forwards, but for waking.
type life uint8

const (
	growing  life = iota // a Tail or a Writer has the handle, and publishes to it
	parked               // its Writer has given the handle up, and keeps the indexes
	finished             // handles come and go within the budget
	retired              // the file may be gone, so reads fail
)

// trust says what the summary is good for.
type trust uint8

const (
	unread     trust = iota // it describes only the file
	surveyed                // it describes the batches, as they were found
	vouching                // their writer made it, so a scan and the index files must agree with it
	misindexed              // the same, and the index files have proved not to
)

// scan says how far the batches have been checked.
type scan uint8

const (
	unscanned scan = iota
	scanned        // every batch has been checked, and damage lists what failed
	suspected      // a reader has met damage, so the next load scans
	rescanned      // that has happened, and does not again
)

// noteScanLocked records that every batch has been checked.
func (s *Segment) noteScanLocked() {
	if s.scan == unscanned || s.scan == suspected {
		s.scan++
	}
}

// Open returns the finished segment in a file such as
// "00000000000000000000.log". If summary is nil, or the file has outgrown it,
// the first use scans the file under the rules.
func (d *Dir) Open(name string, summary *Summary, rules Rules) (*Segment, error) {
	s, err := d.newSegment(name)
	if err != nil {
		return nil, err
	}
	info, err := d.files().Stat(name)
	if err != nil {
		return nil, err
	}
	s.fileID, s.rules = info.ID, rules
	if summary != nil && info.Size <= summary.Size {
		s.summary, s.trust = *summary, vouching
	} else {
		s.summary.Size, s.summary.Next = info.Size, rules.Next
	}
	s.summary.ModTime = info.ModTime.UnixMilli()
	if info.Size < s.summary.Size {
		_, err = s.Check(context.Background(), nil)
	}
	return s, err
}

// OpenRemote returns a segment whose files are read from remote.
//
// Deprecated: Read a tiered log through package log.
func (d *Dir) OpenRemote(summary Summary, remote Remote) *Segment {
	return &Segment{dir: d, base: summary.Base, remote: remote, life: finished, trust: vouching, summary: summary}
}

// Missing returns a stand-in for the lost segments from base up to next, which
// fails every read with a [*CorruptionError]. If next is base, it is just empty.
//
// Deprecated: [Dir.Open] reports a file that is missing.
func (d *Dir) Missing(base, next int64) *Segment {
	s := &Segment{dir: d, base: base, summary: emptySummary(base), life: finished, trust: surveyed, scan: scanned}
	s.summary.Next = next
	if next > base {
		s.damage = []*CorruptionError{{Path: s.Path(), Offset: base, EndOffset: next, Reason: "the segment is missing"}}
		s.summary.skip(s.damage[0])
	}
	return s
}

func (d *Dir) newSegment(name string) (*Segment, error) {
	base, extension, _ := layout.Parse(name)
	suffix, ok := strings.CutPrefix(extension, layout.Log)
	if !ok {
		return nil, fmt.Errorf("%q is not a segment's name: want 20 digits and %s", name, layout.Log)
	}
	return &Segment{dir: d, base: base, suffix: suffix, formerSuffix: suffix, life: finished, summary: emptySummary(base)}, nil
}

// Base returns the offset that names the segment. No batch begins below it.
func (s *Segment) Base() int64 { return s.base }

// IsRemote reports whether the segment came from [Dir.OpenRemote].
//
// Deprecated: log.SegmentInfo says where a segment is.
func (s *Segment) IsRemote() bool { return s.remote != nil }

// Path names the data file.
func (s *Segment) Path() string {
	if s.remote != nil {
		return s.remote.String()
	}
	return s.dir.files().Join(s.name(layout.Log))
}

func (s *Segment) name(extension string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return layout.Name(s.base, extension+s.suffix)
}

// Summary returns what is known without I/O. If the segment has yet to be
// scanned, known is false and only Base, Next, Size and ModTime are set.
func (s *Segment) Summary() (summary Summary, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.summaryLocked(), s.trust != unread
}

// vouched returns the summary, and whether its writer made it.
func (s *Segment) vouched() (Summary, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.summaryLocked(), s.trust >= vouching
}

// Summarize returns the summary, scanning the segment first if need be.
func (s *Segment) Summarize(ctx context.Context) (Summary, error) {
	if summary, known := s.Summary(); known {
		return summary, nil
	}
	var summary Summary
	err := s.Read(ctx, func(*Cursor) error {
		summary, _ = s.Summary()
		return nil
	})
	return summary, err
}

// Damage returns the damage that scans have found so far. The caller must not
// change it.
func (s *Segment) Damage() []*CorruptionError {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.damage
}

// Retire makes later reads fail with [ErrRetired], and frees the segment's
// mappings once the reads under way have ended. Call it before removing or
// replacing the file, and when done with the segment.
func (s *Segment) Retire() {
	s.mu.Lock()
	s.life = retired
	h := s.handle
	s.mu.Unlock()
	s.drop(h)
}

// openData opens the data file, provided that it is still this segment's.
func (s *Segment) openData(mode vfs.Mode) (vfs.File, vfs.Info, error) {
	file, err := s.dir.files().Open(s.name(layout.Log), mode)
	var info vfs.Info
	if err == nil {
		info, err = file.Stat()
	}
	s.mu.Lock()
	life := s.life
	s.mu.Unlock()
	switch {
	case life == retired:
		err = ErrRetired
	case errors.Is(err, fs.ErrNotExist):
		err = s.vanished("the segment is missing")
	case err == nil && info.ID != s.fileID:
		err = s.vanished("another file has taken the segment's place")
	}
	if err != nil && file != nil {
		_ = file.Close() // it was never written to
	}
	return file, info, err
}

// vanished is corruption, unless another process owns the directory.
func (s *Segment) vanished(reason string) error {
	return &CorruptionError{Path: s.Path(), Offset: s.base, EndOffset: -1, Reason: reason}
}
