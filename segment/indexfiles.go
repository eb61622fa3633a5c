package segment

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// indexFiles lists the extensions in the order of indexViews.
var indexFiles = [...]string{layout.Index, layout.TimeIndex, layout.TxnIndex}

func indexViews(set *index.Set) [len(indexFiles)]*[]byte {
	return [...]*[]byte{(*[]byte)(&set.Offsets), (*[]byte)(&set.Times), (*[]byte)(&set.Aborts)}
}

func hashIndexes(set *index.Set) uint64 {
	var hash xxhash.Digest
	hash.Reset()
	for _, view := range indexViews(set) {
		_, _ = hash.Write(*view) // it cannot fail
	}
	return hash.Sum64()
}

// smallIndex is the size up to which a copy on the heap is cheaper than a mapping.
const smallIndex = 256

// loadIndexes gives h the index files, if they are what the summary says.
func (s *Segment) loadIndexes(ctx context.Context, h *handle, summary *Summary) (vouched bool, err error) {
	defer func() {
		if !vouched {
			h.unmapIndexes()
		}
	}()
	for i, view := range indexViews(&h.indexes) {
		size := summary.indexSizes[i]
		if s.remote == nil {
			*view, err = s.loadIndex(h, indexFiles[i], size)
		} else if size > 0 {
			*view = make([]byte, size)
			h.heapBytes += int(size)
			err = s.remote.ReadAt(ctx, indexFiles[i], *view, 0)
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	_ = vfs.Guard(func() error { // a fault leaves them unvouched
		vouched = hashIndexes(&h.indexes) == summary.indexHash
		return nil
	})
	return vouched, nil
}

// loadIndex returns io.EOF for a file of another size.
func (s *Segment) loadIndex(h *handle, extension string, size int64) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	file, err := s.dir.files().Open(s.name(extension), vfs.Read)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if info.Size != size {
		return nil, io.EOF
	}
	if size <= smallIndex {
		data := make([]byte, size)
		_, err := file.ReadAt(data, 0)
		return data, err
	}
	mapping, err := file.Map(size, false)
	if err != nil {
		return nil, err
	}
	h.indexMappings = append(h.indexMappings, mapping)
	mapping.Populate(0, size)
	return mapping.Bytes(), nil
}

// IndexesIntact reports whether the index files are what the summary says. With
// no summary to vouch for them they are never used, and count as intact.
func (s *Segment) IndexesIntact(ctx context.Context) (bool, error) {
	summary, indexed := s.vouched()
	if !indexed {
		return true, nil
	}
	h := newHandle(s)
	defer h.release()
	return s.loadIndexes(ctx, h, &summary)
}

// IndexFilesDamaged reports, without I/O, whether a read has had to rebuild the
// indexes of intact batches because their files are not what the summary says.
func (s *Segment) IndexFilesDamaged() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trust == misindexed
}

// Indexes returns a copy of the indexes as they belong on disk.
func (s *Segment) Indexes(ctx context.Context) (indexes index.Set, err error) {
	err = s.Read(ctx, func(c *Cursor) error {
		s.mu.Lock()
		indexes = c.indexes
		if s.life < finished {
			indexes = s.indexes.Final()
		}
		s.mu.Unlock()
		for _, view := range indexViews(&indexes) {
			*view = append([]byte(nil), *view...)
		}
		_, err := c.Aborts()
		return err
	})
	return indexes, err
}

// WithIndexes returns the summary of a finished segment that vouches for these
// indexes, given the base of the segment after it.
//
// Deprecated: [Segment.Seal] returns such a summary.
func (s *Summary) WithIndexes(indexes *index.Set, next int64) Summary {
	summary := *s
	summary.Next, summary.HasAborts, summary.indexHash = next, len(indexes.Aborts) > 0, hashIndexes(indexes)
	for i, view := range indexViews(indexes) {
		summary.indexSizes[i] = int64(len(*view))
	}
	return summary
}

// Seal writes and syncs the index files of a segment that will grow no more,
// given its [Summary.Next] and [Summary.Stable], and returns the summary to keep
// for [Dir.Open].
//
// Kafka trusts a segment that has a file named ".index", so that one gets its
// name only from [Segment.Commit], which should follow a sync of the directory.
func (s *Segment) Seal(ctx context.Context, next, stable int64) (Summary, error) {
	indexes, err := s.Indexes(ctx)
	if err != nil {
		return Summary{}, err
	}
	summary, _ := s.Summary()
	summary = summary.WithIndexes(&indexes, next)
	summary.Stable = stable
	for i, view := range indexViews(&indexes) {
		switch name := s.name(indexFiles[i]); {
		case indexFiles[i] == layout.Index:
			err = s.dir.files().WriteFile(name+layout.Temp, *view)
		case indexFiles[i] == layout.TxnIndex && len(*view) == 0:
			err = s.dir.files().Remove(name)
		default:
			err = s.dir.files().WriteFile(name, *view)
		}
		if err != nil {
			return Summary{}, err
		}
	}
	return summary, nil
}

// Commit completes [Segment.Seal], whose summary it takes. From then on reads
// use the index files. It does not sync the directory.
func (s *Segment) Commit(summary Summary) error {
	name := s.name(layout.Index)
	if err := s.dir.files().Rename(name+layout.Temp, name); err != nil {
		return err
	}
	s.mu.Lock()
	s.summary, s.trust = summary, vouching
	s.noteScanLocked()
	h, life := s.handle, s.life
	s.mu.Unlock()
	if life != growing {
		s.drop(h)
	}
	return nil
}

// Rename changes what follows the extension in the names of the segment's
// files, replacing any that have the new names. Only a segment whose [Writer]
// or [Tail] is open can be read meanwhile. It does not sync the directory.
// After an error it can be repeated.
//
// Deprecated: Only package log can swap a segment so that a crash loses nothing.
func (s *Segment) Rename(suffix string) error {
	files, renamed := s.dir.files(), layout.Name(s.base, layout.Log+suffix)
	if name := s.name(layout.Log); name != renamed {
		if err := files.Rename(name, renamed); err != nil {
			return err
		}
		s.mu.Lock()
		s.formerSuffix, s.suffix = s.suffix, suffix
		s.mu.Unlock()
	}
	s.mu.Lock()
	former := s.formerSuffix
	s.mu.Unlock()
	for _, extension := range [...]string{layout.TxnIndex, layout.TimeIndex, layout.Index} {
		err := files.Rename(layout.Name(s.base, extension+former), layout.Name(s.base, extension+suffix))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
