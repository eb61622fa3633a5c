package state

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// An Entry is a segment's summary. For a copy in the store it also has the number
// of the claim under which that was made, in the summary's last eight bytes.
type Entry struct {
	segment.Summary
	Claim int64
}

var summarySize = len(encode(make([]Entry, 1)))

// Summaries is an append-only file of segment summaries, in which a later entry
// replaces an earlier one with the same base. It serves one goroutine at a time
// and holds no descriptor.
type Summaries struct {
	dir     vfs.Dir
	name    string
	entries int
	// littered says that a failed append may have left entries, which would
	// replace later ones.
	littered bool
	// Damaged says that the file has bytes that are no entry. After a crash
	// that is to be expected.
	Damaged bool
}

// NoSummaries returns a file that is known to be absent.
func NoSummaries(dir vfs.Dir, name string) *Summaries { return &Summaries{dir: dir, name: name} }

// ReadSummaries returns a file's summaries by base offset. A missing file is empty.
func ReadSummaries(dir vfs.Dir, name string) (*Summaries, map[int64]*Entry, error) {
	data, err := dir.ReadFile(name)
	if vfs.IgnoreMissing(err) != nil {
		return nil, nil, err
	}
	file := &Summaries{dir: dir, name: name, entries: len(data) / summarySize}
	parsed := make([]Entry, file.entries)
	byBase := make(map[int64]*Entry, file.entries)
	file.Damaged = len(data)%summarySize != 0
	for i := range parsed {
		entry := data[i*summarySize:][:summarySize]
		switch err := parsed[i].UnmarshalBinary(entry); {
		case err == nil:
			parsed[i].Claim = int64(be.Uint64(entry[summarySize-8:]))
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
func (f *Summaries) Append(summaries ...Entry) error {
	file, err := f.dir.Open(f.name, vfs.WriteOrMake)
	if err != nil {
		return err
	}
	end := int64(f.entries * summarySize)
	if f.littered {
		err = file.Truncate(end)
	}
	if err == nil {
		_, err = file.WriteAt(encode(summaries), end)
	}
	if err == nil {
		err = file.Sync()
	}
	f.littered = err != nil
	if err == nil {
		f.entries += len(summaries)
	}
	return errors.Join(err, file.Close())
}

// Prune drops the replaced entries and those that keep refuses, as Replace would.
func (f *Summaries) Prune(keep func(*Entry) bool) error {
	_, byBase, err := ReadSummaries(f.dir, f.name)
	if err != nil {
		return err
	}
	var kept []Entry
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

// Replace leaves the file with these entries alone. It does not sync the name.
func (f *Summaries) Replace(summaries []Entry) error {
	if err := f.dir.Exchange(f.name, encode(summaries)); err != nil {
		return err
	}
	f.entries, f.Damaged = len(summaries), false
	return nil
}

func encode(summaries []Entry) []byte {
	var data []byte
	for i := range summaries {
		start := len(data)
		data, _ = summaries[i].AppendBinary(data) // it cannot fail
		if claim := summaries[i].Claim; claim != 0 {
			entry := data[start:]
			be.PutUint64(entry[len(entry)-8:], uint64(claim))
			be.PutUint64(entry, xxhash.Sum64(entry[8:]))
		}
	}
	return data
}
