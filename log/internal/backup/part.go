package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A part is a segment of the source, as far as it is to be copied.
type part struct {
	segment *segment.Segment
	// summary has only the file's size and time unless isKnown, as Kafka's segments do.
	summary segment.Summary
	isKnown bool
	// size is less than the summary's if the cut lies inside.
	size, next int64

	// file keeps the bytes from compaction and retention. after is the source's state at
	// next, which knows more than a replay of compacted batches. Either may be nil.
	file  vfs.File
	after *txn.State

	piece *piece // nil until it has a copy
}

// A piece is a segment of the copy, with its indexes and the snapshot at its Next.
type piece struct {
	segment.Summary
	isStaged bool
	// kept is how many of a staged one's first bytes are those in the destination.
	kept int64
}

// files returns the names that the piece may have in its directory.
func (p *piece) files() []string {
	return append(append(layout.SideFiles(p.Base), p.dataFile()), layout.SnapshotFiles(p.Next)...)
}

func (p *piece) dataFile() string {
	if p.kept > 0 {
		return layout.Name(p.Base, layout.Log+extension)
	}
	return layout.Name(p.Base, layout.Log)
}

func (p *part) endAt(ctx context.Context, cut int64) error {
	return p.segment.Read(ctx, func(c *segment.Cursor) error {
		err := c.SeekOffset(cut)
		p.size = c.Position()
		return err
	})
}

func (p *part) isWhole() bool { return p.size == p.summary.Size }

func (p *part) matches(copied *segment.Summary) bool {
	switch {
	case !p.isWhole() || copied.Size != p.size || copied.Next != p.next:
		return false
	case p.isKnown:
		return copied.Fingerprint() == p.summary.Fingerprint()
	}
	return copied.ModTime == p.summary.ModTime
}

// pinAhead opens the next parts that have no copy, oldest first, since that is the order in
// which compaction and retention take them.
func (a *attempt) pinAhead() error {
	const maxHeldProducers = 100_000
	for ; a.pinned < len(a.parts) && a.pins < a.maxPins; a.pinned++ {
		p := a.parts[a.pinned]
		if p.piece != nil {
			continue
		}
		if a.heldProducers > maxHeldProducers {
			break
		}
		var err error
		if p.after, _, err = replay.ReadSnapshot(a.source.Dir.Dir, p.next); err != nil {
			return err
		}
		if p.after != nil {
			a.heldProducers += p.after.Len()
		}
		if err := a.pin(p); err != nil {
			return err
		}
	}
	return nil
}

func (a *attempt) pin(p *part) error {
	if p.segment.IsRemote() {
		return nil
	}
	file, err := a.source.Dir.Open(filepath.Base(p.segment.Path()), vfs.Read)
	if err == nil {
		p.file = file
		a.pins++
	}
	// This fails if the name is no longer that of the segment's file.
	if err := p.segment.Scan(a.ctx, func(segment.Piece) bool { return false }); err != nil {
		return err
	}
	if errors.Is(err, fs.ErrNotExist) { // it was being renamed
		return errMoved
	}
	return err
}

func (a *attempt) unpin(p *part) {
	if p.file != nil {
		_ = p.file.Close() // it was only read
		p.file = nil
		a.pins--
	}
	if p.after != nil {
		a.heldProducers -= p.after.Len()
		p.after = nil
	}
}

// copyPart stages a part, and checks it by reading it back. It changes producers, which is
// the state at its base.
func (a *attempt) copyPart(p *part, producers *txn.State) (*piece, error) {
	base := p.summary.Base
	earlier, staged := a.pieces[base], &piece{Summary: segment.Summary{Base: base, Next: p.next, ModTime: p.summary.ModTime}, isStaged: true}
	delete(a.pieces, base)
	var err error
	if staged.kept, err = a.keptOf(p); err != nil {
		return nil, err
	}
	err = a.writeData(staged, func(file vfs.File) (int64, error) {
		if p.file == nil {
			return p.size, a.download(file, p)
		}
		wanted, done := io.NewSectionReader(p.file, staged.kept, p.size-staged.kept), int64(0)
		if earlier != nil && earlier.kept == staged.kept {
			if done, err = a.sharedPrefix(wanted, file, min(wanted.Size(), earlier.Size-earlier.kept)); err != nil {
				return 0, err
			}
		}
		return wanted.Size(), a.copyBytes(file, wanted, done)
	})
	rules := segment.NoRules()
	rules.Next = p.next
	if p.isKnown {
		rules = p.summary.Rules()
	}
	if err == nil {
		err = a.seal(staged, rules, producers, p.after)
	}
	if err == nil && (p.isKnown && staged.Size != p.size || p.isKnown && p.isWhole() && !p.matches(&staged.Summary)) {
		err = errUnlike
	}
	if errors.Is(err, errUnlike) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, a.blame(p, staged)
	}
	if err != nil {
		return nil, err
	}
	a.pieces[base] = staged
	return staged, nil
}

var errUnlike = errors.New("the copy is unlike its source")

// blame says why a copy is not what the source should be.
func (a *attempt) blame(p *part, staged *piece) error {
	if err := state.FirstDamage(a.ctx, p.segment); err != nil {
		return err
	}
	if a.blamed++; a.blamed < 3 { // another file may have had the segment's place and number
		return errMoved
	}
	return fmt.Errorf("%s does not read back as it was written", a.staged.Join(staged.dataFile()))
}

// keptOf returns how much of a part the old copy has at its end, if it can go on from there.
func (a *attempt) keptOf(p *part) (int64, error) {
	r := a.old.record
	if r == nil || r.Tail.Base != p.summary.Base || p.file == nil || a.replacing {
		return 0, nil
	}
	old, err := a.dest.Open(layout.Name(r.Tail.Base, layout.Log), vfs.Read)
	if err != nil {
		return 0, vfs.IgnoreMissing(err)
	}
	defer old.Close()
	wanted := min(r.Tail.Size, p.size)
	if shared, err := a.sharedPrefix(p.file, old, wanted); shared < wanted {
		return 0, err
	}
	return wanted, nil
}

const chunkSize = 256 << 10

// sharedPrefix returns a length, up to most, below which two files are the same.
func (c *copier) sharedPrefix(one, other io.ReaderAt, most int64) (shared int64, err error) {
	ones, others := make([]byte, min(most, chunkSize)), make([]byte, min(most, chunkSize))
	for shared < most {
		n := min(most-shared, chunkSize)
		_, oneErr := one.ReadAt(ones[:n], shared)
		_, otherErr := other.ReadAt(others[:n], shared)
		if err := cmp.Or(c.ctx.Err(), oneErr, otherErr); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, err
		}
		if !bytes.Equal(ones[:n], others[:n]) {
			break
		}
		shared += n
	}
	return shared, nil
}

// copyBytes copies all but the first done.
func (c *copier) copyBytes(to io.WriterAt, from *io.SectionReader, done int64) error {
	buffer := make([]byte, min(from.Size()-done, chunkSize))
	for done < from.Size() {
		chunk := buffer[:min(from.Size()-done, chunkSize)]
		if n, err := from.ReadAt(chunk, done); errors.Is(err, io.EOF) && n < len(chunk) {
			return io.ErrUnexpectedEOF
		} else if n < len(chunk) {
			return err
		}
		if _, err := to.WriteAt(chunk, done); err != nil {
			return err
		}
		done += int64(len(chunk))
		c.copied(int64(len(chunk)))
		if err := c.ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) download(file vfs.File, p *part) error {
	w := bufio.NewWriterSize(io.NewOffsetWriter(file, 0), chunkSize)
	var failure error
	err := p.segment.Scan(c.ctx, func(found segment.Piece) bool {
		switch {
		case found.Position >= p.size:
			return false
		case found.Damage != nil:
			failure = found.Damage
		default:
			_, failure = w.Write(found.Batch)
			c.copied(int64(len(found.Batch)))
		}
		return failure == nil
	})
	return cmp.Or(err, failure, w.Flush())
}

// writeData has write fill a piece's data file, which may have bytes already, and return its size.
func (c *copier) writeData(p *piece, write func(vfs.File) (int64, error)) (err error) {
	if err := c.makeStage(); err != nil {
		return err
	}
	file, err := c.staged.Open(p.dataFile(), vfs.WriteOrMake)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := write(file)
	if err != nil {
		return err
	}
	return steps.InOrder(
		func() error { return file.Truncate(size) },
		func() error { return c.staged.SetModTime(p.dataFile(), time.UnixMilli(p.ModTime)) },
		file.Sync,
	)
}

// seal reads a piece's batches back, and writes its other files and its summary. It changes
// producers. The snapshot has that state, unless there is a better one.
func (c *copier) seal(p *piece, rules segment.Rules, producers, better *txn.State) error {
	files := &segment.Dir{Path: c.staged.Path, IndexInterval: c.source.Dir.Segments.IndexInterval, Unmapped: true}
	seam.ReadThrough(files, join(c.staged.FS, c.staged, c.dest, c.staged, prefix{p.Base, p.kept}))
	tail, err := files.OpenTail(layout.Name(p.Base, layout.Log))
	if err != nil {
		return err
	}
	s := tail.Segment()
	defer tail.Close()
	defer s.Retire()
	producers.SetAppendTime(p.ModTime)
	if err := tail.Read(c.ctx, rules, math.MaxInt64, producers, nil); err != nil {
		return err
	}
	if rest, err := tail.Rest(); err != nil {
		return err
	} else if rest.Length > 0 || len(s.Damage()) > 0 {
		return errUnlike
	}
	rolled := replay.Rolled{Next: p.Next}
	rolled.SetProducers(cmp.Or(better, producers), true)
	modTime := p.ModTime
	if p.Summary, err = s.Seal(c.ctx, p.Next, rolled.Stable); err != nil {
		return err
	}
	p.ModTime = modTime
	return steps.InOrder(func() error { return s.Commit(p.Summary) }, func() error { return c.trimZeros(p) }, func() error { return c.writeSnapshot(&rolled) })
}

// trimZeros gives up the space that Kafka has reserved after a segment's batches.
func (c *copier) trimZeros(p *piece) error {
	size := p.Size - p.kept
	if info, err := c.staged.Stat(p.dataFile()); err != nil || info.Size == size {
		return err
	}
	return c.writeData(p, func(vfs.File) (int64, error) { return size, nil })
}

func (c *copier) writeSnapshot(r *replay.Rolled) error {
	windows := layout.Name(r.Next, layout.Window)
	if err := c.staged.WriteFile(layout.Name(r.Next, layout.Snapshot), r.Snapshot); err != nil || len(r.Windows) == 0 {
		return cmp.Or(err, c.staged.Remove(windows))
	}
	return c.staged.WriteFile(windows, r.Windows)
}
