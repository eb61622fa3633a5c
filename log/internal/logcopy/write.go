package logcopy

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

const chunkSize = 256 << 10

// sharedPrefix returns a length, up to most, below which two files are the same.
func (c *Copier) sharedPrefix(one, other io.ReaderAt, most int64) (shared int64, err error) {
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
func (c *Copier) copyBytes(to io.WriterAt, from *io.SectionReader, done int64) error {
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

func (c *Copier) download(file vfs.File, p *part) error {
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
func (c *Copier) writeData(p *piece, write func(vfs.File) (int64, error)) (err error) {
	if err := c.MakeStage(); err != nil {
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
func (c *Copier) seal(p *piece, rules segment.Rules, producers, better *txn.State) error {
	files := &segment.Dir{Path: c.staged.Path, IndexInterval: c.source.Dir.Segments.IndexInterval, Unmapped: true}
	seam.ReadThrough(files, staging.Join(c.staged.FS, c.staged, c.dest, c.staged, staging.Prefix{Base: p.Base, Size: p.kept}))
	tail, err := files.OpenTail(layout.Name(p.Base, layout.Log))
	if err != nil {
		return err
	}
	s := tail.Segment()
	defer tail.Close()
	defer s.Retire()
	seam.SetAppendTime(producers, p.ModTime)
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
func (c *Copier) trimZeros(p *piece) error {
	size := p.Size - p.kept
	if info, err := c.staged.Stat(p.dataFile()); err != nil || info.Size == size {
		return err
	}
	return c.writeData(p, func(vfs.File) (int64, error) { return size, nil })
}

func (c *Copier) writeSnapshot(r *replay.Rolled) error {
	windows := layout.Name(r.Next, layout.Window)
	if err := c.staged.WriteFile(layout.Name(r.Next, layout.Snapshot), r.Snapshot); err != nil || len(r.Windows) == 0 {
		return cmp.Or(err, c.staged.Remove(windows))
	}
	return c.staged.WriteFile(windows, r.Windows)
}
