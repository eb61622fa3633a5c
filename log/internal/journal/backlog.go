package journal

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A backlog has the entries of logs that are not open and still need them: those that
// could not be found or written at the replay, those that have failed since, and those
// with a commit to finish. A checkpoint moves each log's to a file of its own, so that
// no log holds the journal up. It is safe for concurrent use.
type backlog struct {
	dir vfs.Dir
	// read returns the entries that are in the journal's files, by log.
	read func() (map[int64][]journalfile.Entry, error)

	mu sync.Mutex // guards all below, and is held over I/O
	// waiting are the entries that no file of their own has yet, and expected the logs
	// whose entries have yet to be read for that.
	waiting  map[int64][]journalfile.Entry
	expected []int64
	// abandoned has the logs that have been expected in this run.
	abandoned map[int64]bool
}

func (b *backlog) expect(id int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected, b.abandoned[id] = append(b.expected, id), true
}

func (b *backlog) collectLocked() error {
	if len(b.expected) == 0 {
		return nil
	}
	found, err := b.read()
	if err != nil {
		return err
	}
	for _, id := range b.expected {
		for _, e := range found[id] {
			e.Data = slices.Clone(e.Data) // lest it keep the whole file in memory
			b.waiting[id] = append(b.waiting[id], e)
		}
	}
	b.expected = nil
	return nil
}

// entries returns all of a log's, in order.
func (b *backlog) entries(id int64) ([]journalfile.Entry, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.collectLocked(); err != nil {
		return nil, err
	}
	return b.entriesLocked(id)
}

func (b *backlog) entriesLocked(id int64) ([]journalfile.Entry, error) {
	earlier, err := journalfile.ReadSetAside(b.dir, layout.SetAsideFile(id))
	return append(earlier, b.waiting[id]...), newer(err)
}

// setAside makes the backlog durable without the journal's files.
func (b *backlog) setAside(volume int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.collectLocked(); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(b.waiting)) {
		entries, err := b.entriesLocked(id)
		if err != nil {
			return err
		}
		header := journalfile.Header{Volume: volume, Salt: uint64(id)}
		if err := b.dir.Replace(layout.SetAsideFile(id), journalfile.Format(header, entries)); err != nil {
			return err
		}
		delete(b.waiting, id)
	}
	return nil
}

// forget drops a log's entries, and reports whether it was abandoned in this run.
func (b *backlog) forget(id int64) (abandoned bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	abandoned = b.abandoned[id]
	b.expected = slices.DeleteFunc(b.expected, func(other int64) bool { return other == id })
	delete(b.waiting, id)
	delete(b.abandoned, id)
	name := layout.SetAsideFile(id)
	for _, name := range [...]string{name, name + layout.Temp} {
		has, err := b.dir.Has(name)
		if has {
			err = cmp.Or(b.dir.Remove(name), b.dir.Sync())
		}
		if err != nil {
			return abandoned, err
		}
	}
	return abandoned, nil
}

var errUnreadable = errors.New("the journal no longer holds what was written to it")

// readFrames returns the entries that this run has synced and no checkpoint has voided.
func (j *Journal) readFrames() (map[int64][]journalfile.Entry, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var frames []journalfile.Placed
	for _, index := range [...]int{1 - j.active, j.active} {
		f := &j.files[index]
		if f.isEmpty() {
			continue
		}
		data := make([]byte, f.end)
		if _, err := f.ReadAt(data, 0); err != nil {
			return nil, err
		}
		unread := f.end - journalfile.HeaderSize
		for _, frame := range journalfile.FindFrames(data, f.salt) {
			frames = append(frames, journalfile.Placed{Frame: frame, File: index})
			unread -= frame.End - frame.Position
		}
		if unread != 0 {
			return nil, j.fail(errUnreadable)
		}
	}
	return journalfile.ByLog(frames), nil
}
