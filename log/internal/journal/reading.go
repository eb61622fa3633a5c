package journal

import (
	"slices"
	"sync"
	"time"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// readEntries returns what it could read, even beside damage.
func readEntries(volume vfs.Dir, m state.Membership) ([]journalfile.Entry, error) {
	// The entries that a running volume writes are in the segments first. It is asked
	// before the rest, since by then it has set aside what it could not replay.
	found := new(reading)
	running, err := state.VolumeRuns(volume)
	if err == nil && !running {
		found, err = read(volume)
	}
	if err != nil {
		return nil, err
	}
	entries, err := journalfile.ReadSetAside(volume, layout.SetAsideFile(m.Incarnation))
	if len(found.damage) > 0 {
		err = found.damage[0]
	}
	return append(entries, found.byLog[m.Incarnation]...), newer(err)
}

// A reading is the journal of a volume that is not running.
type reading struct {
	byLog  map[int64][]journalfile.Entry
	damage []*segment.CorruptionError
}

// A stamp changes whenever a volume's files do, unless they do twice in one tick of the
// file system's clock.
type stamp struct {
	path    string
	files   [3]vfs.Info
	headers [2]journalfile.Header
}

func stampOf(volume vfs.Dir) stamp {
	s := stamp{path: volume.Path}
	// Reading reports whatever keeps these from being had.
	s.files[len(layout.JournalFiles)], _ = volume.Stat(layout.VolumeFile)
	for i, name := range layout.JournalFiles {
		s.files[i], _ = volume.Stat(name)
		s.headers[i], _ = journalfile.ReadHeader(volume, name)
	}
	return s
}

// isSettled reports whether the tick of the last change is over.
func (s *stamp) isSettled() bool {
	const tick = 20 * time.Millisecond
	return !slices.ContainsFunc(s.files[:], func(info vfs.Info) bool { return time.Since(info.ModTime).Abs() < tick })
}

// lastReading spares a program that goes through all of a volume's logs from reading the
// journal for each. It is dropped once it has gone unused for keepReading.
var lastReading struct {
	sync.Mutex
	stamp   stamp
	reading *reading
	expiry  *time.Timer
}

const keepReading = 2 * time.Second

func read(volume vfs.Dir) (*reading, error) {
	now, last := stampOf(volume), &lastReading
	last.Lock()
	defer last.Unlock()
	if last.reading != nil && last.stamp == now {
		last.expiry.Reset(keepReading)
		return last.reading, nil
	}
	settled := now.isSettled()
	found, err := journalfile.Read(volume)
	if err != nil {
		return nil, newer(err)
	}
	r := &reading{journalfile.ByLog(found.Frames), found.Damage}
	if settled && len(r.damage) == 0 { // damage may be a volume that was starting meanwhile
		if last.expiry == nil {
			last.expiry = time.AfterFunc(keepReading, dropReading)
		}
		last.stamp, last.reading = now, r
		last.expiry.Reset(keepReading)
	}
	return r, nil
}

func dropReading() {
	lastReading.Lock()
	defer lastReading.Unlock()
	lastReading.reading = nil
}
