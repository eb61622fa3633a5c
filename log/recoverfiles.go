package log

import (
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

func (l *loader) saveTornWrites() (err error) {
	for i := range l.recovery.Torn {
		torn := &l.recovery.Torn[i]
		torn.SavedTo, err = l.setAside(torn.Path, torn.Position, torn.Length, layout.Torn)
		if vfs.IsFull(err) { // only an open log can free space, and these bytes were never promised
			torn.SavedTo = ""
			l.recovery.Warnings = append(l.recovery.Warnings, fmt.Errorf("no room to save a torn write: %w", err))
		} else if err != nil {
			return err
		}
	}
	// This also settles the names that an earlier attempt changed.
	return l.files.Sync()
}

// setAside copies a part of a segment's file to a new file, and returns its path.
func (c *core) setAside(path string, position, length int64, kind string) (string, error) {
	source, err := c.files.FS.Open(path, vfs.Read)
	if err != nil {
		return "", err
	}
	defer source.Close()
	base, _, _ := layout.Parse(filepath.Base(path))
	for n := 0; ; n++ {
		name := layout.Name(base, fmt.Sprintf("-%d-%d%s", position, n, kind))
		if taken, err := c.files.Has(name); err != nil {
			return "", err
		} else if !taken {
			return c.files.Join(name), c.files.WriteWith(name, func(w io.Writer) error {
				_, err := vfs.CopyTo(w, source, position, length)
				return err
			})
		}
	}
}

// scanned returns the segments that were scanned, oldest first.
func (l *loader) scanned() (segments []*segment.Segment) {
	for _, job := range l.unsealed {
		segments = append(segments, job.segment)
	}
	if l.tail != nil {
		segments = append(segments, l.tail.Segment())
	}
	return segments
}

// looseSnapshot returns the newest snapshot inside the last segment, or -1.
func (l *loader) looseSnapshot() int64 {
	for _, offset := range slices.Backward(l.names.snapshots) {
		if l.tail != nil && offset > l.tail.Segment().Base() && offset <= l.end {
			return offset
		}
	}
	return -1
}

func (l *loader) removeLeftovers() error {
	names := l.names
	l.loose = l.looseSnapshot()
	for _, offset := range names.snapshots {
		if offset > l.end || offset != l.end && offset != l.loose && names.files[offset]&(hasLog|hasSwap) == 0 {
			names.discard(offset, hasSnapshot|hasWindow)
		}
	}
	for _, s := range l.scanned() {
		names.discard(s.Base(), hasIndex)
	}
	if l.epochsHash == 0 {
		names.leftovers = append(names.leftovers, layout.EpochsFile)
	}
	if err := l.removeFiles(); err != nil {
		return err
	}
	for _, s := range l.scanned() {
		if names.files[s.Base()]&hasSwap != 0 {
			if err := s.Rename(""); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) removeFiles() error {
	// A snapshot that outlived its window would forget its producers' recent batches.
	first, last := []string(nil), l.names.cleaned
	for _, name := range l.names.leftovers {
		if strings.HasSuffix(name, layout.Window) {
			last = append(last, name)
		} else {
			first = append(first, name)
		}
	}
	for _, group := range [...][]string{first, last} {
		if len(group) == 0 {
			continue
		}
		if err := inOrder(func() error { return l.files.Remove(group...) }, l.files.Sync); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) secureScanned() error {
	l.insecureFrom = -1
	for _, s := range l.scanned() {
		if l.sealed[s.Base()] != nil {
			continue
		}
		// The facts on disk may lag behind a summary, but never behind a failed sync.
		err := l.secure(l.ctx, s, l.onDisk.Durable)
		if vfs.IsFull(err) && l.writable() == nil && l.owned {
			if l.insecureFrom < 0 {
				l.insecureFrom = s.Base()
			}
			err = l.secure(l.ctx, s, math.MaxInt64)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// secure cuts a file to its batches, and makes those from an offset on durable.
func (c *core) secure(ctx context.Context, s *segment.Segment, durable int64) error {
	summary, _ := s.Summary()
	file, err := c.files.FS.Open(s.Path(), vfs.Write)
	if err != nil {
		return err
	}
	defer file.Close()
	if summary.End > durable && summary.Size > 0 {
		if err := s.Read(ctx, func(c *segment.Cursor) error { return rewrite(file, c, durable) }); err != nil {
			return err
		}
	}
	if err := file.Truncate(summary.Size); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return c.fail(err)
	}
	return c.files.FS.SetModTime(s.Path(), time.UnixMilli(summary.ModTime))
}

// rewrite writes the batches from offset on over themselves. After a failed sync
// their pages look clean without being on the disk, and no sync would write them.
func rewrite(file vfs.File, c *segment.Cursor, offset int64) error {
	if err := c.SeekOffset(offset); err != nil {
		return err
	}
	var buffer []byte
	for {
		b, err := c.Next()
		if err != nil {
			return err
		}
		if buffer = append(buffer, b...); b == nil || len(buffer) >= 1<<20 {
			if _, err := file.WriteAt(buffer, c.Position()-int64(len(buffer))); err != nil || b == nil {
				return err
			}
			buffer = buffer[:0]
		}
	}
}
