package logcopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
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
		return layout.Name(p.Base, layout.Log+staging.Extension)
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
	name := layout.Name(r.Tail.Base, layout.Log)
	if a.dest.HasOtherNames(name) { // as after "cp -al", whose copy a write in place would change
		return 0, nil
	}
	old, err := a.dest.Open(name, vfs.Read)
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
