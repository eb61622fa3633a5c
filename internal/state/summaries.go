package state

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

var summarySize = len(encode(make([]segment.Summary, 1)))

// Summaries is an append-only file of segment summaries, in which a later entry
// replaces an earlier one with the same base. It serves one goroutine at a time
// and holds no descriptor.
type Summaries struct {
	dir     vfs.Dir
	name    string
	entries int
	// Damaged says that the file has bytes that are no entry. After a crash
	// that is to be expected.
	Damaged bool
}

// NoSummaries returns a file that is known to be absent.
func NoSummaries(dir vfs.Dir, name string) *Summaries { return &Summaries{dir: dir, name: name} }

// ReadSummaries returns a file's summaries by base offset. A missing file is empty.
func ReadSummaries(dir vfs.Dir, name string) (*Summaries, map[int64]*segment.Summary, error) {
	data, err := dir.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	file := &Summaries{dir: dir, name: name, entries: len(data) / summarySize}
	parsed := make([]segment.Summary, file.entries)
	byBase := make(map[int64]*segment.Summary, file.entries)
	file.Damaged = len(data)%summarySize != 0
	for i := range parsed {
		entry := data[i*summarySize:][:summarySize]
		switch err := parsed[i].UnmarshalBinary(entry); {
		case err == nil:
			byBase[parsed[i].Base] = &parsed[i]
		case errors.Is(err, errors.ErrUnsupported):
			return nil, nil, fmt.Errorf("%s: %w: %w", dir.Join(name), ErrNewer, err)
		default:
			file.Damaged = true
			if slices.Max(entry) != 0 {
				clear(byBase) // it may have replaced any of them
			}
		}
	}
	return file, byBase, nil
}

// Len returns the number of entries, replaced ones included.
func (f *Summaries) Len() int { return f.entries }

// Append adds entries and syncs them, but not the file's name.
func (f *Summaries) Append(summaries ...segment.Summary) error {
	file, err := f.dir.Open(f.name, vfs.WriteOrMake)
	if err != nil {
		return err
	}
	// After a failure the next entries overwrite these.
	if _, err = file.WriteAt(encode(summaries), int64(f.entries*summarySize)); err == nil {
		err = file.Sync()
	}
	if err == nil {
		f.entries += len(summaries)
	}
	return errors.Join(err, file.Close())
}

// Prune durably drops the replaced entries, and those that keep refuses.
func (f *Summaries) Prune(keep func(*segment.Summary) bool) error {
	_, byBase, err := ReadSummaries(f.dir, f.name)
	if err != nil {
		return err
	}
	var kept []segment.Summary
	for _, base := range slices.Sorted(maps.Keys(byBase)) {
		if keep(byBase[base]) {
			kept = append(kept, *byBase[base])
		}
	}
	if len(kept) == f.entries && !f.Damaged {
		return nil
	}
	return f.Replace(kept)
}

// Replace durably leaves the file with these entries alone.
func (f *Summaries) Replace(summaries []segment.Summary) error {
	if err := f.dir.Replace(f.name, encode(summaries)); err != nil {
		return err
	}
	f.entries, f.Damaged = len(summaries), false
	return nil
}

func encode(summaries []segment.Summary) []byte {
	var data []byte
	for i := range summaries {
		data, _ = summaries[i].AppendBinary(data) // it cannot fail
	}
	return data
}
